"""The lines that TensorFlow prints in every process, whatever its script does."""

import re

_NOISE = re.compile(
    "|".join(
        (
            r"WARNING: All log messages before absl::InitializeLog\(\) is called",
            # What its C++ logs at the level of information, in its two formats.
            r"I[0-9]{4} [0-9:.]+ +[0-9]+ [\w.-]+\.(cc|h):[0-9]+\] ",
            r"[-0-9]{10} [0-9:.]+: I (tensorflow|external)/",
            r"/job:\w+/replica:[0-9]+/task:[0-9]+$",
            # No driver is there. Of a pod with GPUs, the launcher says that itself.
            r"E[0-9]{4} .* failed call to cuInit: .*\(303\)$",
            r"=== Source Location Trace: === *$|external/xla/\S+/cuda_status\.cc:[0-9]+$",
            r"To enable the following instructions: .* rebuild TensorFlow",
            r"[-0-9EW :.]+ .*(Unable to register cu\w+ factory|computation placer already registered)",
        )
    )
)


def is_noise(text: str) -> bool:
    return bool(_NOISE.match(text))
