"""PyTorch as it is usually written. Each recipe returns its state, and trains for twelve steps."""

import contextlib
import hashlib
import json
import os
import random

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F  # noqa: N812
from torch import nn
from torch.optim import lr_scheduler
from torch.utils import data

import keepstep

STEPS = 12
GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(53, 6, generator=GENERATOR)
Y = X[:, :1] * X[:, 1:2]


def network(*middle):
    return nn.Sequential(nn.Linear(6, 8), *middle, nn.Tanh(), nn.Dropout(0.1), nn.Linear(8, 1)).to(run.device)


def regression(given, model=None, optimizer=None, **options):
    model = model or network()
    optimizer = optimizer or torch.optim.Adam(model.parameters(), 0.01)
    state = {"model": model, "optimizer": optimizer}
    for _, batch in run.steps(STEPS, data=given, state=state, **options):
        run.backward(lambda shard: F.mse_loss(model(shard[0]), shard[1]), batch)
        optimizer.step()
        optimizer.zero_grad()
    return state


class Sentences(data.Dataset):
    def __len__(self):
        return 41

    def __getitem__(self, index):
        tokens = (torch.arange(3 + index % 5) * index) % 11 + 1
        tokens[random.randrange(len(tokens))] = int(np.random.randint(1, 12))
        return tokens[torch.rand(len(tokens)) < 2 - len(tokens) / 6]


def padded(sentences):
    return {"tokens": nn.utils.rnn.pad_sequence(sentences, batch_first=True), "names": ["x"] * len(sentences)}


def language_model():
    """Loading processes that draw, a collate_fn, a short last batch, tied and unused weights, clipping."""
    parts = {"embed": nn.Embedding(12, 8), "rnn": nn.LSTM(8, 8, batch_first=True), "head": nn.Linear(8, 12)}
    model = nn.ModuleDict({**parts, "unused": nn.Linear(2, 2)}).to(run.device)
    model.head.weight = model.embed.weight
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=STEPS)
    loader = data.DataLoader(Sentences(), 10, shuffle=True, collate_fn=padded, num_workers=2)

    def loss_of(shard):
        logits = model.head(model.rnn(model.embed(shard["tokens"][:, :-1]))[0])
        return F.cross_entropy(logits.flatten(0, 1), shard["tokens"][:, 1:].flatten())

    state = {"model": model, "optimizer": optimizer, "schedule": schedule}
    for _, batch in run.steps(STEPS, data=loader, state=state):
        optimizer.zero_grad()
        run.backward(loss_of, batch)
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        schedule.step()
    return state


def weighted_sampler():
    sampler = data.WeightedRandomSampler(Y.abs().ravel(), 30, generator=torch.Generator().manual_seed(1))
    return regression(data.DataLoader(data.TensorDataset(X, Y), 9, sampler=sampler, pin_memory=True))


def own_batch_sampler():
    class Buckets:
        """Its passes differ in length, and it keeps a generator from one to the next."""

        rng = None

        def __iter__(self):
            self.rng = self.rng or np.random.default_rng(0)
            return iter(np.array_split(self.rng.permutation(53), self.rng.integers(2, 6)))

    return regression(data.DataLoader(data.TensorDataset(X, Y), batch_sampler=Buckets()))


class Rows(data.IterableDataset):
    def __iter__(self):
        loader = data.get_worker_info()
        for index in range(loader.id, 53, loader.num_workers) if loader else torch.randperm(53):
            yield X[index] + 0.1 * torch.randn(6), Y[index]


def iterable():
    return regression(Rows(), batch_size=12)


def iterable_in_processes():
    return regression(data.DataLoader(Rows(), 12, num_workers=2))


def mixed_precision():
    """The scale begins too high, so that steps are skipped. Gradients add up over two steps."""
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.05, momentum=0.9)
    scaler = torch.amp.GradScaler(
        run.device.type, init_scale=2.0**19, growth_interval=2, backoff_factor=1 / 32
    )

    def loss_of(shard):
        with torch.autocast(run.device.type, torch.float16):
            return F.mse_loss(model(shard[0]).float(), shard[1])

    state = {"model": model, "optimizer": optimizer, "scaler": scaler, "scales": []}
    for step, batch in run.steps(STEPS, data=(X, Y), batch_size=12, state=state):
        run.backward(loss_of, batch, scaler=scaler)
        if step % 2:
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
            state["scales"].append(scaler.get_scale())
    assert state["scales"][0] < 2**19
    assert max(state["scales"][1:]) > min(state["scales"])
    return state


