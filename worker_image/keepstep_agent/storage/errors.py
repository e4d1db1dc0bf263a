"""The ways in which the store disappoints. Telling them apart is what keeps work from being lost."""

from keepstep.protocol.records import Refusal


class StoreError(Exception):
    """The store did not answer, or said no. That says nothing about what it holds: ask again."""


class NoBucketError(StoreError):
    """The store says that there is no such bucket."""


class MissingError(Exception):
    """The store says that there is no such object."""


class UnsoundError(Exception):
    """The store answered, and a committed checkpoint is not what its manifest says."""


class FatalError(Exception):
    """This attempt must not start, or not go on."""

    def __init__(self, message: str, refusal: str = Refusal.CANNOT_RESUME) -> None:
        super().__init__(message)
        self.refusal = refusal


class NewerFormatError(FatalError):
    """Falling back to an older checkpoint would throw sound work away."""
