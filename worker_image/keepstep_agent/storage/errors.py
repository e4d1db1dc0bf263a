"""The ways in which the store disappoints. Telling them apart is what keeps work from being lost."""

from keepstep.protocol.records import Refusal


class StoreError(Exception):
    """The store did not answer, or said no. That says nothing about what it holds: ask again."""


class TransientError(StoreError):
    """The same request may well succeed in a moment."""


class LockedError(StoreError):
    """The store says that the object may be neither replaced nor deleted for some time."""


class NoBucketError(StoreError):
    """The store says that there is no such bucket."""


class MissingError(Exception):
    """The store says that there is no such object."""


class ReplacedError(Exception):
    """The store says that it no longer has the object as it was."""


class UnsoundError(Exception):
    """The store answered, and a committed checkpoint is not what its manifest says."""


class FatalError(Exception):
    """This attempt must not start, or not go on."""

    def __init__(self, message: str, refusal: str = Refusal.CANNOT_RESUME) -> None:
        super().__init__(message)
        self.refusal = refusal


class SupersededError(FatalError):
    """A later attempt of the same job has claimed the run."""


class UnsafeStoreError(FatalError):
    """Claims rest on create-only writes. Without them, two attempts could both take a run for their own."""

    def __init__(self, url: str) -> None:
        super().__init__(
            f"{url} cannot refuse to overwrite an object, on which a safe resume rests. For Google Cloud "
            "Storage use gs://; any other S3 server must honour If-None-Match.",
            Refusal.STORAGE_UNSAFE,
        )


class NewerFormatError(FatalError):
    """Falling back to an older checkpoint would throw sound work away."""
