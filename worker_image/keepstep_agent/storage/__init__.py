"""A run in its store. It knows nothing of pods, so the `keepstep` command uses it too."""

from keepstep_agent.storage.location import Location
from keepstep_agent.storage.s3 import S3Store
from keepstep_agent.storage.store import Store
from keepstep_agent.storage.volume import VolumeStore


def open_store(location: Location) -> Store:
    """Makes no request."""
    return S3Store(location) if location.url.startswith("s3://") else VolumeStore(location)
