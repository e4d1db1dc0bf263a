"""A run in a store, as `keepstep checkpoints` sees it."""

import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from keepstep.protocol.folder import HISTORY, RECORD
from keepstep.protocol.names import BEST
from keepstep_agent.storage.catalog import Contents
from keepstep_agent.storage.claims import all_claims
from keepstep_agent.storage.errors import FatalError, UnsoundError
from keepstep_client.checkpoints.locating import locate
from keepstep_client.checkpoints.results import MODEL, Results
from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import Kubectl
from keepstep_client.ui.sources.run import Checkpoint, Run, parse_checkpoint

# Takes the end of the new folder's name, and the flag that says what to pull.
Pull = Callable[[str, str], str]


def read(target: str, kubectl: Kubectl, endpoint: str | None) -> Run:
    """Of a job's name, a URL or a folder."""
    with locate(target, kubectl, endpoint) as found:
        flags = [*kubectl.flags, *([f"--endpoint={endpoint}"] if endpoint else [])]
        contents, pull = found.contents(), partial(_pull, found.name or found.store.url, flags)
        checkpoints, spec = list(_checkpoints(found, contents, pull)), found.record and found.record["spec"]
        run = Run(found.store.url, checkpoints, resumed=_resumed(found), spec=spec)
        with suppress(KeepstepError):
            found.folder_of(MODEL)
            run = replace(run, model_command=pull("model", "--model"))
        return _with_history(run, found, contents)


def _pull(target: str, flags: list[str], suffix: str, which: str) -> str:
    folder = re.sub(r"[^-.\w]", "_", f"{target.rpartition('/')[2]}-{suffix}")
    return shlex.join(["keepstep", "checkpoints", "pull", target, f"./{folder}", which, *flags])


def _checkpoints(found: Results, contents: Contents, pull: Pull) -> Iterator[Checkpoint]:
    scores, best = dict(contents.ranking), None
    with suppress(KeepstepError, FatalError):
        best = found.find(BEST)
    for each in sorted([*contents.checkpoints, *contents.unreadable]):
        # By its id, the best of a job that trains might be pruned before the command is run.
        suffix, which = ("best", BEST) if each == best else (str(each.step), str(each))
        known = partial(Checkpoint, str(each), each.step, pull(suffix, f"--checkpoint={which}"))
        if manifest := contents.checkpoints.get(each):
            remarks = ["not resumable"] * (not manifest.resumable)
            remarks += [] if found.is_own(each.writer) else [f"of the job {found.makers.get(each.writer)}"]
            yield known(manifest.time, manifest.size, scores.get(each), each == best, remarks)
        else:
            yield known(remarks=[contents.unreadable[each]])


def _resumed(found: Results) -> dict[int, int]:
    """Status forgets all but the last attempts, and goes with its job."""
    claims = (each for each in all_claims(found.store) if found.is_own(each.writer))
    return {each.attempt: each.resume.step for each in claims if each.resume}


def _with_history(run: Run, found: Results, contents: Contents) -> Run:
    if (newest := max(contents.checkpoints, default=None)) is None:
        return run
    try:
        if not (files := found.read(contents.checkpoints[newest], RECORD, HISTORY)):
            return run
        record, curves = parse_checkpoint(files.__getitem__)
    except (UnsoundError, KeepstepError) as error:
        return replace(run, damage=f"Checkpoint {newest} is damaged: {error}.")
    return replace(run, record=record, curves=curves)
