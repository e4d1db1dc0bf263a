"""Reads a pod's report. It comes from the user's pod, so nothing in it is taken on trust."""

import json
import math
import re
from dataclasses import replace

from pydantic import TypeAdapter
from pydantic_core import from_json

from keepstep.protocol.folder import REPORTED_METRICS
from keepstep.protocol.records import MAX_METRIC_NAME, Report

MAX_REPORT_BYTES = 16 * 1024
MAX_LOG_TAIL = 3000
MAX_MESSAGE = 600
# Also bounds times, which must stay within the years that RFC 3339 can spell.
_MAX_NUMBER = 10**11
_MAX_VALUE = 32
_PATH_IN_RUN = re.compile(r"[a-z]{1,20}(/[a-z0-9][-a-z0-9.]{0,63}){1,2}")

_REPORT = TypeAdapter(Report)


def parse_report(text: str | bytes | None) -> Report | None:
    if not text or len(text) > MAX_REPORT_BYTES:
        return None
    try:
        report = _REPORT.validate_json(text if isinstance(text, bytes) else _mended(text))
    except ValueError:
        return None
    steps = (report.step, report.total_steps, report.resumed_step)
    times = (report.first_step_time, report.last_step_time, report.ended_at)
    if not all(number is None or 0 <= number < _MAX_NUMBER for number in (*steps, *times)):
        return None
    metrics = list(report.metrics.items())[:REPORTED_METRICS]
    return replace(
        report,
        metrics={name[:MAX_METRIC_NAME]: value[:_MAX_VALUE] for name, value in metrics},
        storage_error=report.storage_error and report.storage_error[:MAX_MESSAGE],
        log_tail=report.log_tail[-MAX_LOG_TAIL:],
        inexact=report.inexact and report.inexact[:MAX_MESSAGE],
        warning=report.warning and report.warning[:MAX_MESSAGE],
        best_checkpoint=report.best_checkpoint if _is_finite(report.best_value) else None,
        best_metric=report.best_metric[:MAX_METRIC_NAME],
        outputs={kind: path for kind, path in report.outputs.items() if _PATH_IN_RUN.fullmatch(path)},
    )


def _mended(message: str) -> str:
    """What is whole of a termination message whose end the kubelet may have cut off."""
    try:
        from_json(message)
    except ValueError:
        fields = from_json(message, allow_partial="trailing-strings")
        if isinstance(fields, dict) and len(fields) > 1:
            # The last may be half a number. Half a log is still of use.
            return json.dumps(fields if "log_tail" in fields else dict(list(fields.items())[:-1]))
    return message


def _is_finite(text: str) -> bool:
    try:
        return len(text) <= _MAX_VALUE and math.isfinite(float(text))
    except ValueError:
        return False
