"""Failures that the `keepstep` command reports as a message instead of a traceback."""


class KeepstepError(Exception):
    """Something failed, and the message says what."""


class MissingPrerequisiteError(KeepstepError):
    """This machine lacks something. The message is one line that says what to do."""


class CommandError(KeepstepError):
    """A program failed. The message holds its command line and the end of its output."""
