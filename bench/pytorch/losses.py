"""Three workers, of which one is killed without notice: once, or once a minute."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from bench.case import OURS, Case, Figures, Setting, Sides, Target
from bench.pytorch import peers
from bench.recovery import timeline
from bench.recovery.cases import PAUSE, REDONE, STEPS_AFTER, STEPS_BEFORE
from bench.recovery.manifests import Workload
from bench.recovery.timeline import Step
from bench.recovery.trials import Cluster, local_cluster, started

TORCHRUN, TORCHFT = "torchrun", "torchft"
GOODPUT, DROPPED, SAME = "goodput", "examples dropped", "same as a calm run"
WORKERS, BATCH_SIZE = 3, 96
PEER = Workload(workers=WORKERS)
# On all its workers, a step waits as long as a peer's.
ELASTIC = replace(
    PEER,
    step_seconds=PEER.step_seconds / 2,
    min_workers=1,
    shards=2 * WORKERS,
    loses_machine=True,
    in_torch=True,
)


def _has_run_on(workers: int, count: int) -> Callable[[Sequence[Step]], bool]:
    return lambda steps: [each.workers for each in steps[-count * workers :]] == [workers] * count * workers


def _costs(steps: Sequence[Step], before: int) -> Figures:
    own = [each for each in steps[before:] if each.process == steps[-1].process]
    return {PAUSE: timeline.pause(own), REDONE: timeline.redone(own)}


def _our_loss(cluster: Cluster) -> Figures:
    cluster.offer(WORKERS)
    with started(cluster, OURS, ELASTIC) as trial:
        trial.until(_has_run_on(WORKERS, STEPS_BEFORE))
        before = len(trial.steps) - 2 * WORKERS
        cluster.offer(WORKERS - 1)
        trial.in_folder("touch", f"kill-{trial.steps[-1].process}")
        trial.until(_has_run_on(WORKERS - 1, STEPS_AFTER))
    return _costs(trial.steps, before)


def _torchruns_loss() -> Figures:
    with peers.running(PEER) as peer:
        for index in range(WORKERS):
            peer.start_torchrun(index)
        peer.until(_has_run_on(WORKERS, STEPS_BEFORE))
        before = len(peer.steps) - 2 * WORKERS
        (peer.folder / f"kill-{WORKERS - 1}").touch()
        peer.until(_has_run_on(WORKERS - 1, STEPS_AFTER))
        return _costs(peer.steps, before)


@contextmanager
def _loss(_: Setting) -> Iterator[Sides]:
    with local_cluster(torch=True) as cluster:
        yield {OURS: partial(_our_loss, cluster), TORCHRUN: _torchruns_loss}


def _has_ended(steps: Sequence[Step]) -> bool:
    return any(each.workers == 0 for each in steps[-WORKERS:])


def _kill_each(minute: float, steps: Callable[[], Sequence[Step]], kill: Callable[[int], object]) -> int:
    """Until the run has ended. Returns how many there were."""
    kills, due = 0, time.time() + minute / 3
    while not _has_ended(steps()):
        if time.time() > due:
            kill(kills)
            kills, due = kills + 1, due + minute
        time.sleep(0.5)
    return kills


def _outcome(steps: Sequence[Step], dropped: float, is_same: bool) -> dict[str, float]:
    """Goodput is the examples that were trained on, over those of as long a time at the usual pace."""
    begun = next(each for each in steps if each.workers == WORKERS)
    first = {each.number: each for each in reversed(steps) if each.workers and each.number >= begun.number}
    ordered = sorted(first.values())
    possible = (ordered[-1].time - begun.time) / timeline.usual_step_seconds(ordered)
    share = (len(ordered) - 1 - dropped / BATCH_SIZE) / possible
    return {GOODPUT: share, DROPPED: dropped, SAME: is_same, f"longest {PAUSE}": timeline.pause(ordered)}


def _our_kills(cluster: Cluster, epochs: int, minute: float) -> Figures:
    cluster.offer(WORKERS)
    with started(cluster, OURS, replace(ELASTIC, epochs=epochs, workers=1)) as calm:
        calm.in_folder("touch", "hurry")
        calm.until(_has_ended)
        expected = calm.in_folder("cat", "checksum")
    with started(cluster, OURS, replace(ELASTIC, epochs=epochs)) as trial:
        trial.until(_has_run_on(WORKERS, STEPS_AFTER))
        kills = _kill_each(
            minute, lambda: trial.steps, lambda _: trial.in_folder("touch", f"kill-{trial.steps[-1].process}")
        )
        is_same = trial.in_folder("cat", "checksum") == expected
    # The same bits come only from the same examples.
    return {**_outcome(trial.steps, 0 if is_same else math.nan, is_same), "kills": kills}


def _torchfts_kills(epochs: int, minute: float) -> Figures:
    def train(minute: float) -> tuple[list[Step], str, int]:
        with peers.running(replace(PEER, epochs=epochs)) as peer:
            names = {index: f"{index}" for index in range(WORKERS)}

            def kill(number: int) -> None:
                (peer.folder / f"kill-{names[number % WORKERS]}").touch()
                names[number % WORKERS] += "+"
                peer.start_replica(number % WORKERS, names[number % WORKERS])

            peer.start_lighthouse()
            for index, name in names.items():
                peer.start_replica(index, name)
            peer.until(_has_run_on(WORKERS, STEPS_AFTER))
            if minute == math.inf:
                (peer.folder / "hurry").touch()
            kills = _kill_each(minute, lambda: peer.steps, kill)
            return peer.steps, (peer.folder / "checksum").read_text(), kills

    expected, (steps, checksum, kills) = train(math.inf)[1], train(minute)
    begun = next(each.number for each in steps if each.workers == WORKERS)
    sizes = {each.number: each.workers for each in steps if each.workers and each.number > begun}
    dropped = sum(WORKERS - each for each in sizes.values()) * BATCH_SIZE / WORKERS
    return {**_outcome(steps, dropped, checksum == expected), "kills": kills}


@contextmanager
def _kills(setting: Setting) -> Iterator[Sides]:
    epochs, minute = (3, 30) if setting.tiny else (28, 60)
    with local_cluster(torch=True) as cluster:
        yield {
            OURS: partial(_our_kills, cluster, epochs, minute),
            TORCHFT: partial(_torchfts_kills, epochs, minute),
        }


TORCH_LOSS = Case(
    "torch-loss",
    "PyTorch: a worker lost without notice, with no machine to replace it",
    _loss,
    [Target(PAUSE, "at most", 0.3, TORCHRUN)],
)
TORCH_KILLS = Case("torch-kills", "PyTorch: one kill a minute", _kills, [Target(SAME, "at least", 1)], runs=1)
