"""From flags and a project's defaults to a job or a sweep."""

import pytest

from keepstep_client.errors import KeepstepError
from keepstep_client.submit.submission import SweepSubmission

DEFAULTS = """
image = "tf"
module = "net.train"
arguments = ["--data", "/inputs/data"]
workers = 4
min_workers = 2
objective = "accuracy"
maximize = true
toleration = ["spot"]
over = {rate = [0.1, 0.2]}
node-selector = {"example.com/spot" = true, zone = "a"}
"""


def pod_of(job):
    return job["spec"]["roles"]["worker"]["template"]["spec"]


def test_a_projects_defaults_are_added_to_and_overridden(folder, manifests):
    root = folder({"keepstep.toml": DEFAULTS, "src/net/train.py": "", "other.py": ""})
    usual = manifests(root, image=None)[1]
    assert usual["metadata"]["name"] == "my-project"
    assert usual["spec"]["roles"]["worker"].items() >= {"replicas": 4, "minReplicas": 2}.items()
    assert usual["spec"]["objective"] == {"metric": "accuracy", "goal": "Maximize"}
    changes = {"workers": 1, "min_workers": 1, "node_selector": {"zone": "b"}, "tolerations": ["gpu"]}
    job = manifests(root, "--fast", script="other.py", objective="loss", **changes)[1]
    assert (job["spec"]["roles"]["worker"]["replicas"], job["spec"]["objective"]["goal"]) == (1, "Minimize")
    assert pod_of(job)["containers"][0]["command"] == [
        "python3",
        "other.py",
        "--data",
        "/inputs/data",
        "--fast",
    ]
    assert pod_of(job)["nodeSelector"] == {"example.com/spot": "true", "zone": "b"}
    assert [each["key"] for each in pod_of(job)["tolerations"]] == ["spot", "gpu"]
    alone = manifests(root, "--fast", only_arguments=True)[1]
    assert pod_of(alone)["containers"][0]["command"] == ["python3", "-m", "net.train", "--fast"]


