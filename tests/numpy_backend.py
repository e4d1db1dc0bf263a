"""A back end on NumPy and plain sockets, which shows that the core needs nothing but its seams."""

import base64
import hashlib
import io
import signal
import time
import zipfile
from multiprocessing.connection import Client, Listener

import numpy as np
import pytest

from keepstep._core import machine, randomness
from keepstep._core.backend import Backend
from keepstep._core.checkpoint.codec import TensorCodec, stage_prefix
from keepstep._core.cluster.collective import Collective, StepClock
from keepstep._core.cluster.shutdown import Shutdown
from keepstep._core.data.order import EndlessOrder
from keepstep._core.data.source import Batch, Source
from keepstep._core.errors import DamagedError
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.session import Session
from keepstep._core.settings import Options, Settings
from keepstep._core.state.declaration import Declaration, Part
from keepstep._core.state.train_state import TrainState, is_plain
from keepstep._core.state.values import Values, is_array_key


class Star(Collective):
    """The leader adds up, in the order of the ranks."""

    Error = ConnectionError

    def __init__(self, membership):
        trainers = [] if membership.is_evaluator else membership.trainers
        super().__init__(membership.rank if trainers else 0, len(trainers) or 1, 1, StepClock())
        self._peers = []
        if self.size > 1:
            host, _, port = trainers[0].rpartition(":")
            self._peers = (self._connect if self.rank else self._accept)((host, int(port)))

    def _accept(self, address):
        with Listener(address, backlog=self.size) as listener:
            peers = [listener.accept() for _ in range(self.size - 1)]
        return sorted(peers, key=lambda each: each.recv_bytes())

    def _connect(self, address):
        while True:
            try:
                leader = Client(address)
            except ConnectionRefusedError:
                time.sleep(0.01)
            else:
                leader.send_bytes(bytes([self.rank]))
                return [leader]

    def _sum(self, values):
        try:
            if self.rank:
                self._peers[0].send_bytes(values.tobytes())
                return np.frombuffer(self._peers[0].recv_bytes())
            total = sum((np.frombuffer(each.recv_bytes()) for each in self._peers), values)
            for each in self._peers:
                each.send_bytes(total.tobytes())
        except EOFError as error:
            raise ConnectionError("a peer has gone") from error
        return total

    sum = _sum

    @staticmethod
    def is_broken_by(error):
        return isinstance(error, ConnectionError)


class Archives(TensorCodec):
    def write_piece(self, prefix, tensors):
        offsets = {}
        with (file := prefix.with_suffix(".npy")).open("wb") as output:
            np.save(output, list(tensors))
            for key, each in tensors.items():
                np.save(output, np.asarray(each, order="C"))
                offsets[key] = output.tell() - each.nbytes
        return file, offsets

    def write(self, folder, stage, tensors, pieces=()):
        for number, prefix in enumerate(pieces):
            prefix.with_suffix(".npy").rename(_file(folder, stage).with_suffix(f".{number}.npy"))
        with zipfile.ZipFile(_file(folder, stage), "w") as archive:
            for key, each in tensors.items():
                archive.writestr(zipfile.ZipInfo(key), self.dumps(each))

    def read(self, folder, stage):
        with zipfile.ZipFile(_file(folder, stage)) as archive:
            tensors = {key: self.loads(archive.read(key)) for key in archive.namelist()}
        for file in folder.glob(f"{stage_prefix(stage)}.*.npy"):
            with file.open("rb") as piece:
                tensors |= {str(key): np.load(piece) for key in np.load(piece)}
        return tensors

    def require_files(self, folder, stage):
        if not zipfile.is_zipfile(_file(folder, stage)):
            raise DamagedError(f"{_file(folder, stage)} is missing or empty.")

    verify = require_files

    def is_tensor(self, value):
        return False

    def on_host(self, value):
        return value

    def layout(self, tensor):
        return tensor.shape, tensor.dtype

    def describe(self, tensor):
        return f"{tensor.dtype}{list(tensor.shape)}"

    def is_finite(self, tensor):
        return bool(np.isfinite(tensor).all())

    def dumps(self, tensor):
        np.save(file := io.BytesIO(), tensor, allow_pickle=False)
        return base64.b64encode(file.getvalue()).decode()

    def loads(self, dumped):
        return np.load(io.BytesIO(base64.b64decode(dumped)))


