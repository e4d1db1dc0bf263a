"""What a PyTorch layer holds beside its `state_dict`: it is restored, made again, or a reason for doubt."""

import dataclasses
import functools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from keepstep._backends.torch.modules import Module

FRAMEWORK = "torch"
X = torch.linspace(-1, 1, 42).sin().view(14, 3)


@dataclasses.dataclass(slots=True)
class Dropping:
    rate: float | None = 0.25


@dataclasses.dataclass
class Options:
    gain: float = 1.0
    dropping: Dropping = dataclasses.field(default_factory=Dropping)


class Given(nn.Linear):
    """It only reads what it holds."""

    def __init__(self):
        super().__init__(3, 3)
        self.mask, self.scales, self.gains = torch.ones(3), [1.0, 1.0], {"first": np.ones(1)}
        self.offset, self.options, self.notes = None, Options(), []
        self.phases = torch.ones(3, dtype=torch.cfloat).conj()
        self.register_buffer("table", torch.ones(3), persistent=False)

    def forward(self, x):
        x = super().forward(x) * self.mask.to(x.device) * self.table * self.scale * len(self.phases)
        return x if self.offset is None else x + self.offset.to(x.device)

    @property
    def scale(self):
        return self.scales[0] * self.gains["first"].item() * self.options.gain


class Recurrent(nn.LSTM):
    def __init__(self):
        super().__init__(3, 3)
        self.hidden = None

    def forward(self, x):
        before = self.hidden and tuple(each.detach() for each in self.hidden)
        x, self.hidden = super().forward(x, before)
        return x


class Resetting(nn.GRUCell):
    def __init__(self):
        super().__init__(3, 3)
        self.rows = 0

    def forward(self, x):
        if len(x) != self.rows:
            self.hidden, self.rows = torch.zeros_like(x), len(x)
        self.hidden = super().forward(x, self.hidden.detach())
        return self.hidden


class Masking(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = nn.Linear(3, 3)
        self.inner.mask = torch.ones(3)

    def forward(self, x, **given):
        return self.inner(x) * given.get("mask", self.inner.mask).to(x.device)


class Centred(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.mean = torch.zeros(3)

    def forward(self, x):
        self.mean.lerp_(super().forward(x).detach().mean(0).cpu(), 0.1)
        return super().forward(x) - self.mean.to(x.device)


class Attentive(nn.Linear):
    """It keeps by-products, three kinds of cache, and another name for its weights."""

    def __init__(self):
        super().__init__(3, 3)
        self.positions, self.by_length, self.parts = None, {}, [self.weight.detach(), self.bias]
        self.seen = []

    @functools.cached_property
    def ones(self):
        return torch.ones(3)

    def forward(self, x):
        if self.positions is None:
            self.positions = torch.arange(3)
        mask = self.by_length.setdefault(len(x), torch.ones(3))
        self.attention = super().forward(x).softmax(-1)
        self.output = Options(gain=self.attention)
        self.seen.append(self.attention.detach())
        return self.attention * (self.positions * mask * self.ones).to(x.device) * len(self.parts)


def pruned():
    return prune.l1_unstructured(Given(), "weight", 0.5)


def doubt_after_training(run, model, change=lambda model: None, **state):
    optimizer = torch.optim.SGD(model.to(run.device).parameters(), 0.1)
    state |= {"model": model, "optimizer": optimizer}
    for step, batch in run.steps(6, data=X, batch_size=14, state=state):
        run.backward(lambda shard: model(shard).square().mean(), batch)
        optimizer.step()
        optimizer.zero_grad()
        if step == 4:
            change(model)
    return run._session.stages.record.inexact or ""


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("mask", lambda model: setattr(model, "mask", torch.zeros(3))),
        ("mask", lambda model: model.mask.data[1].zero_()),
        ("table", lambda model: model.table.mul_(2)),
        ("offset", lambda model: setattr(model, "offset", torch.ones(3))),
        ("scales", lambda model: model.scales.insert(0, 0.5)),
        ("scales", lambda model: model.scales.append(0.5)),
        ("gains", lambda model: model.gains["first"].fill(2)),
    ],
)
def test_a_change_to_what_forward_reads_is_noticed(restart, name, change):
    doubt = doubt_after_training(restart(deterministic=True), Given(), change)
    assert doubt.startswith(f"The loop has changed model/{name}, which no checkpoint has.")


def test_also_if_one_of_pytorchs_layers_holds_it(restart):
    doubt = doubt_after_training(restart(deterministic=True), Masking(), lambda x: x.inner.mask[0].zero_())
    assert doubt.startswith("The loop has changed model/inner.mask,")


@pytest.mark.parametrize(
    ("kind", "name"), [(Recurrent, "model/hidden"), (Resetting, "model/hidden"), (Centred, "model/mean")]
)
def test_so_is_what_forward_hands_to_its_next_call(restart, kind, name):
    assert name in doubt_after_training(restart(deterministic=True), kind())


@pytest.mark.parametrize("kind", [Given, Attentive, pruned])
def test_constants_caches_and_by_products_are_no_reason_for_doubt(restart, kind):
    assert doubt_after_training(restart(deterministic=True), kind()) == ""


def test_nor_is_what_forward_does_not_read_or_the_state_names(restart):
    def change(model):
        model.notes.append(model.mask.mul_(2))
        model.scales[0] = 0.5

    run, model = restart(deterministic=True), Given()
    assert doubt_after_training(run, model, change, mask=model.mask, scales=model.scales) == ""


def test_a_configurations_numbers_are_restored(restart):
    def change(model):
        model.options.gain, model.options.dropping.rate = 0.5, None

    doubt_after_training(restart(deterministic=True), Given(), change)
    run, model = restart(deterministic=True), Given()
    assert (doubt_after_training(run, model), model.options) == ("", Options(0.5, Dropping(None)))


def test_a_process_that_is_ahead_of_its_checkpoint_gets_the_first_values_back():
    model = Given()
    model.options.gain = None
    module = Module("model", model, pytest.fail)
    stored = module.state_dict()
    model.options.gain = 0.5
    module.load_state_dict(stored)
    assert model.options.gain is None


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("options", lambda model: setattr(model, "options", Options(0.5))),
        ("options.dropping", lambda model: setattr(model.options, "dropping", Dropping(0.5))),
        ("options.gain", lambda model: setattr(model.options, "gain", torch.tensor(0.5))),
    ],
)
def test_any_other_change_to_those_is_noticed(restart, name, change):
    doubt = doubt_after_training(restart(deterministic=True), Given(), change)
    assert doubt.startswith(f"The loop has changed model/{name} in a way")
