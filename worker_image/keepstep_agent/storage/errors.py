"""The ways in which the store disappoints. Telling them apart is what keeps work from being lost."""


class StoreError(Exception):
    """The store did not answer, or said no. That says nothing about what it holds: ask again."""


class UnsoundError(Exception):
    """The store answered, and a committed checkpoint is not what its manifest says."""


class FatalError(Exception):
    """This attempt must not start."""


class NewerFormatError(FatalError):
    """Falling back to an older checkpoint would throw sound work away."""