def convolutions():
    """In bfloat16 and channels last, with a fused optimizer, recomputation, and averaged weights."""
    layers = (nn.Conv2d(2, 4, 2), nn.BatchNorm2d(4), nn.Dropout(0.1), nn.Flatten(), nn.Linear(16, 1))
    model = nn.Sequential(*layers).to(run.device, memory_format=torch.channels_last)
    averaged = torch.optim.swa_utils.AveragedModel(model)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01, fused=True)
    schedule = lr_scheduler.MultiStepLR(optimizer, [3, 9])

    def loss_of(shard):
        features = torch.utils.checkpoint.checkpoint(model[2:], model[:2](shard[0]), use_reentrant=True)
        return F.mse_loss(features.float(), shard[1])

    state = {"model": model, "averaged": averaged, "optimizer": optimizer, "schedule": schedule}
    for _, batch in run.steps(STEPS, data=(X.repeat(1, 3).view(-1, 2, 3, 3), Y), batch_size=14, state=state):
        with torch.autocast(run.device.type, torch.bfloat16):
            run.backward(loss_of, batch)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        averaged.update_parameters(model)
    return state


def gradual_thaw():
    """The loop itself thaws a layer, adds it to the optimizer, and leaves evaluation mode."""
    model = network().eval()
    model[0].requires_grad_(False)
    optimizer = torch.optim.NAdam(model[-1].parameters(), 0.01)
    plateau = lr_scheduler.ReduceLROnPlateau(optimizer, patience=1)
    state = {"model": model, "optimizer": optimizer, "plateau": plateau}
    for step, batch in run.steps(STEPS, data=(X, Y), batch_size=12, state=state):
        if step == 2:
            model.train().requires_grad_(True)
            optimizer.add_param_group({"params": model[0].parameters(), "lr": 0.003})
        plateau.step(run.backward(lambda shard: F.mse_loss(model(shard[0]), shard[1]), batch))
        optimizer.step()
        optimizer.zero_grad()
    return state


def buffers():
    class Centered(nn.Module):
        """A large buffer that training changes, a small one that it replaces, and a mask."""

        def __init__(self):
            super().__init__()
            self.register_buffer("centers", torch.zeros(3000, 8))
            self.register_buffer("scale", torch.ones(()))
            self.register_buffer("mask", torch.tensor([0, -torch.inf] * 4))

        def forward(self, x):
            self.centers.lerp_(x.detach().mean(0).expand(3000, 8), 0.1)
            self.scale = 0.9 * self.scale + 0.1 * x.detach().std()
            return ((x - self.centers[0]) / self.scale + self.mask).softmax(-1)

    spectral = nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8))
    return regression((X, Y), network(Centered(), spectral), batch_size=13)


def sparse_embedding():
    model = nn.Sequential(nn.Embedding(53, 1, sparse=True)).to(run.device)
    return regression(
        (torch.arange(53) % 9, Y), model, torch.optim.SparseAdam(model.parameters()), batch_size=7
    )


def adversarial():
    """Two optimizers, and noise from a generator of the script's own."""
    maker, critic = nn.Linear(2, 6).to(run.device), network()
    makers, critics = (torch.optim.Adam(each.parameters(), 0.01) for each in (maker, critic))
    noise = torch.Generator(run.device)

    def fakes(real):
        return maker(torch.randn(len(real), 2, generator=noise, device=run.device))

    state = {"maker": maker, "critic": critic, "makers": makers, "critics": critics, "noise": noise}
    for _, batch in run.steps(STEPS, data=X, batch_size=12, state=state):
        critics.zero_grad()
        run.backward(lambda real: (critic(fakes(real).detach()) - critic(real)).mean(), batch)
        critics.step()
        makers.zero_grad()
        run.backward(lambda real: -critic(fakes(real)).mean(), batch)
        makers.step()
    return state


