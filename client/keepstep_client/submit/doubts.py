"""What can be said against an objective before its job has started."""

import difflib
import re
from collections.abc import Iterator

from keepstep.protocol.metric_names import doubt_about_goal
from keepstep_client.submit.code import Code

# Also the parts of a name such as BinaryAccuracy, which Keras logs as binary_accuracy.
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_FROM_KERAS = {"val", "loss", "learning", "rate"}


def doubts_about(metric: str, goal: str, code: Code) -> Iterator[str]:
    if doubt := doubt_about_goal(metric, goal):
        yield doubt
    if meant := _respelt(metric, code):
        yield f"The script seems not to log {metric}, so no checkpoint would be the best. Was {meant} meant?"


def _respelt(metric: str, code: Code) -> str | None:
    """A word that the code lacks may come from the image, so only one with a near twin counts."""
    scripts = (each.read_text("utf-8", "replace") for each in code.files.values() if each.suffix == ".py")
    known = sorted(_FROM_KERAS | {word.lower() for script in scripts for word in _WORD.findall(script)})

    def nearest(word: re.Match[str]) -> str:
        if word[0] in known or len(word[0]) < 3:
            return word[0]
        longer = [each for each in known if each.startswith(word[0]) and each in ("accuracy", "precision")]
        return next(iter(longer or difflib.get_close_matches(word[0], known, 1, 0.8)), word[0])

    meant = re.sub("[a-z]+", nearest, metric)
    return None if meant == metric else meant
