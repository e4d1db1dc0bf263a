"""What became of a Kubeflow job's fields, and how those are looked up however they are spelt."""

import difflib
import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from keepstep_client.convert.kinds import Kind
from keepstep_client.convert.reading import Spelt
from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import Json
from keepstep_client.text import printable


@dataclass(frozen=True)
class Findings:
    kind: Kind
    name: str
    # Each with its kind, its field and the explanation.
    entries: list[tuple[str, str, str]]


@dataclass(frozen=True)
class Field:
    """A value in such a job. Whatever is said about it goes into the findings, under its path."""

    findings: Findings
    path: str
    value: Any = None

    def __getitem__(self, key: Any) -> "Field":
        return Field(self.findings, f"{self.path}.{key}".lstrip("."), self.mapping().get(key))

    def __contains__(self, key: Any) -> bool:
        return key in self.mapping()

    def changed(self, what: str) -> None:
        self.findings.entries.append(("changed", self.path, what))

    def dropped(self, why: str) -> None:
        self.findings.entries.append(("dropped", self.path, why))

    def check(self, what: str) -> None:
        self.findings.entries.append(("check", self.path, what))

    def refusal(self, why: str) -> KeepstepError:
        return KeepstepError(printable(f"{self.findings.kind} {self.findings.name}: {self.path} {why}."))

    def mapping(self) -> Json:
        if not isinstance(self.value, dict | None):
            raise self.refusal(f"must be a map, not {_shown(self.value)}")
        return self.value or {}

    def elements(self) -> list["Field"]:
        if not isinstance(self.value, list | None):
            raise self.refusal(f"must be a list, not {_shown(self.value)}")
        return [Field(self.findings, f"{self.path}[{at}]", each) for at, each in enumerate(self.value or [])]

    def mappings(self) -> list["Field"]:
        return [replace(each, value=each.mapping()) for each in self.elements()]

    def whole(self, least: int = 0, most: int = 2**31 - 1) -> int:
        text = str(self.value).strip().removesuffix(".0")
        if not (re.fullmatch("[0-9]{1,12}", text) and least <= int(text) <= most):
            raise self.refusal(f"must be a whole number from {least} to {most}, not {_shown(self.value)}")
        return int(text)

    def truth(self) -> bool:
        if str(self.value).lower() not in ("true", "false"):
            raise self.refusal(f"must be true or false, not {_shown(self.value)}")
        return str(self.value).lower() == "true"

    def text(self) -> str:
        if isinstance(self.value, str):
            return self.value
        if isinstance(self.value, dict | list | None):
            raise self.refusal("must be text: quote it")
        text = self.value.text if isinstance(self.value, Spelt) else json.dumps(self.value)
        self.changed(f'is the text "{text}", since it was not quoted')
        return text

    def texts(self) -> dict[str, str]:
        return {replace(self, value=key).text(): self[key].text() for key in self.mapping()}

    def fields(self, known: Collection[str]) -> Iterator[tuple[str, "Field"]]:
        """Each known one with its proper name. The others are reported."""
        kind = self.findings.kind
        for key in self.mapping():
            name = key if key in known else _likeliest(str(key), known)
            if name is None or (name != key and name in self):
                self[key].dropped(f"is no field of a {kind}{f', and {name} is set too' if name else ''}")
                continue
            if name != key:
                self[key].changed(f"is taken for {name}, although a {kind} ignores it")
            yield name, self[key]

    def corrected(self, *known: str) -> "Field":
        """With only the known fields, under their proper names."""
        return replace(self, value={name: each.value for name, each in self.fields(known)})


def without_nulls(value: Any, key: Any = None) -> Any:
    """Also a copy, in which nothing is shared as it is under an anchor. Among words, each place counts."""
    if isinstance(value, Mapping):
        return {name: without_nulls(each, name) for name, each in value.items() if each is not None}
    if isinstance(value, list):
        return [without_nulls(each) for each in value if each is not None or key in ("command", "args")]
    return value


def _likeliest(key: str, known: Collection[str]) -> str | None:
    by_letters = {each.lower(): each for each in known}
    close = difflib.get_close_matches(re.sub("[-_ ]", "", key.lower())[:80], by_letters, n=1, cutoff=0.8)
    return by_letters[close[0]] if close else None


def _shown(value: Any) -> str:
    return "a map" if isinstance(value, dict) else "a list" if isinstance(value, list) else repr(value)[:60]