def compiled():
    return regression((X, Y), torch.compile(network(nn.BatchNorm1d(8))), batch_size=12)


def of_hugging_face():
    import transformers

    shape = transformers.GPT2Config(vocab_size=12, n_positions=8, n_embd=8, n_layer=1, n_head=2)
    model = transformers.GPT2LMHeadModel(shape).to(run.device)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 3, STEPS)
    tokens = transformers.BatchEncoding({"input_ids": (X.abs() * 3).long().tolist()})
    state = {"model": model, "optimizer": optimizer, "schedule": schedule}
    for _, batch in run.steps(STEPS, data=tokens, batch_size=10, state=state):
        run.backward(lambda shard: model(**shard, labels=shard["input_ids"]).loss, batch)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    run.export(model)
    if run.is_leader:
        exported = transformers.AutoModelForCausalLM.from_pretrained(f"{FOLDER}/model")
        assert torch.equal(exported.lm_head.weight, model.lm_head.weight.cpu())
        keepstep.load(f"{FOLDER}/model", into=model)
    return state


def data_parallel():
    """As in PyTorch's tutorial. Small buckets make DDP fill them otherwise after a process's first step."""
    dist.init_process_group("nccl" if "NCCL_HOSTID" in os.environ else "gloo")
    model = nn.parallel.DistributedDataParallel(network(nn.BatchNorm1d(8)), bucket_cap_mb=1e-4)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    rows = data.TensorDataset(X, Y)
    loader = data.DataLoader(rows, 4, sampler=data.DistributedSampler(rows), drop_last=True)
    state = {"model": model, "optimizer": optimizer}
    for _, (x, y) in run.steps(STEPS, data=loader, state=state):
        assert len(x) == 4
        F.mse_loss(model(x), y).backward()
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()
    return state


def unsummed():
    """It has forgotten DistributedDataParallel."""
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    state = {"model": model, "optimizer": optimizer}
    for _, (x, y) in run.steps(STEPS, data=(X, Y), batch_size=12, state=state):
        F.mse_loss(model(x), y).backward()
        optimizer.step()
    return state


def _in_ddp(prepare):
    """`prepare` gets the wrapper, and returns the context for the rest."""
    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(network())
    with prepare(model) or contextlib.nullcontext():
        for _, (x, y) in run.steps(1, data=(X, Y), batch_size=12, state={"model": model}):
            F.mse_loss(model(x), y).backward()
    dist.destroy_process_group()
    return {}


def never_synchronized():
    return _in_ddp(lambda model: model.no_sync())


def with_a_hook():
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

    return _in_ddp(lambda model: model.register_comm_hook(None, allreduce_hook))


def fully_sharded():
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("gloo")
    return regression((X, Y), fully_shard(network()), batch_size=12)


def failing_on_the_last():
    model = network()
    model.register_forward_hook(lambda *_: None if run.rank < run.world_size - 1 else 1 / 0)
    return regression((X, Y), model, batch_size=12)


def summary(value):
    if hasattr(value, "state_dict"):
        return summary(value.state_dict())
    if isinstance(value, dict):
        return {str(key): summary(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(summary, value))
    if torch.is_tensor(value):
        return hashlib.sha256(value.to_dense().double().cpu().numpy().tobytes()).hexdigest()[:12]
    return value if isinstance(value, (int, float, str)) else None


if __name__ == "__main__":
    FOLDER = os.environ["KEEPSTEP_CHECKPOINT_DIR"]
    if os.environ.get("KEEPSTEP_TEST_NCCL"):  # so that NCCL takes workers on one GPU for several hosts
        os.environ["NCCL_HOSTID"] = str(os.getpid())
    run = keepstep.init(
        framework="torch", shards=int(os.environ["KEEPSTEP_PARAM_SHARDS"]) or None, deterministic=True
    )
    result = summary(globals()[os.environ["KEEPSTEP_PARAM_RECIPE"]]())
    if run.is_leader:
        print("RESULT", json.dumps(result))
