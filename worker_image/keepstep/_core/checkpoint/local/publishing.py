"""How a draft becomes a checkpoint or the export, and how one goes. Others' files stay where they are.

A draft is complete once it has its checksums. `publish` may be cut off anywhere, and then called again.
"""

import contextlib
import os
import shutil
from pathlib import Path

from keepstep._core.checkpoint.local.checksums import CHECKSUMS, Checksum, Checksums
from keepstep._core.checkpoint.local.ownership import entries, is_folder, own_files
from keepstep._core.errors import DamagedError
from keepstep.protocol.folder import HISTORY


def complete(draft: Path, name: str, donor: Path | None = None) -> None:
    """Brings it to the disk with its checksums. It shares files with no checkpoint but `donor`."""
    sums = {}
    for path in entries(draft):
        if (file := draft / path).is_file():
            # The history is a link too, but to a file that no other checkpoint has.
            known = _unshare(file, path, donor) if file.stat().st_nlink > 1 and path != HISTORY else None
            sums[path] = known or Checksum.of(file)
        _sync(file)
    _sync(draft)
    Checksums(name, sums).write(draft)
    _sync(draft / CHECKSUMS)
    _sync(draft)


def publish(draft: Path, final: Path, trash: Path) -> None:
    if _is_wholly_own(final):
        shutil.rmtree(trash, ignore_errors=True)
        final.rename(trash)
    if os.path.lexists(final):
        _merge(draft, final)
    else:
        draft.rename(final)
    _sync(final.parent)  # before anything older is removed
    shutil.rmtree(trash, ignore_errors=True)


def remove(checkpoint: Path, trash: Path) -> None:
    if _is_wholly_own(checkpoint):
        # Renamed first: half of it, left by a crash, would be reported as damage.
        shutil.rmtree(trash, ignore_errors=True)
        shutil.rmtree(checkpoint.rename(trash))
        return
    for path in sorted(own_files(checkpoint), key=lambda each: each == CHECKSUMS):
        (checkpoint / path).unlink()


def discard(draft: Path) -> None:
    (draft / CHECKSUMS).unlink(missing_ok=True)  # first, or half of it would pass for complete
    shutil.rmtree(draft, ignore_errors=True)


def _is_wholly_own(folder: Path) -> bool:
    own = own_files(folder)
    # Only a SavedModel has folders, of which some are empty.
    return bool(own) and all(
        path in own or (is_folder(folder / path) and path.partition("/")[0] == "saved_model")
        for path in entries(folder)
    )


def _merge(draft: Path, final: Path) -> None:
    """Into a folder that also holds files of someone else's. The checksums go last."""
    checksums, old, paths = Checksums.read(draft), own_files(final), entries(draft)
    assert checksums
    for path in ("", *paths):
        fits = is_folder(final / path) if (draft / path).is_dir() else path in old
        if os.path.lexists(final / path) and not fits:
            raise FileExistsError(
                f"{final / path} is not Keepstep's, which needs that name. Move it away and run the script "
                "again: what was to be saved there has been kept."
            )
    for path in old - {CHECKSUMS, *checksums.files}:
        (final / path).unlink()
    for path in sorted(paths, key=lambda each: each == CHECKSUMS):
        if (draft / path).is_dir():
            (final / path).mkdir(exist_ok=True)
        else:
            (draft / path).replace(final / path)
    _sync(final)
    shutil.rmtree(draft)


def _unshare(file: Path, path: str, donor: Path | None) -> Checksum | None:
    """Files that have not changed come as hard links, through which one fault would damage every checkpoint.

    The link gives way to one to the donor's copy, whose checksum is then known, or else to a new copy.
    """
    own, source = file.with_name(f".{file.name}"), file.stat()
    known = None
    with contextlib.suppress(OSError, DamagedError):
        if donor and (checksums := Checksums.read(donor)) and path in checksums.files:
            copy = (donor / path).lstat()
            # Within one tick of the file system's clock, a later file may have got the same time.
            is_older = source.st_mtime_ns < (donor / CHECKSUMS).stat().st_mtime_ns
            if is_older and (copy.st_size, copy.st_mtime_ns) == (source.st_size, source.st_mtime_ns):
                os.link(donor / path, own)
                known = checksums.files[path]
    if not known:
        shutil.copyfile(file, own)
        with contextlib.suppress(OSError):  # it is then copied each time
            os.utime(own, ns=(source.st_atime_ns, source.st_mtime_ns))
    own.replace(file)
    return known


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError:
        if not path.is_dir():  # not every file system can sync a folder
            raise
    finally:
        os.close(descriptor)
