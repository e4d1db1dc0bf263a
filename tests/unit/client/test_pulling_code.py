"""`keepstep checkpoints pull --code`."""

import hashlib
import io
import os
import tarfile

import pytest

from keepstep_agent.storage import layout, open_store
from keepstep_agent.storage.location import Location
from keepstep_client.checkpoints import files
from keepstep_client.checkpoints.results import Results
from keepstep_client.errors import KeepstepError


def pull(folder, *members):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, kind, mode in members:
            member = tarfile.TarInfo(name)
            member.type, member.mode, member.size = kind, mode, 4 * (kind == tarfile.REGTYPE)
            archive.addfile(member, io.BytesIO(b"code"))
    store, sha256 = open_store(Location(str(folder))), hashlib.sha256(packed.getvalue()).hexdigest()
    store.create(layout.code_path(sha256), packed.getvalue())
    files.pull(Results(store, job={"spec": {"code": {"sha256": sha256}}}), "Code", folder / "pulled")
    return folder / "pulled"


def test_files_and_empty_folders_come_as_they_were_packed(tmp_path):
    folders = [(name, tarfile.DIRTYPE, 0o755) for name in ("./", "./empty")]
    pulled = pull(tmp_path, *folders, ("a/run.sh", tarfile.REGTYPE, 0o755), ("./b", tarfile.REGTYPE, 0o644))
    assert sorted(os.listdir(pulled)) == ["a", "b", "empty"]
    found = [(each.read_text(), os.access(each, os.X_OK)) for each in (pulled / "a/run.sh", pulled / "b")]
    assert found == [("code", True), ("code", False)]


@pytest.mark.parametrize(("name", "kind"), [("a/../../../b", tarfile.REGTYPE), ("link", tarfile.SYMTYPE)])
def test_nothing_is_pulled_of_an_archive_that_could_reach_outside_its_folder(tmp_path, name, kind):
    with pytest.raises(KeepstepError, match="no file or folder within it"):
        pull(tmp_path, (name, kind, 0o644))
    assert os.listdir(tmp_path) == [layout.CODE]
