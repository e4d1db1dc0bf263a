"""A small GPT-2 under Hugging Face's Trainer. All that it knows of Keepstep is the folder."""

import hashlib
import os
import time
from typing import Any

import torch
import transformers
from transformers.trainer_utils import get_last_checkpoint

FOLDER = os.environ.get("KEEPSTEP_CHECKPOINT_DIR", "checkpoints")
STEPS = int(os.environ.get("KEEPSTEP_PARAM_STEPS", 300))
# Slows it down, for those who want the time to evict a pod.
PAUSE_SECONDS = float(os.environ.get("KEEPSTEP_PARAM_PAUSE", 0))


def collate(starts: list[int]) -> dict[str, Any]:
    """It learns to count."""
    time.sleep(PAUSE_SECONDS)
    tokens = (torch.tensor(starts)[:, None] + torch.arange(16)) % 100
    return {"input_ids": tokens, "labels": tokens}


transformers.set_seed(0)
sizes = {"vocab_size": 100, "n_positions": 16, "n_embd": 32, "n_layer": 2, "n_head": 2}
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
arguments = transformers.TrainingArguments(
    output_dir=FOLDER,
    max_steps=STEPS,
    save_steps=50,
    save_total_limit=2,
    logging_steps=50,
    learning_rate=3e-3,
    lr_scheduler_type="constant",  # so that a run can be continued with more steps
    disable_tqdm=True,
    remove_unused_columns=False,
    use_cpu=not torch.cuda.is_available(),
)
trainer = transformers.Trainer(model, arguments, collate, train_dataset=list(range(10_000)))

os.makedirs(FOLDER, exist_ok=True)
# resume_from_checkpoint=True would raise in the first attempt, which has none.
if last := get_last_checkpoint(FOLDER):
    print(f"Resuming at step {last.rpartition('-')[2]}.")
trainer.train(resume_from_checkpoint=last)
trainer.save_model()

digest = hashlib.sha256(b"".join(each.detach().cpu().numpy().tobytes() for each in model.parameters()))
print(f"Final state: {digest.hexdigest()}")
