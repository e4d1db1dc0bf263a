"""The script's process from `init` to its exit, and what the launcher is told of how it ended."""

import atexit
import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import TracebackType
from typing import Any, NoReturn

from keepstep._core.backend import B, Backend
from keepstep._core.cluster import standby
from keepstep._core.cluster.followers import Followers
from keepstep._core.cluster.membership import Membership
from keepstep._core.cluster.shutdown import Shutdown, watch_exit
from keepstep._core.errors import OutOfStepError, RefusedError, cause_of, peer_lost_after
from keepstep._core.reporting.notes import warn
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.session import Session
from keepstep._core.settings import Options, Settings
from keepstep.launcher.sampler import thread as sampler
from keepstep.protocol.records import Activity, Topic

_has_started = False


def start(options: Options, backend_class: type[Backend[B]]) -> Session[B]:
    """Joins the other workers, and takes over the process's signals and its exit."""
    global _has_started
    if _has_started:
        raise RuntimeError("keepstep.init() was already called in this process: use the run it returned.")
    _has_started = True
    followers = Followers(1 if Membership.from_environment().is_evaluator else backend_class.processes())
    about_waiting = standby.wait_if_early(may_warm_up=options.checkpoints)
    settings = Settings.from_environment(options)
    membership = settings.membership
    pod = None if membership.is_newcomer else settings.pod
    file = pod.progress if pod and not membership.process else None
    repeated = file is not None and file.exists()
    progress = ProgressReporter(file, **about_waiting)
    followers.on_failure = partial(progress.announce, Activity.RAISED)
    if repeated:
        # It would take the first script's checkpoint for its own. Staying at Starting fails the attempt.
        raise RuntimeError("keepstep.init() was called before in this pod: a job runs one script.")
    shutdown = Shutdown(pod, progress)
    has_peers = membership.size > 1 and not (membership.is_evaluator or membership.is_newcomer)

    def tell(error: BaseException) -> None:
        if has_peers and backend_class.is_broken_by(error, settings):
            shutdown.exit(Activity.PEER_LOST, f"Lost a peer while starting ({cause_of(error)}).")
        if isinstance(error, OutOfStepError):
            shutdown.exit(Activity.STOPPED, str(error))
        if isinstance(error, RefusedError):
            progress.announce_refusal(error)
        progress.announce(Activity.RAISED)

    # Before the workers meet, so that a refusal or a lost peer within `init` is told as that too.
    _on_uncaught(tell)
    if settings.pod:
        sampler.start(settings.pod)
    if settings.has_evaluator and not options.checkpoints:
        raise ValueError("checkpoints=False leaves the job's evaluator nothing to score.")
    backend = backend_class.join(settings, progress, shutdown)
    session = Session(settings, backend, progress, shutdown, followers)
    atexit.register(_at_exit, session)
    watch_exit(partial(_announce_failure, session))
    _on_uncaught(partial(_exit_if_peer_lost, session))
    _on_uncaught(lambda _: session.between_stages.close())
    if about_waiting and settings.shards and options.checkpoints and not membership.is_evaluator:
        progress.update(can_regroup=True)
        session.between_stages.watch()
    return session


def _announce_failure(session: Session[Any]) -> None:
    session.between_stages.close()
    session.progress.announce(Activity.RAISED)


@contextlib.contextmanager
def exiting_if_peer_lost(session: Session[Any]) -> Iterator[None]:
    """So that no `except` in the script can take the loss of a peer for the end of training."""
    try:
        yield
    except Exception as error:
        _exit_if_peer_lost(session, error)
        raise


def _exit_if_peer_lost(session: Session[Any], error: BaseException) -> None:
    if isinstance(error, OutOfStepError):
        session.shutdown.exit(Activity.STOPPED, str(error))
    if session.backend.collective.is_peer_loss(error):
        message = peer_lost_after(session.stages.record.step, error)
        background = session.checkpointer.background
        background.wait()
        if background.failure:
            message += f" The last save had failed: {background.failure}"
        session.shutdown.exit(Activity.PEER_LOST, message)


def _on_uncaught(handle: Callable[[BaseException], None]) -> None:
    previous_hook = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        handle(error)
        previous_hook(kind, error, trace)

    sys.excepthook = hook


def _at_exit(session: Session[Any]) -> None:
    background = session.checkpointer.background
    background.wait()
    if session.progress.current.activity != Activity.RAISED:
        try:
            background.raise_failure()
            with session.between_stages.call():
                session.between_stages.close()
            session.stages.end()
        except Exception as error:
            _exit_if_peer_lost(session, error)
            _fail_at_exit(session.progress, error)
        _say_last_notes(session)
        session.history.finish()
        if session.settings.membership.processes > 1 and (group := session.backend.collective.group):
            group.leave()  # or a follower that expects more of this process would never end
            session.followers.wait(session.shutdown.was_asked_to_stop)
        session.progress.announce(Activity.EXITED, step=session.stages.record.step)
    session.directory.clear_scratch()


def _say_last_notes(session: Session[Any]) -> None:
    stages = session.stages
    if stages.current:
        session.history.objective.check(is_due=True)
    if session.settings.membership.is_leader:
        session.parameters.say_unread(at_exit=True)
    if stages.begun and stages.next_stored and session.checkpointer.writes:
        session.notes.add(
            Topic.SCRIPT_CHANGED,
            "stages",
            f"The script ended after stage {stages.begun}, but the run has {len(stages.record.stages)}. Its "
            "checkpoints, metrics and export are still those of the longer script.",
        )


def _fail_at_exit(progress: ProgressReporter, error: BaseException) -> NoReturn:
    """Python swallows what an exit handler raises, and would exit with 0."""
    progress.announce(Activity.RAISED)
    warn(f"A save has failed: {error}")
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
    os._exit(1)
