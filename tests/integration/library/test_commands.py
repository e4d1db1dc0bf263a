"""`keepstep run` and `keepstep drill`, as a user types them."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from keepstep.protocol.folder import saved_checkpoints
from keepstep.protocol.names import EXIT_STOPPED
from tests.fork_server import forking
from tests.repeats import repeats
from tests.workers import SCRIPTS, run_workers

KEEPSTEP = Path(sys.executable).with_name("keepstep")
LOOP = """
import os, sys, time, keepstep, tensorflow as tf
run = keepstep.init(objective="misspelt")
with run.strategy.scope():
    total = tf.Variable(0.0, name="total")
forgotten = 0
for step, _ in run.steps(int(sys.argv[2]), state={{"total": total}}):
    forgotten += 1
    total.assign_add({})
"""
SHARDED = """
import hashlib, sys, keepstep, keras, numpy as np
run = keepstep.init(shards=4)
x = np.random.default_rng(0).normal(size=(30, 3))
layers = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dropout(0.3)]
model = keras.Sequential([keras.Input((3,)), *layers, keras.layers.Dense(1)])
model.compile(keras.optimizers.Adam(0.01), "mse")
history = run.fit(model, x, x[:, 0], batch_size=10, epochs=int(sys.argv[1]), verbose=0, export=False)
print("RESULT", history.history, hashlib.sha256(b"".join(map(bytes, model.get_weights()))).hexdigest())
"""
BY_SIZE = """
import keepstep, tensorflow as tf
run = keepstep.init(shards=2)
total = tf.Variable(0.0, name="total")
for _ in run.steps(12, state={"total": total}):
    total.assign_add(run.world_size)
