"""Fine-tunes a small pretrained language model from the Hugging Face Hub, by default on Python's manual.

It ends with the same bits on one to four workers, whichever of them come and go meanwhile.
"""

import hashlib
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, get_linear_schedule_with_warmup

import keepstep

run = keepstep.init(framework="torch", seed=0, shards=4, deterministic=True, objective="perplexity")
name = run.parameters.get("model", "distilbert/distilgpt2")
steps, length = int(run.parameters.get("steps", 300)), int(run.parameters.get("length", 128))
file = run.parameters.get("text")
text = Path(file).read_text(encoding="utf-8") if file else "\n".join(topics.values())

tokens = AutoTokenizer.from_pretrained(name)(text, return_tensors="pt", verbose=False).input_ids[0]
rows = tokens[: len(tokens) // length * length].view(-1, length)
held_out, loader = (
    rows[:8].to(run.device),
    torch.utils.data.DataLoader(rows[8:], 8, shuffle=True, drop_last=True),
)

model = AutoModelForCausalLM.from_pretrained(name).to(run.device).train()
optimizer = torch.optim.AdamW(model.parameters(), 5e-5)
schedule = get_linear_schedule_with_warmup(optimizer, steps // 10, steps)


def loss_of(shard: Any) -> Any:
    with torch.autocast(run.device.type, torch.bfloat16, enabled=run.device.type == "cuda"):
        return model(shard, labels=shard).loss


def score() -> dict[str, Any]:
    model.eval()
    with torch.no_grad():
        perplexity = loss_of(held_out).exp()
    model.train()
    return {"perplexity": perplexity}


state = {"model": model, "optimizer": optimizer, "schedule": schedule}
for step, batch in run.steps(steps, data=loader, state=state, score=score):
    loss = run.backward(loss_of, batch)
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
    optimizer.zero_grad()
    run.log({"loss": loss})
    if step % 50 == 0 or step == steps - 1:
        run.log(scores := score())
        print(f"Step {step + 1}: perplexity {scores['perplexity']:.2f}")

run.export(model)
digest = hashlib.sha256(b"".join(each.numpy(force=True).tobytes() for each in model.parameters()))
print(f"Final weights: {digest.hexdigest()}")
