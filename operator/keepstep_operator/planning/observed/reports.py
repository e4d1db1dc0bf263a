"""Reads a pod's report. It comes from the user's pod, so nothing in it is taken on trust."""

import json
import math
import re
from dataclasses import replace

from pydantic import TypeAdapter
from pydantic_core import from_json

from keepstep.protocol import curves
from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.clipping import MESSAGE_BYTES, MOST_NOTES, STATUS_BYTES, clip_notes
from keepstep.protocol.folder import REPORTED_METRICS
from keepstep.protocol.records import MAX_METRIC_NAME, Goal, Output, Pause, Report, Topic
from keepstep_operator.resource.base import Json

MAX_REPORT_BYTES = STATUS_BYTES
MAX_LOG_TAIL = 3000
MAX_MESSAGE = MESSAGE_BYTES
MAX_WORD = 63
# Also bounds times, which must stay within the years that RFC 3339 can spell.
_MAX_NUMBER = 10**11
_MAX_VALUE = 32
_MAX_CURVES = 2
_COUNT = re.compile("[0-9]{1,10}")
_NUMBER = re.compile(r"-?[0-9]{1,17}(\.[0-9]{1,21})?(e[-+][0-9]{2,3})?|nan|-?inf")
_OUTPUTS = {kind for name, kind in vars(Output).items() if name.isupper()}
_TOPICS = {topic for name, topic in vars(Topic).items() if name.isupper()}
_PAUSES = {kind for name, kind in vars(Pause).items() if name.isupper()}
_PATH_IN_RUN = re.compile(r"[a-z]{1,20}(/[a-z0-9][-a-z0-9.]{0,63}){1,3}")
# What YAML cannot hold or a terminal would obey, whole colour codes included. Tab and newline stay.
_UNPRINTABLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
# A report's plain fields, by what bounds them.
_REFUSALS = ("refusal", "refusal_if_finished", "script_refusal")
_WORDS = (*_REFUSALS, "activity", "origin", "outcome", "phase", "similar_run")
_MESSAGES = (
    "assignment_lock",
    "hang",
    "inexact",
    "preparing",
    "script_refusal_message",
    "storage_error",
    "warning",
)
_TEXTS = dict.fromkeys(_WORDS, MAX_WORD) | dict.fromkeys(_MESSAGES, MAX_MESSAGE)
_STALLS = ("idle_seconds", "spinning_seconds", "stall_seconds")
_AMOUNTS = (*_STALLS, "commit_seconds", "first_writer", "save_seconds", "skipped", "stop_seconds")

_REPORT = TypeAdapter(Report)


def parse_report(text: str | bytes | None) -> Report | None:
    content = text.encode(errors="replace") if isinstance(text, str) else text
    if not content or len(content) > MAX_REPORT_BYTES:
        return None
    try:
        report = _REPORT.validate_json(_mended(content) if isinstance(text, str) else content)
    except ValueError:
        return None
    steps = (report.step, report.total_steps, report.resumed_step, report.attempt, report.successor)
    times = (report.first_step_time, report.last_step_time, report.ended_at)
    if not all(number is None or _in_range(number) for number in (*steps, report.offered_step, *times)):
        return None
    return _bounded(report)


def one_line(text: str, limit: int = MAX_MESSAGE) -> str:
    return re.sub(r"[\t\n]", " ", _UNPRINTABLE.sub(" ", text))[:limit]


def log_tail(text: str) -> str:
    return _UNPRINTABLE.sub("", re.sub(r"\r\n?", "\n", text))[-MAX_LOG_TAIL:]


def _bounded(report: Report) -> Report:
    """A fault in these costs only the field, and not the verdict that the report may carry."""
    metrics = list(report.metrics.items())[:REPORTED_METRICS]
    best_value = one_line(report.best_value, _MAX_VALUE)
    scored = best_value == report.best_value and _is_finite(best_value)
    notes = {
        one_line(key, MAX_MESSAGE): one_line(text, MAX_REPORT_BYTES)
        for key, text in report.notes.items()
        if key.partition("/")[0] in _TOPICS
    }
    plain: Json = {name: 0 for name in _AMOUNTS if not _in_range(getattr(report, name))}
    plain |= {name: one_line(text, most) for name, most in _TEXTS.items() if (text := getattr(report, name))}
    return replace(
        report,
        **plain,
        notes=clip_notes(notes, MOST_NOTES, MESSAGE_BYTES),
        metrics={one_line(name, MAX_METRIC_NAME): one_line(value, _MAX_VALUE) for name, value in metrics},
        curves={
            one_line(name, MAX_METRIC_NAME): curve
            for name, curve in list(report.curves.items())[:_MAX_CURVES]
            if curves.parse(curve)
        },
        measurements={
            count: text
            for count, text in report.measurements.items()
            if _COUNT.fullmatch(count) and _NUMBER.fullmatch(text)
        },
        checkpoint=_checkpoint(report.checkpoint),
        best_checkpoint=_checkpoint(report.best_checkpoint) if scored else None,
        best_metric=one_line(report.best_metric, MAX_METRIC_NAME),
        best_value=best_value,
        best_goal=Goal.MAXIMIZE if report.best_goal == Goal.MAXIMIZE else Goal.MINIMIZE,
        outputs={
            kind: path
            for kind, path in report.outputs.items()
            if kind in _OUTPUTS and _PATH_IN_RUN.fullmatch(path)
        },
        warm_start=_checkpoint(report.warm_start),
        longest_pauses={
            kind: seconds
            for kind, seconds in report.longest_pauses.items()
            if kind in _PAUSES and _in_range(seconds)
        },
        hang_time=report.hang_time if report.hang_time and _in_range(report.hang_time) else None,
        log_tail=log_tail(report.log_tail),
        shards=shards if (shards := report.shards or 0) in range(1, 2**31) else None,
        assignment_checksum=told if (told := report.assignment_checksum) and told in range(2**32) else None,
        pending_exit_code=code if (code := report.pending_exit_code) in range(1, 256) else None,
    )


def _mended(message: bytes) -> str | bytes:
    """What is whole of a termination message whose end the kubelet may have cut off."""
    try:
        from_json(message)
    except ValueError:
        fields = from_json(message, allow_partial="trailing-strings")
        if isinstance(fields, dict) and len(fields) > 1:
            # The last may be half a number. Half a log is still of use.
            return json.dumps(fields if "log_tail" in fields else dict(list(fields.items())[:-1]))
    return message


def _checkpoint(text: str | None) -> str | None:
    return text if text and CheckpointId.parse(text) else None


def _in_range(number: float) -> bool:
    """NaN is not."""
    return 0 <= number < _MAX_NUMBER


def _is_finite(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