"""


def keepstep(folder, *arguments, script):
    (folder / "train.py").write_text(script)
    return subprocess.run([KEEPSTEP, *arguments], cwd=folder, capture_output=True, text=True)


def test_ctrl_c_saves_and_the_same_command_resumes(tmp_path):
    (tmp_path / "train.py").write_text(forking(LOOP.format("print('at', step) or 1")))
    command = [KEEPSTEP, "run", "--workers", "2", "train.py", "--workers"]
    with subprocess.Popen([*command, "1000000"], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as first:
        next(line for line in first.stdout if line == "[worker-1] at 5\n")
        first.send_signal(signal.SIGINT)
        first.stdout.read()
    assert first.returncode == EXIT_STOPPED
    step = int(saved_checkpoints(tmp_path / ".keepstep/train")[-1].name)
    second = subprocess.run(
        [*command, str(step + 2)], cwd=tmp_path, capture_output=True, text=True, check=True
    )
    assert re.findall(r"\[worker-0\] at (\d+)", second.stdout) == [str(step), str(step + 1)]
    assert "No checkpoint is the best: 'misspelt' has not been logged." in second.stdout


@pytest.mark.slow
def test_a_run_with_shards_resumes_on_another_number_of_workers(tmp_path):
    def train(name, workers, epochs):
        (folder := tmp_path / name).mkdir(exist_ok=True)
        done = keepstep(folder, "run", f"--workers={workers}", "train.py", str(epochs), script=SHARDED)
        return done.returncode, done.stdout

    _, calm = train("calm", 1, 4)
    assert train("resized", 3, 2)[0] == 0
    code, refused = train("resized", 5, 4)
    assert (code != 0, "4 shards, so at most 4 workers" in refused) == (True, True), refused
    code, resumed = train("resized", 2, 4)
    assert (code, "Resuming at step 6" in resumed) == (0, True), resumed
    assert re.findall("RESULT.*", resumed) == re.findall("RESULT.*", calm) * 2 != []


@pytest.mark.slow
def test_a_drill_resizes_a_run_with_shards(tmp_path):
    done = keepstep(tmp_path, "drill", "train.py", "4", script=SHARDED)
    assert done.stdout == "Identical: all 12 steps match after a SIGTERM and a SIGKILL, on 2 and 1 workers.\n"
    assert "Resuming on 1 worker, with a SIGKILL" in done.stderr
    assert "Resuming on 2 workers to the end" in done.stderr


@pytest.mark.slow
def test_a_drill_finds_what_depends_on_the_number_of_workers(tmp_path):
    done = keepstep(tmp_path, "drill", "--workers=1", "train.py", script=BY_SIZE)
    assert (done.returncode, "in total/0" in done.stdout) == (1, True), done.stdout + done.stderr
    assert "run.world_size" in done.stdout


def test_one_process_that_fails_ends_the_rest_and_is_named(tmp_path):
    script = "import os, sys, time\nsys.exit(3) if os.environ['KEEPSTEP_RANK'] == '1' else time.sleep(600)"
    done = keepstep(tmp_path, "run", "--workers", "3", "train.py", script=script)
    assert (done.returncode, done.stderr) == (3, "worker-1 exited with code 3.\n")


def test_each_worker_gets_its_own_gpus(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    script = "import os; print(os.environ['CUDA_VISIBLE_DEVICES'])"
    done = keepstep(tmp_path, "run", "--workers=2", "--gpus=2", "train.py", script=script)
    assert sorted(done.stdout.splitlines()) == ["[worker-0] 4,5", "[worker-1] 6,7"]
    done = keepstep(tmp_path, "run", "--workers=3", "--gpus=2", "train.py", script=script)
    assert "need 6 GPUs" in done.stderr


@pytest.mark.parametrize(
    ("increment", "code", "words"),
    [
        pytest.param("tf.random.normal([])", 0, "Identical: all 12 steps", marks=pytest.mark.slow),
        ("forgotten", 1, r"first at step 6, in total/0 \(total:0\).\nThat was after the SIGTERM"),
        pytest.param("os.getpid()", 1, "first at step 1, .*\nThat was before any", marks=pytest.mark.slow),
    ],
)
def test_a_drill_finds_the_first_step_and_variable_that_differ(tmp_path, increment, code, words):
    script = forking(LOOP.format(increment))
    done = keepstep(tmp_path, "drill", "--workers=1", "train.py", "--steps", "12", script=script)
    assert (done.returncode, bool(re.search(words, done.stdout))) == (code, True), done.stdout + done.stderr
    assert [each.name for each in tmp_path.iterdir()] == ["train.py"]


@pytest.mark.parametrize(
    ("script", "words"),
    [("1 / 0", "ZeroDivisionError.*\n(.*\n)*The drill cannot go on"), ("", "the script made 0")],
)
def test_a_drill_never_passes_a_script_that_did_not_train(tmp_path, script, words):
    done = keepstep(tmp_path, "drill", "train.py", script=script)
    assert (done.returncode, done.stdout, bool(re.search(words, done.stderr))) == (1, "", True)


@pytest.mark.slow
def test_tf_keras_matches_one_process_and_passes_a_drill(tmp_path):
    plain = run_workers("legacy.py", tmp_path / "plain", 1, plain="yes").result
    ours = run_workers("legacy.py", tmp_path / "ours", 2).result
    assert ours == {name: pytest.approx(values, abs=1e-6) for name, values in plain.items()}
    assert sorted(each.name for each in (tmp_path / "ours/model").glob("[!.]*")) == [
        "model.keras",
        "saved_model",
    ]
    done = subprocess.run([KEEPSTEP, "drill", SCRIPTS / "legacy.py"], capture_output=True, text=True)
    assert done.stdout.startswith("Identical"), done.stdout + done.stderr


@pytest.mark.parametrize(("framework", "given"), [("PyTorch", ""), *repeats(("JAX", ""), ("PyTorch", "own"))])
def test_a_plain_script_finds_its_folder(tmp_path, monkeypatch, framework, given):
    monkeypatch.setenv("KEEPSTEP_CHECKPOINT_DIR", given)
    script = "import os; at = os.environ['KEEPSTEP_CHECKPOINT_DIR']; open(f'{at}/saved', 'w').write(at)"
    ended = keepstep(tmp_path, "run", "--framework", framework, "train.py", script=script)
    assert ended.returncode == 0, ended.stdout
    named = (tmp_path / (given or ".keepstep/train") / "saved").read_text()
    assert Path(named).is_absolute() == (framework == "JAX")


def test_a_plain_tensorflow_script_keeps_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.delenv("KEEPSTEP_CHECKPOINT_DIR", raising=False)
    script = "import os; open(os.environ.get('KEEPSTEP_CHECKPOINT_DIR', '.') + '/saved', 'w')"
    assert keepstep(tmp_path, "run", "train.py", script=script).returncode == 0
    assert (tmp_path / "saved").exists()
