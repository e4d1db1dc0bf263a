"""The folder that something is pulled into."""

import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keepstep_agent.storage.errors import MissingError, UnsoundError
from keepstep_client.errors import KeepstepError


@contextmanager
def new_folder(target: Path, what: str) -> Iterator[Path]:
    """Yields a path at which to make it, with room beside it. `target` appears whole, or not at all."""
    if target.exists() or target.is_symlink():
        raise KeepstepError(f"{target} exists already: name a new folder.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".keepstep-") as scratch:
            yield (whole := Path(scratch, "whole"))
            whole.rename(target)
    except MissingError as error:
        raise KeepstepError(f"A file was deleted while {target} was pulled. Try again. {error}") from None
    except (OSError, UnsoundError, tarfile.TarError) as error:
        raise KeepstepError(f"Cannot pull {what}: {error}.") from None
