"""A run in a real store, driven through the agent's own functions."""

import io
import tempfile
import uuid
from functools import partial
from pathlib import Path

import pytest
from minio import Minio

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import SCORE, mark_lasting
from keepstep.protocol.records import Score
from keepstep_agent.checkpoints.resume import Resumer
from keepstep_agent.storage import open_store
from keepstep_agent.storage.catalog import Catalog
from keepstep_agent.storage.pruning import Retention, prune
from keepstep_agent.storage.sharing import Sharing
from keepstep_agent.storage.transfer import commit
from keepstep_agent.storage.uploader import Turn
from tests.repeats import repeats

BUCKETS = ("minio", "seaweedfs", "gcs", "azurite")


def in_buckets(*kinds, repeated=()):
    """Runs a test of tests/integration/storage on these stores only, and in the full suite on `repeated`."""
    return pytest.mark.parametrize("place", [*kinds, *repeats(*repeated)], indirect=True)


on_every_store = in_buckets(*BUCKETS, "volume")


def new_bucket(server):
    """Its name, and a client for going behind the agent's back."""
    address = server.endpoint.removeprefix("http://")
    client = Minio(address, access_key=server.access_key, secret_key=server.secret_key, secure=False)
    name = f"test-{uuid.uuid4().hex}"
    client.make_bucket(name)
    return name, client


class Run:
    def __init__(self, location, folder):
        folder.mkdir(exist_ok=True)
        self.store, self.folder = open_store(location), folder
        self.restored = folder / "restored"

    def commit(self, writer, step, loss=None, confirm=lambda: None, **files):
        source, checkpoint = Path(tempfile.mkdtemp(dir=self.folder)), CheckpointId(writer, step)
        if loss is not None:
            files[SCORE] = Score({"loss": str(loss)}, "loss").to_json().encode()
        for name, content in {"weights": f"{writer}:{step}".encode(), **files}.items():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            (source / name).write_bytes(content)
        commit(self.store, checkpoint.folder, checkpoint, source, confirm)
        return checkpoint

    def commit_lasting(self, writer, step, loss=None, last=2, **lasting):
        """As the agent does it, with files that the library expects to recur."""
        source, checkpoint = Path(tempfile.mkdtemp(dir=self.folder)), CheckpointId(writer, step)
        if loss is not None:
            (source / SCORE).write_text(Score({"loss": str(loss)}, "loss").to_json())
        (source / "weights").write_text(f"{writer}:{step}")
        for name, content in lasting.items():
            (source / name).write_bytes(content)
            mark_lasting(source / name)
        turn = Turn(self.store, checkpoint, "pod")
        assert turn.has_come()
        share = partial(Sharing(self.store, keeps_several=last > 1).store, checkpoint, source, lambda _: None)
        commit(self.store, checkpoint.folder, checkpoint, source, share=share)
        turn.end()
        return checkpoint

    def resume(self, attempt, leader=True, checkpointed=False, job="uid", warm_start=None):
        """What was restored: None for not yet, "" for a fresh start."""
        resumer = Resumer(self.store, self.restored, f"{job}-name", job, attempt, warm_start)
        self.point = point = resumer.resume(leader=leader, checkpointed=checkpointed)
        return point and ((self.restored / "weights").read_text() if point.manifest else "")

    def prune(self, committed, last=1, best=1, **more):
        prune(self.store, Catalog(self.store).read(), Retention(last, best, **more), committed)

    def steps(self):
        return [each.step for each in Catalog(self.store).read().checkpoints]

    def tamper(self, writer, step, name, content):
        path = f"{CheckpointId(writer, step).folder}/{name}"
        if content is None:
            self.store.remove(path)
        else:
            self.store.upload(path, io.BytesIO(content), len(content))
