"""The errors that the library tells apart."""

from keepstep.protocol.records import Refusal


class RefusedError(ValueError):
    """Trying again cannot help, so a job that it ends fails at once."""

    def __init__(self, message: str, refusal: str = Refusal.CANNOT_RESUME) -> None:
        super().__init__(message)
        self.refusal = refusal


class UnsupportedError(RefusedError):
    """It takes only a message, since Keras makes an error anew when it adds a layer's name."""

    def __init__(self, message: str) -> None:
        super().__init__(message, Refusal.SCRIPT_UNSUPPORTED)


class DamagedError(ValueError):
    """A file of a checkpoint is missing or cannot be read. The message names it."""


class OutOfStepError(RuntimeError):
    """A worker that was ready ahead of its attempt does not fit the run, so its script starts again."""


class CalledOffError(Exception):
    """The operator has ended an attempt whose workers had not yet met."""


class RegroupedError(Exception):
    """Unwinds a step. The stage is open again, with other peers or with none."""


class RestoreError(Exception):
    """Unwinds a stage. The process is in another attempt, whose checkpoint it must first restore."""


def cause_of(error: BaseException) -> str:
    """A framework may put it after a traceback of its own."""
    cause = " ".join(str(error).rpartition("\n\n")[2].split())[:300]
    return f"{type(error).__name__}: {cause}"


def peer_lost_after(step: int, error: BaseException) -> str:
    return f"Lost a peer after step {step} ({cause_of(error)})."
