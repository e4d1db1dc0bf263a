"""What has happened, and what to do about it."""

from keepstep_client.errors import ClusterError, KeepstepError, MissingPrerequisiteError
from keepstep_client.kubectl import Json

_AGAIN = "This page keeps trying."
_UNREACHABLE = (
    "The cluster cannot be reached",
    f"Check your network, and that `kubectl get trainingjobs` works. {_AGAIN} For a run on this machine, "
    "start `keepstep ui FOLDER`.",
)
# By the API server's reason.
_REFUSALS = {
    "Forbidden": (
        "You may not read this",
        "Ask an administrator for the right that is named here, or start `keepstep ui -n NAMESPACE` with a "
        "namespace of yours.",
    ),
    "Unauthorized": ("The cluster does not accept your login", f"Log in again, as for `kubectl`. {_AGAIN}"),
    "NoCRD": ("Keepstep is not installed in this cluster", "`keepstep doctor` checks an installation."),
    "NotFound": ("Something is missing", _AGAIN),
}


class NoRunError(KeepstepError):
    """The folders that the command was given have no run of that name."""


def problem_of(error: Exception) -> Json:
    detail = str(error)
    if isinstance(error, ClusterError):
        title, advice = _REFUSALS.get(error.reason, _UNREACHABLE)
    elif isinstance(error, MissingPrerequisiteError):
        title, advice = "A program is missing", "A run's folder needs none: start `keepstep ui FOLDER`."
    elif isinstance(error, NoRunError):
        title = "This run was deleted or moved, or never existed"
        advice = "Choose another under Runs. If its script starts again, it appears here by itself."
    elif isinstance(error, KeepstepError):
        title, advice = "This cannot be read", _AGAIN
    else:
        # Nobody has checked what such an error's text may hold.
        title, detail = "Keepstep has a fault", type(error).__name__
        advice = "The terminal of `keepstep ui` has the details. Please report them."
    return {"title": title, "detail": detail, "advice": advice}
