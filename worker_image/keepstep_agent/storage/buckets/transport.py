"""What the connections to all stores share: time limits, trust, and the wording of their failures."""

import re
import ssl

from keepstep_agent.storage.buckets.retries import TRANSIENT_STATUSES
from keepstep_agent.storage.errors import StoreError, TransientError
from keepstep_agent.storage.location import Location

CONNECT_SECONDS = 10
READ_SECONDS = 30
# That stay open, which is as many as download at once.
CONNECTIONS = 8
# An error can hold a proxy's whole page.
MAX_CAUSE = 300
NOT_THE_STORE = "something other than the store has answered. Is the endpoint right?"


def trust(location: Location) -> ssl.SSLContext | None:
    """The private CA beside the public ones, since the identity's server may have another than the store."""
    if location.ca_file is None:
        return None
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(location.ca_file)
    except OSError as error:
        raise StoreError(
            f"no CA certificate in {location.ca_file} ({error.strerror}); a ConfigMap must have it as ca.crt"
        ) from None
    return context


def refusal(status: int | None, said: str) -> StoreError:
    return (TransientError if status in TRANSIENT_STATUSES else StoreError)(brief(said))


def breakdown(error: BaseException) -> TransientError:
    """By its first cause. The errors around that repeat the URL, which can be a credential."""
    while cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        error = cause
    return TransientError(brief(str(error) or type(error).__name__))


def brief(said: str) -> str:
    """Without what would make each try's message, and so the job's status, a new one."""
    said = re.sub(r" at 0x[0-9a-f]+|\s*(RequestId|Time|Trace ID|Correlation ID|Timestamp):.*", "", said)
    return " ".join(said.split())[:MAX_CAUSE]
