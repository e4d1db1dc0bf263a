"""Whether the run can still end as an uninterrupted one would. Once in doubt, it stays so.

This is the only writer of `RunRecord.inexact` and `Progress.inexact`.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from keepstep._core.checkpoint.record import RunRecord
from keepstep._core.cluster.collective import Collective
from keepstep._core.machine import Machine
from keepstep._core.reporting.notes import Notes
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.settings import Options

# Raised by a release that packs the all-reduce otherwise. A sum of two is the same in any order.
_SUMS, _PACKING = "order of sums", 2

_UNTOLD = "A worker had found a reason to doubt it, and was lost before it told which."


class Exactness:
    def __init__(
        self,
        run: RunRecord,
        options: Options,
        machine: Machine,
        collective: Collective,
        progress: ProgressReporter,
        notes: Notes,
    ) -> None:
        """All workers call it together."""
        self._run, self._collective, self._progress, self._notes = run, collective, progress, notes
        self._options, self._machine = options, machine
        # Whether all workers know of the doubt.
        self._agreed = False
        self.check_workers()

    def check_workers(self) -> None:
        """All workers call it together, in each attempt."""
        run, options, machine, collective = self._run, self._options, self._machine, self._collective
        workers = [Machine(*json.loads(each)) for each in collective.exchange(json.dumps(machine).encode())]
        before, run.setup = run.setup, _setup(options, collective, workers)
        run.inexact = run.inexact or next(_doubts(before, run, options, collective, workers), None)

    @property
    def has_news(self) -> bool:
        """This worker has a doubt that the others may not know of, and any of them may save next."""
        return bool(self._run.inexact) and not self._agreed

    def doubt(self, reason: str) -> None:
        """Any worker may call it alone."""
        if reason and not self._run.inexact:
            self._run.inexact = reason
            self._progress.update(inexact=reason)
            if self._collective.size == 1:
                self.agree()

    def expect_doubt(self) -> None:
        """A peer has one, and may be lost before it has told which."""
        self._run.inexact = self._run.inexact or _UNTOLD

    def agree(self, doubt: str | None = None) -> None:
        """All workers call it together, and the first one's doubt becomes everyone's."""
        run = self._run
        reasons = self._collective.exchange((run.inexact or doubt or "").encode())
        run.inexact = min((each.decode() for each in reasons if each), key=_UNTOLD.__eq__, default=None)
        self._progress.update(inexact=run.inexact or "")
        if self.has_news:
            self._notes.say(f"The result may differ from an uninterrupted run's. {run.inexact}")
            self._agreed = True


def _doubts(
    before: Mapping[str, str],
    run: RunRecord,
    options: Options,
    collective: Collective,
    workers: Sequence[Machine],
) -> Iterator[str]:
    platforms = [each.platform for each in workers]
    if collective.is_asynchronous:
        yield "Training with parameter servers is asynchronous."
    # Each worker applies the gradients itself, so on mixed machines not even their weights need stay alike.
    for rank, other in enumerate(platforms):
        for name in (each for each in {**platforms[0], **other} if platforms[0].get(each) != other.get(each)):
            first, second = platforms[0].get(name, "none"), other.get(name, "none")
            yield f"The workers differ in their {name}: worker 0 has {first}, and worker {rank} has {second}."
    # Threads split a sum, so a shard's bits then depend on who computes it.
    if collective.shards and len(set(map(_hardware, workers))) > 1:
        yield f"The workers differ in their hardware: they have {run.setup['hardware']}."
    before = before and {_SUMS: "1", **before}
    if before.get("all_reduce") == "auto" and collective.size > 1:
        before = {**before, "all_reduce": "ring"}  # which is what an older release took it for
    changes = [
        f"{name} from {before[name]} to {now}"
        for name, now in run.setup.items()
        if before.get(name, now) != now
    ]
    if changes:
        yield f"At step {run.step} the run changed its {', '.join(changes)}."
    if "GPU" in platforms[0] and not options.deterministic:
        yield "On GPUs, exact results need keepstep.init(deterministic=True)."


def _setup(options: Options, collective: Collective, workers: Sequence[Machine]) -> dict[str, str]:
    """All that is known to change the bits, other than the script and its data."""
    platforms = [each.platform for each in workers]
    hardware = list(map(_hardware, workers))
    all_reduce = "nccl" if collective.uses_nccl else "ring"
    setup: dict[str, Any] = {
        "hardware": _any_of(hardware),
        **{
            name: _any_of([each.get(name, "none") for each in platforms])
            for name in platforms[0]
            if name not in ("GPU", "processor")
        },
        "deterministic": bool(options.deterministic),
    }
    if collective.shards:
        return {name: str(value) for name, value in setup.items()}
    setup = {
        "number of workers": collective.size,
        "devices for each worker": collective.devices,
        **setup,
        "all_reduce": all_reduce if collective.size > 1 else options.all_reduce,
        "bucket_bytes": int(options.bucket_bytes),
        _SUMS: _PACKING if collective.replicas > 2 else 1,
    }
    if len(set(hardware)) > 1:
        setup["threads of each worker"] = [each.threads for each in workers]
    if collective.uses_nccl and collective.replicas > 2:
        # NCCL lays its rings and trees out by what it finds, so the order of its sums is also measured.
        machines = list(dict.fromkeys(each.node for each in workers))
        setup["machine of each worker"] = [machines.index(each.node) for each in workers]
        setup["order of NCCL's sums"] = collective.digest_of_a_sum()
    return {name: str(value) for name, value in setup.items()}


def _hardware(machine: Machine) -> str:
    return machine.platform.get("GPU") or f"{machine.platform['processor']} with {machine.threads} threads"


def _any_of(values: Sequence[str]) -> str:
    return " and ".join(sorted(set(values)))
