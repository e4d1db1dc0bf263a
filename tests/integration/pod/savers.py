"""Saves steps 1 and 2 with a real library, into the folder that is given."""

import sys
from pathlib import Path

saver, folder = sys.argv[1], Path(sys.argv[2])
folder.mkdir(exist_ok=True)

if saver == "trainer":
    import torch
    import transformers

    config = transformers.GPT2Config(vocab_size=8, n_positions=4, n_embd=4, n_layer=1, n_head=1)
    data = [{"input_ids": torch.arange(4), "labels": torch.arange(4)}] * 16
    arguments = transformers.TrainingArguments(str(folder), max_steps=2, save_steps=1, use_cpu=True)
    transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=data).train()
elif saver == "orbax":
    import jax.numpy as jnp
    import orbax.checkpoint as ocp

    with ocp.CheckpointManager(folder, metadata={"run": 1}) as manager:
        for step in (1, 2):
            manager.save(step, args=ocp.args.StandardSave({"w": jnp.full(64, step)}))
    options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["loss"], best_mode="min")
    with ocp.CheckpointManager(folder / "scored", options=options) as manager:
        for step in (1, 2):
            manager.save(step, args=ocp.args.StandardSave({"w": jnp.ones(1)}), metrics={"loss": step})
