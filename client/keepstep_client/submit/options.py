"""Puts a submission together from what was given, what an earlier job was given, and a project's defaults."""

import difflib
import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import Field, fields
from numbers import Integral
from pathlib import Path
from typing import Any, get_args, get_origin

from keepstep_client.errors import KeepstepError
from keepstep_client.submit.submission import Submission, SweepSubmission

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# Only the fields of a submission that someone has set, as JSON could hold them.
Options = dict[str, Any]

DEFAULTS = "keepstep.toml"

_FIELDS = {each.name: each for each in fields(SweepSubmission)}
_KINDS = {dict: "a table", list: "a list", bool: "true or false", int: "a whole number", str: "text"}
# As a default, each of these would quietly reach back to an earlier job.
_NO_DEFAULTS = ("code", "run", "replace", "only_arguments")
# To give the one is to take back what was said before of the others.
_TAKES_BACK = {
    "script": ("module",),
    "module": ("script",),
    "objective": ("maximize",),
    "requirements": ("no_requirements",),
    "no_requirements": ("requirements",),
    "only_arguments": ("arguments",),
    "warm_start": ("warm_start_checkpoint", "warm_start_state"),
}


def kind_of(option: Field[Any]) -> type:
    """dict, list, bool, int or str."""
    first = get_args(option.type)[0] if type(None) in get_args(option.type) else option.type
    if (origin := get_origin(first)) in (Mapping, Sequence):
        return dict if origin is Mapping else list
    return first if first in (bool, int) else str


def flags_of(option: Field[Any]) -> tuple[str, ...]:
    return option.metadata.get("flags") or (f"--{option.name.replace('_', '-')}",)


def as_options(given: Mapping[str, Any]) -> Options:
    """From Python's values. Paths no longer depend on the working folder."""
    if unknown := given.keys() - _FIELDS.keys():
        raise TypeError(f"{min(unknown)} is no keyword of submit.")
    options = {name: _plain(_FIELDS[name], value) for name, value in given.items() if value is not None}
    return options | {
        each: os.path.abspath(options[each]) for each in ("code", "requirements") if each in options
    }


def combine(earlier: Options, later: Options) -> Options:
    """Tables and lists add up. A single value takes the earlier one's place."""
    taken_back = {each for name in later if later[name] for each in _TAKES_BACK.get(name, ())}
    combined = {name: value for name, value in earlier.items() if name not in taken_back}
    for name, value in later.items():
        if isinstance(value, dict):
            value = combined.get(name, {}) | value
        elif isinstance(value, list):
            value = [*combined.get(name, ()), *value]
        combined[name] = value
    return combined


def with_defaults(options: Options, kind: type[Submission]) -> Options:
    code = Path(options["code"])
    file = (code if code.is_dir() else code.parent) / DEFAULTS
    defaults = _read_defaults(file) if file.is_file() else {}
    # Those for a folder say nothing of one script in it, and those for a sweep nothing of a job.
    unused = ("script", "module", "arguments", "name") if code.is_file() else ()
    known = {each.name for each in fields(kind)}.difference(unused)
    return combine({name: value for name, value in defaults.items() if name in known}, options)


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return dict(tomllib.loads(read_text(file)))
    except tomllib.TOMLDecodeError as error:
        raise KeepstepError(f"{file} is not valid TOML: {error}.") from None


def read_text(file: Path) -> str:
    """PowerShell writes what a command prints as UTF-16, with a byte order mark."""
    try:
        content = file.read_bytes()
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise KeepstepError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise KeepstepError(
            f"Cannot read {file}: byte {error.start} is not UTF-8. Save it as that."
        ) from None


def _read_defaults(file: Path) -> Options:
    spellings = {
        spelling.lstrip("-").replace("_", "-"): each
        for each in _FIELDS.values()
        for spelling in (each.name, flags_of(each)[0])
        if each.name not in _NO_DEFAULTS
    }
    defaults: Options = {}
    for key, value in read_toml(file).items():
        if (option := spellings.get(key.replace("_", "-"))) is None:
            near = difflib.get_close_matches(key.lower(), spellings, 1)
            hint = f"Was {near[0]} meant?" if near else "Its keys are the flags of `keepstep submit`."
            raise KeepstepError(f"{file} cannot set {key}. {hint}")
        try:
            defaults[option.name] = _plain(option, _as_typed(key, value))
        except TypeError as error:
            raise KeepstepError(f"In {file}, {error}") from None
    if "requirements" in defaults:
        defaults["requirements"] = str(file.parent / defaults["requirements"])
    return defaults


def _as_typed(key: str, value: Any) -> Any:
    """A label or a variable that is true in TOML should not become Python's True."""
    if not isinstance(value, dict):
        return value
    if nested := next((name for name, each in value.items() if isinstance(each, dict)), None):
        raise TypeError(f"{key}.{nested} must be a single value. Put a key that has a dot in quotes.")
    return {name: str(each).lower() if isinstance(each, bool) else each for name, each in value.items()}


def _plain(option: Field[Any], value: Any) -> Any:
    kind, is_many = kind_of(option), isinstance(value, Iterable) and not isinstance(value, str | bytes)
    if kind is dict and isinstance(value, Mapping):
        lists = list | tuple | range if option.name == "over" else ()
        return {str(k): list(map(str, v)) if isinstance(v, lists) else str(v) for k, v in value.items()}
    if kind is list and is_many and not isinstance(value, Mapping):
        return list(map(str, value))
    if kind is bool and value in (True, False):
        return bool(value)
    if kind is int and isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if kind is str and not (is_many or isinstance(value, bool)):
        return str(value)
    raise TypeError(f"{option.name} must be {_KINDS[kind]}, not {value!r}.")
