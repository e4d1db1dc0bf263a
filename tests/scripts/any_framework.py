"""One small training, with dropout and batch normalization, in whichever framework it is told.

It trains for so many epochs of five steps, or until the test has seen enough. A worker kills itself at the
place that the test has named in the file `die`, in its pod's folder.
"""

import hashlib
import importlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
from cues import die_in_the_next_sum, wait_in

import keepstep

given = {
    "epochs": "100000",
    "enough": "/none",
    "shards": "" if "KEEPSTEP_DEFAULT_SHARDS" in os.environ else "4",
    "stages": "1",
    "width": "8",
    "rate": "0.03",
    "objective": "",
    "poison": "-1",
    **{name[15:].lower(): x for name, x in os.environ.items() if name.startswith("KEEPSTEP_PARAM_")},
}
if os.environ.get("KEEPSTEP_TEST_NCCL"):  # so that NCCL takes workers on one GPU for several hosts
    os.environ["NCCL_HOSTID"] = str(os.getpid())
run = keepstep.init(
    seed=1,
    framework=given["framework"],
    shards=int(given["shards"] or 0) or None,
    objective=given["objective"] or None,
    deterministic=True,
)
rng = np.random.default_rng(0)
x = rng.normal(size=(70, 5)).astype("float32")
y = x[:, :1] + x[:, 1:2] * x[:, 2:3]


def is_to_die_in(place):
    cue = Path(os.environ.get("KEEPSTEP_POD_DIR", "/none"), "die")
    return cue.exists() and cue.read_text() == place


def may_die(place):
    if is_to_die_in(place):
        os.kill(os.getpid(), signal.SIGKILL)


def has_enough(step):
    """The file names a step that is yet to come, so that all workers find the same."""
    time.sleep(0.2 * (given["enough"] != "/none"))  # the test's other processes need the cores
    return os.path.exists(given["enough"]) and step >= int(Path(given["enough"]).read_text())


def digest(arrays):
    return hashlib.sha256(b"".join(np.asarray(each).tobytes() for each in arrays)).hexdigest()


def score():
    return {"held_out": float(np.square(trainer.predict(x) - y).mean())}


module = importlib.import_module(f"frameworks.with_{given['framework']}")
trainer = module.Trainer(run, int(given["width"]), float(given["rate"]))
state, first = trainer.state, None
state["history"] = history = {"loss": []}
for stage in range(int(given["stages"])):
    wait_in(f"the code before stage {stage}")
    if stage:
        trainer.scale_weights(0.5)
    for step, batch in run.steps(
        5 * int(given["epochs"]), data=(x, y), batch_size=17, state=state, score=score
    ):
        first = first or {"step": step, "weights": digest(trainer.weights())}
        loss, error = trainer.step(batch, lambda: may_die("loss_of"))
        if step % 5 == 1:
            may_die("a step without logs")
        may_die("the loop")
        may_die(f"step {step}")
        if is_to_die_in("the middle of a vote"):
            die_in_the_next_sum()
        if step == 0 and "KEEPSTEP_STANDBY" in os.environ:
            Path(os.environ["KEEPSTEP_POD_DIR"], "warmed").write_text(str(run.world_size))
            if given.get("leaves"):
                break
        if step == int(given["poison"]):
            trainer.scale_weights(np.nan)
        if step % 5 == 4:
            history["loss"].append(loss.item() if hasattr(loss, "item") else float(loss))
            run.log({"loss": loss, "error": error, **score()})
            if given.get("asks") and run.is_leader:
                run.log({"of the leader": step})
            if has_enough(step):
                break
run.export(trainer.model)
wait_in("the code after the export")
if given.get("raises"):
    raise ValueError("a mistake in the last lines")

result = {"weights": digest(trainer.weights()), "state": digest(trainer.moments()), "history": history}
print("RESULT", json.dumps(result))
print("FIRST", json.dumps(first))
print("IMPORTED", *(each for each in ("jax", "tensorflow", "torch") if each in sys.modules))
if "KEEPSTEP_POD_DIR" in os.environ:
    Path(os.environ["KEEPSTEP_POD_DIR"], "result").write_text(json.dumps(result))
