"""The library's part in `keepstep drill`: digests of the state after each step, and a signal on cue."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from keepstep._core.state.train_state import CALLBACKS, TrainState
from keepstep.protocol.records import Drill


class DrillTrace:
    def __init__(self, drill: Drill, state: TrainState, stage: int) -> None:
        self._drill, self._state, self._stage = drill, state, stage
        self.is_on = bool(drill.trace or drill.signal)

    def after_steps(self, step: int, count: int, logs: Mapping[str, Any]) -> None:
        if self._drill.trace:
            self._write(step, "", {f"the logged {name}": value for name, value in logs.items()})
        if self._drill.signal and step - count < self._drill.step <= step:
            os.kill(os.getpid(), self._drill.signal)

    def at_end(self, step: int, history: Sequence[str]) -> None:
        if self._drill.trace:
            self._write(step, f"the end of stage {self._stage + 1}", {"the history": list(history)})

    def _write(self, step: int, moment: str, more: Mapping[str, Any]) -> None:
        state, arrays = self._state, dict[str, Any]()
        labels, encoded = state.labels(), state.plain_values(arrays)
        codec = state.values.codec
        digests = {labels.get(key, key): f"{codec.checksum([x]):08x}" for key, x in state.tensors().items()}
        parts = {
            f"state[{name!r}]": state.values.decode(each, arrays)
            for name, each in encoded.items()
            if name != CALLBACKS
        }
        digests |= {
            name: hashlib.sha256(state.values.pack(each)).hexdigest()[:12]
            for name, each in {**parts, **more}.items()
        }
        with open(str(self._drill.trace), "a", encoding="utf-8") as trace:
            trace.write(json.dumps({"step": step, "moment": moment, "state": digests}) + "\n")
