"""Real models in PyTorch, on random data. `MODEL` names one."""

import os
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel, ResNetConfig, ResNetForImageClassification

from bench.recovery.scripts import shapes

NAME, COMPILES = os.environ["MODEL"], bool(os.environ["COMPILES"])
torch.set_num_threads(1)


def build() -> tuple[Any, Any]:
    model: Any
    if NAME == shapes.RESNET:
        model = ResNetForImageClassification(ResNetConfig(num_labels=shapes.CLASSES))
    else:
        sizes: Any = {"n_layer": shapes.BLOCKS, "n_embd": shapes.WIDTH, "n_head": shapes.HEADS}
        model = GPT2LMHeadModel(GPT2Config(vocab_size=shapes.VOCABULARY, use_cache=False, **sizes))
    if COMPILES:
        model.compile(backend="aot_eager")  # the image has no C++ compiler for Inductor
    return model, torch.optim.Adam(model.parameters(), 1e-4)


def data() -> tuple[Any, ...]:
    return tuple(map(torch.from_numpy, shapes.data(NAME)))


def loss_of(model: Any, batch: Any) -> Any:
    x, y = batch
    logits = model(x.permute(0, 3, 1, 2) if NAME == shapes.RESNET else x).logits
    return torch.nn.functional.cross_entropy(logits.flatten(0, -2), y.flatten())