def _file(folder, stage):
    return folder / f"{stage_prefix(stage)}.zip"


CODEC = Archives()
VALUES = Values(CODEC)


class Arrays(TrainState):
    """Its objects are arrays, which training changes in place. Each stands for a layer."""

    def __init__(self, objects):
        super().__init__(objects, VALUES)
        self._arrays = {f"{name}/0": each for name, each in objects.items() if not is_plain(each)}

    def _plain_among(self, objects):
        return {name: each for name, each in objects.items() if is_plain(each)}

    def tensors(self):
        return {key: each.copy() for key, each in self._arrays.items()}

    def restore(self, tensors, optimizer_targets):
        self.assign_weights(self._arrays, {key: x for key, x in tensors.items() if not is_array_key(key)})

    def labels(self):
        return {key: key for key in self._arrays}

    learned = labels

    def weights(self):
        return self._arrays

    def assign_weights(self, keys, tensors):
        if {key: self._arrays[key].shape for key in keys} != {key: x.shape for key, x in tensors.items()}:
            raise ValueError("the arrays differ from the checkpoint's")
        for key in keys:
            self._arrays[key][...] = tensors[key]

    def declaration(self):
        return Declaration(np.__version__, {key[:-2]: Part("array", keys=[key]) for key in self._arrays})


class Steps:
    """Both boundaries. NumPy's and Python's global generators are the only random streams."""

    def __init__(self, collective):
        self.close = collective.gather

    reseed_python = reseed_alike = staticmethod(randomness.reseed)

    def seeds(self, purpose, *position):
        return None

    def open(self, seeds, batch):
        return batch and batch.data

    def leave_totals_with_leader(self):
        pass


class Rows(Source):
    def __init__(self, rows, batch_size, collective):
        self._rows, self._order, self._collective = rows, EndlessOrder(len(rows), batch_size), collective
        self.identity = self._order.identity

    def read(self, key, lap, start):
        for numbers, _ in self._order.batches(key, lap, start):
            yield Batch.cut(len(numbers), self._collective, self._rows[numbers].__getitem__)

    def digest(self, data):
        return hashlib.sha256(data.tobytes()).hexdigest()


class NumPyBackend(Backend):
    collective_class, codec = Star, CODEC

    def __init__(self, membership):
        self.collective = Star(membership)

    @classmethod
    def join(cls, settings, progress, shutdown):
        shutdown.listen()
        return cls(settings.membership)

    def machine(self):
        return machine.Machine({"NumPy": np.__version__, **machine.processor()}, 1, machine.node())

    def seed(self, seed):
        np.random.seed(seed)

    def state(self, objects):
        return Arrays(objects)

    def boundary(self, state):
        return Steps(self.collective)

    def loop_boundary(self, boundary, notes):
        return boundary

    def loop_source(self, data, batch_size, notes):
        return Rows(data, batch_size, self.collective)


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Makes the session that a new process would get, without taking over the test's process."""

    def new_session(**options):
        settings = Settings.from_environment(Options(**{"checkpoint_every_steps": 2, **options}))
        progress = ProgressReporter(None)
        return Session(settings, NumPyBackend(settings.membership), progress, Shutdown(None, progress))

    monkeypatch.setenv("KEEPSTEP_CHECKPOINT_DIR", str(tmp_path))
    handler = signal.getsignal(signal.SIGTERM)
    yield new_session
    signal.signal(signal.SIGTERM, handler)