def test_placement_needs_no_yaml(folder, manifests):
    options = {
        "tolerations": ["example.com/spot=true:NoSchedule", "gpu:NoExecute"],
        "volumes": ["data:/data:ro", "data:/scratch", "secret/ssh:/ssh"],
        "secrets": ["wandb", "HF_TOKEN=hub/token"],
        "pull_secret": "a,b",
        "priority_class": "low",
        "service_account": "trainer",
        "disk": "1Ti",
    }
    pod = pod_of(manifests(folder({"a.py": ""}), **options)[1])
    assert pod["tolerations"] == [
        {"key": "example.com/spot", "operator": "Equal", "value": "true", "effect": "NoSchedule"},
        {"key": "gpu", "operator": "Exists", "effect": "NoExecute"},
    ]
    assert pod["volumes"] == [
        {"name": "volume-0", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "volume-1", "secret": {"secretName": "ssh"}},
        {"name": "keepstep-pod", "emptyDir": {"sizeLimit": "1Ti"}},
    ]
    (trainer,) = pod["containers"]
    assert [tuple(each.values()) for each in trainer["volumeMounts"]] == [
        *(("volume-0", "/data", True), ("volume-0", "/scratch"), ("volume-1", "/ssh"))
    ]
    assert trainer["envFrom"] == [{"secretRef": {"name": "wandb"}}]
    assert trainer["env"] == [
        {"name": "HF_TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}}
    ]
    assert (pod["priorityClassName"], pod["serviceAccountName"]) == ("low", "trainer")
    assert pod["imagePullSecrets"] == [{"name": "a"}, {"name": "b"}]


def test_arguments_and_variables_stay_text_but_for_the_jobs_parameters(folder, manifests):
    arguments = ("$(HOME)", "a b; c", "--lr=$(KEEPSTEP_PARAM_LR)", "$(KEEPSTEP_PARAM_OTHER)")
    with pytest.warns(match="no parameter other"):
        job = manifests(folder({"-a.py": ""}), *arguments, env={"A": "$$"}, parameters={"lr": 1})[1]
    (trainer,) = pod_of(job)["containers"]
    assert trainer["command"] == [
        *("python3", "./-a.py", "$$(HOME)", "a b; c", "--lr=$(KEEPSTEP_PARAM_LR)", "$$(KEEPSTEP_PARAM_OTHER)")
    ]
    assert trainer["env"] == [{"name": "A", "value": "$$$$"}]


def test_a_sweep_hands_its_values_to_flags(folder, manifests):
    over = {
        "--learning-rate": "log:1e-5:0.1",
        "-b": "integer:8:64:8",
        "optimizer": "adam, sgd",
        "seed": range(2),
    }
    sweep = manifests(folder({"a.py": ""}), kind=SweepSubmission, over=over, objective="loss", trials=9)[1][
        "spec"
    ]
    assert (sweep["method"], sweep["maxTrials"], sweep["objective"]["metric"]) == ("Random", 9, "loss")
    assert sweep["space"] == {
        "learning_rate": {"log": {"min": 1e-5, "max": 0.1}},
        "b": {"integer": {"min": 8, "max": 64, "step": 8}},
        "optimizer": {"values": ["adam", "sgd"]},
        "seed": {"values": ["0", "1"]},
    }
    flags = pod_of(sweep["template"])["containers"][0]["command"][2:]
    assert flags == ["--learning-rate=$(KEEPSTEP_PARAM_LEARNING_RATE)", "-b$(KEEPSTEP_PARAM_B)"]


def searching(values):
    return {"kind": SweepSubmission, "objective": "loss", "over": {"x": values}}


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        ({"b.py": ""}, {}, "which file .* a.py, b.py"),
        ({}, {"script": "../b.py"}, "has no file ../b.py"),
        ({"net/train.py": ""}, {"module": "net.trian"}, "neither net/trian.py"),
        ({}, {"module": "a", "script": "a.py"}, "not both"),
        ({}, {"image": None}, "Name an image"),
        ({}, {"name": "My_Job"}, "my-job can"),
        ({}, {"memory": "512m"}, "memory must be a quantity"),
        ({}, {"parameters": {"LR": "1"}}, "lower-case"),
        ({}, {"maximize": True}, "needs an objective"),
        ({}, {"min_workers": 2}, "from 1 to workers, which is 1, not 2"),
        ({}, {"workers": 2, "min_workers": 0}, "from 1 to workers"),
        ({}, {"framework": "mxnet"}, "TensorFlow, PyTorch or JAX, not 'mxnet'"),
        ({}, {"inputs": {"data": "./data"}}, "Copy it into a bucket"),
        ({}, {"tolerations": ["spot:Never"]}, "with the effect NoSchedule"),
        ({}, {"volumes": ["data"]}, "CLAIM:/path"),
        ({}, {"secrets": ["TOKEN=hunter2"]}, "^A secret must be [^2]*$"),
        ({}, searching("log:1:2"), "Say with --trials"),
        ({}, searching("linear:1"), "linear:MIN:MAX"),
        ({"keepstep.toml": "wrokers = 2"}, {}, "cannot set wrokers. Was workers meant"),
        ({"keepstep.toml": "run = 'old'"}, {}, "cannot set run"),
        ({"keepstep.toml": "workers = '2'"}, {}, "workers must be a whole number"),
        ({"keepstep.toml": "secrets = 'hub'"}, {}, "secrets must be a list"),
        ({"keepstep.toml": "env = {a.b = 'c'}"}, {}, "in quotes"),
        ({"keepstep.toml": "image = tf"}, {}, "not valid TOML.*line 1"),
    ],
)
def test_a_refusal_names_its_cause(folder, manifests, files, options, words):
    with pytest.raises(KeepstepError, match=words):
        manifests(folder({"a.py": "", **files}), **options)


@pytest.mark.parametrize(
    ("objective", "maximize", "words"),
    [
        ("val_accuracy", False, "pass --maximize"),
        ("val_loss", True, "leave out --maximize"),
        ("val_acuracy", True, "Was val_accuracy meant"),
        ("val_acc", True, "Was val_accuracy meant"),
        ("val_los", False, "Was val_loss meant"),
        ("val_accuracy", True, None),
        ("val_mean_absolute_error", False, None),
        ("val_f1_score", True, None),
        ("from_the_image", False, None),
    ],
)
def test_a_doubtful_objective_is_warned_of_before_the_start(
    folder, manifests, recwarn, objective, maximize, words
):
    code = folder({"a.py": 'model.compile(metrics=["accuracy", MeanAbsoluteError(), F1Score()])'})
    manifests(code, objective=objective, maximize=maximize)
    assert [words in str(each.message) for each in recwarn] == [True] * bool(words)


def test_a_job_says_no_more_than_it_was_given(folder, manifests):
    spec = manifests(code := folder({"train.py": ""}))[1]["spec"]
    assert (set(spec), set(spec["roles"]["worker"])) == ({"roles", "code"}, {"replicas", "gpus", "template"})
    assert manifests(code, framework="torch")[1]["spec"]["framework"] == "PyTorch"
