"""`keepstep convert`: TFJobs and PyTorchJobs become TrainingJobs, and all else in their files stays."""

from collections.abc import Iterator, Sequence
from typing import Any

from keepstep.protocol.names import JOB_KIND
from keepstep_client.convert.findings import Field, Findings
from keepstep_client.convert.job import OldNames, convert_job
from keepstep_client.convert.kinds import KINDS, Kind
from keepstep_client.convert.reading import plain
from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import Json
from keepstep_client.text import printable


def convert(documents: Sequence[Any]) -> tuple[list[Json], list[Findings]]:
    converted, reports, objects = [], [], list(_objects(documents))
    others = OldNames([each for each in objects if not _kind_of(each)])
    for document in objects:
        if kind := _kind_of(document):
            document, findings = convert_job(document, kind)
            others.report(Field(findings, "other objects"))
            reports.append(findings)
        converted.append(plain(document))
    if not reports:
        kinds = sorted({printable(str(each.get("kind", "a document without a kind"))) for each in converted})
        raise KeepstepError(
            f"There is no TFJob or PyTorchJob, {'only ' + ', '.join(kinds) if kinds else 'and nothing else'}."
        )
    _check_names(converted)
    return converted, reports


def _kind_of(document: Json) -> Kind | None:
    return KINDS.get(str(document.get("kind", "")).lower())


def _objects(documents: Sequence[Any]) -> Iterator[Json]:
    for document in documents:
        if isinstance(document, list):
            yield from _objects(document)
        elif not isinstance(document, dict | None):
            raise KeepstepError(f"A document is {str(document)[:60]!r}, and no Kubernetes object.")
        elif document and str(document.get("kind")).endswith("List") and "items" in document:
            # The API server leaves these two out of a list's items.
            own = {"apiVersion": document.get("apiVersion"), "kind": document["kind"].removesuffix("List")}
            for item in _objects([document["items"]]):
                yield item if "kind" in item or not own["kind"] else own | item
        elif document:
            yield document


def _check_names(objects: list[Json]) -> None:
    """A job owns a Service of its name."""
    seen: dict[str, str] = {}
    for each in objects:
        metadata = each.get("metadata")
        if each.get("kind") in (JOB_KIND, "Service") and isinstance(metadata, dict) and "name" in metadata:
            name = f"{metadata.get('namespace', '')}/{metadata['name']}".lstrip("/")
            if name in seen and JOB_KIND in (seen[name], each["kind"]):
                raise KeepstepError(
                    f"A {seen[name]} and a {each['kind']} would both be named {printable(name)}: rename one."
                )
            seen[name] = each["kind"]
