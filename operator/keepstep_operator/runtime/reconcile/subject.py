"""The job or sweep that a pass is about. Nothing is done for it unless it still is as it was observed."""

from collections.abc import Callable

from keepstep.protocol.names import API_VERSION, JOB_KIND, JOB_PLURAL, SWEEP_KIND, SWEEP_PLURAL
from keepstep_operator.manifests.naming import owner_uid
from keepstep_operator.planning.decision import Decision, SweepDecision
from keepstep_operator.planning.observed.reports import MAX_MESSAGE
from keepstep_operator.resource.base import Json
from keepstep_operator.resource.job import Metadata
from keepstep_operator.runtime.events import post_event
from keepstep_operator.runtime.kube.api import (
    Api,
    ApiError,
    check_not_rewound,
    collection,
    is_refusal,
    version_of,
)

NOUNS = {JOB_KIND: "job", SWEEP_KIND: "sweep"}
_PLURALS = {JOB_KIND: JOB_PLURAL, SWEEP_KIND: SWEEP_PLURAL}


class StaleError(Exception):
    """It is no longer as it was observed. The cache has been told."""


class RefusedError(Exception):
    """The API server will not have what it is to own."""

    def __init__(self, message: str, code: int) -> None:
        super().__init__(message[:MAX_MESSAGE])
        self.code = code


def path_of(kind: str, namespace: str, name: str = "") -> str:
    """Without a name, that of the collection."""
    return f"{collection(f'/apis/{API_VERSION}', namespace, _PLURALS[kind])}/{name}".rstrip("/")


class Subject:
    def __init__(
        self,
        api: Api,
        kind: str,
        metadata: Metadata,
        put: Callable[[Json], None],
        drop: Callable[[str], None],
    ) -> None:
        """`put` and `drop` correct the cache."""
        self._api, self._kind, self._meta, self._put, self._drop = api, kind, metadata, put, drop
        self._path = path_of(kind, metadata.namespace, metadata.name)

    async def record(self, decision: Decision | SweepDecision) -> None:
        """Its status and events. It raises unless the rest of the decision may be carried out."""
        if decision.status:
            metadata = {"name": self._meta.name, **self._preconditions()}
            body: Json = {"apiVersion": API_VERSION, "kind": self._kind, "metadata": metadata}
            body["status"] = decision.status.to_api()
            # The server would look for unknown fields, for a warning that nobody reads.
            written = await self._change("PUT", "/status", body, fieldValidation="Ignore")
            self._meta = Metadata.model_validate(written["metadata"])
            self._put(written)
        elif decision != type(decision)(wake_at=decision.wake_at):
            # A new leader's cache may lag, and would undo what the last one did. And what is made for an
            # owner that is gone would be collected and made again, without end.
            await self._confirm_current()
        # Events go first: unlike the rest, they are not planned again if the job's turn runs out.
        for event in decision.events:
            await post_event(self._api, self._meta, event, self._kind)

    async def delete(self) -> None:
        options = {"preconditions": self._preconditions(), "propagationPolicy": "Background"}
        await self._change("DELETE", "", options)

    async def _confirm_current(self) -> None:
        meta = self._meta
        found = await self._api.unless_missing("GET", self._path)
        if found is None or found["metadata"]["uid"] != meta.uid:
            self._drop(meta.uid)
            raise StaleError
        noun, known = NOUNS[self._kind].title(), int(meta.resource_version)
        check_not_rewound(f"{noun} {meta.namespace}/{meta.name}", known=known, found=version_of(found))
        if version_of(found) != known:
            self._put(found)
            raise StaleError

    async def create(self, path: str, manifest: Json, **query: str) -> None:
        """Something that it owns, and that may be there already."""
        name, noun = manifest["metadata"]["name"], NOUNS[self._kind]
        try:
            await self._api.create(path, manifest, **query)
        except ApiError as error:
            if not is_refusal(error):
                raise
            if error.code != 409:
                raise RefusedError(f"{manifest['kind']} {name} was refused: {error}", error.code) from error
            if owner_uid(await self._api.request("GET", f"{path}/{name}"), self._kind) != self._meta.uid:
                cure = "delete it, or rename the job" if self._kind == JOB_KIND else "delete it"
                message = f"{manifest['kind']} {name} already exists and is not this {noun}'s: {cure}."
                raise RefusedError(message, error.code) from error

    def _preconditions(self) -> Json:
        return {"uid": self._meta.uid, "resourceVersion": self._meta.resource_version}

    async def _change(self, method: str, part: str, body: Json, **query: str) -> Json:
        try:
            return await self._api.request(method, self._path + part, body, **query)
        except ApiError as error:
            if error.code in (404, 409):
                await self._confirm_current()
            raise
