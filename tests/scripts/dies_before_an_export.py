"""The leader dies as the others export a model of Hugging Face's, in a process group of the script's own."""

import os
import signal

import torch
import transformers

import keepstep

run = keepstep.init(seed=1, framework="torch", shards=2)
torch.distributed.init_process_group("gloo")
is_first = torch.distributed.get_rank() == 0
config = transformers.GPT2Config(vocab_size=8, n_positions=4, n_embd=4, n_layer=1, n_head=1)
model = transformers.GPT2LMHeadModel(config).to(run.device)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
tokens = torch.arange(64).view(16, 4) % 8
for step, batch in run.steps(10, data=tokens, batch_size=4, state={"model": model, "optimizer": optimizer}):
    run.backward(lambda shard: model(shard, labels=shard).loss, batch)
    optimizer.step()
    optimizer.zero_grad()
    if step == 7 and is_first:
        os.kill(os.getpid(), signal.SIGKILL)
    if step in (3, 7):
        model.config.exported_at = f"step {step}"
        run.export(model)
