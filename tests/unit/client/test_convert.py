"""TFJobs as people keep them. tests/integration/operator/test_commands.py has the API server judge them."""

import copy
import io
import json
import re
import time

import pytest
import yaml

from keepstep_client.convert import convert
from keepstep_client.convert.reading import plain, read_documents
from keepstep_client.errors import KeepstepError
from keepstep_client.manifest_text import render
from keepstep_operator.resource.spec import Spec
from tests.repeats import repeats
from tests.unit.operator import builders

CONTAINER = {"name": "tensorflow", "image": "tf", "command": ["python", "train.py"]}


def replica(container=None, pod=None, **fields):
    return {
        "template": {"spec": {"containers": [{**CONTAINER, **(container or {})}], **(pod or {})}},
        **fields,
    }


def tfjob(roles=None, metadata=None, **spec):
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": "TFJob",
        "metadata": {"name": "mnist", **(metadata or {})},
        "spec": {"tfReplicaSpecs": roles or {"Worker": replica(replicas=2)}, **spec},
    }


def read(content):
    return read_documents(io.BytesIO(content if isinstance(content, bytes) else content.encode()), "in.yaml")


def converted(document):
    """The job, and the findings by their kind and field."""
    before = copy.deepcopy(document)
    (job,), (findings,) = convert([document])
    assert document == before
    return job, {f"{kind} {field}": what for kind, field, what in findings.entries}


def trainer(job, role="worker"):
    return job["spec"]["roles"][role]["template"]["spec"]["containers"][0]


def test_a_plain_tfjob_becomes_its_equivalent():
    gpus = {"resources": {"limits": {"nvidia.com/gpu": "2", "memory": "1Gi"}}}
    roles = {
        "Master": replica(),
        "worker": replica(gpus, replicas=3, restartPolicy="OnFailure"),
        "Ps": replica(),
    }
    job, findings = converted(tfjob(roles, {"namespace": "ml"}, runPolicy={"backoffLimit": 5}))
    assert job == {
        "apiVersion": "keepstep.dev/v1",
        "kind": "TrainingJob",
        "metadata": {"name": "mnist", "namespace": "ml"},
        "spec": {
            "launcher": "None",
            "backoffLimit": 5,
            "roles": {
                "chief": replica(replicas=1),
                "worker": replica({"resources": {"limits": {"memory": "1Gi"}}}, replicas=3, gpus=2),
                "ps": replica(replicas=1),
            },
        },
    }
    assert "chief where it said master" in findings["changed spec.tfReplicaSpecs.Master"]


PLAIN = yaml.safe_dump(tfjob())
SPELLINGS = {
    "CRLF and a BOM": b"\xef\xbb\xbf" + PLAIN.replace("\n", "\r\n").encode(),
    "PowerShell's UTF-16": PLAIN.encode("utf-16"),
    "empty documents": f"# mine\n---\n---\n{PLAIN}...\n---\n# the end\n",
    "joined files": f"\ufeff---\n\ufeff{PLAIN}",
    "an anchor's name twice": PLAIN.replace("image: tf", "image: &a tf").replace("kind: ", "kind: &a "),
    "JSON with tabs": json.dumps(tfjob(), indent="\t"),
    "JSON with a BOM": json.dumps(tfjob()).encode("utf-8-sig"),
    "a JSON array": json.dumps([tfjob()]),
    "a List": yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [tfjob()], "metadata": {}}),
    "the API's own list": json.dumps(
        {"kind": "TFJobList", "items": [{part: tfjob()[part] for part in ("metadata", "spec")}]}
    ),
    "nulls": yaml.safe_dump(
        tfjob({"WORKER": replica({"env": None}, replicas=2, restartPolicy=None), "PS": None}, runPolicy=None)
    ),
    "a quoted count": PLAIN.replace("replicas: 2", 'replicas: "2"'),
    "kubectl get": yaml.safe_dump(
        {
            **tfjob(
                metadata={
                    "uid": "1",
                    "resourceVersion": "2",
                    "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
                }
            ),
            "status": {"conditions": [{"type": "Succeeded"}]},
        }
    )
    + "# at 2024-01-01T00:00:00Z",
}


@pytest.mark.parametrize("content", SPELLINGS.values(), ids=SPELLINGS)
def test_however_the_file_is_kept_the_job_is_the_same(content):
    assert convert(read(content))[0] == convert([tfjob()])[0]


def test_what_an_anchor_shares_is_converted_for_each_role():
    text = """
kind: TFJob
metadata: {name: a, creationTimestamp: 2024-01-01T00:00:00Z}
spec:
  tfReplicaSpecs:
    Chief: &one
      template: {spec: {containers: [{name: tf, image: tf, resources: {limits: {nvidia.com/gpu: 1}}}]}}
    Worker: {<<: *one, replicas: 4}
"""
    (job,), _ = convert(read(text))
    assert [(each["replicas"], each["gpus"]) for each in job["spec"]["roles"].values()] == [(1, 1), (4, 1)]
    assert "&" not in render([job], "yaml")


def test_other_kinds_pass_through_in_their_order():
    data = {
        "a": "1e-4",
        "b": "y",
        "c": "08",
        "d": "12:30",
        "e": "two\r\nlines ",
        "f": "2024-01-01",
        "g": "größe",
    }
    others = [
        {"kind": "ConfigMap", "data": data, "extra": None},
        {"kind": "MPIJob", "spec": {"rate": 1e-4}},
    ]
    objects, _ = convert([others[0], tfjob(), others[1]])
    for form in ("yaml", "json"):
        again = read(render(objects, form))
        again = plain(again)
        assert (again if form == "yaml" else again[0]["items"])[::2] == others


@pytest.mark.parametrize(
    ("spec", "finding"),
    [
        ({"backoffLimit": 4}, "changed spec.backoffLimit"),
        ({"runPolicy": {"backOffLimit": 4}}, "changed spec.runPolicy.backOffLimit"),
        ({"runpolicy": {"backofLimit": 4}}, "changed spec.runpolicy.backofLimit"),
        ({"backoffLimit": 9, "runPolicy": {"backoffLimit": 4}}, "dropped spec.backoffLimit"),
        (
            {"runPolicy": {"backoffLimit": 4, "cleanPodPolicy": "All"}},
            "dropped spec.runPolicy.cleanPodPolicy",
        ),
        ({"runPolicy": {"backoffLimit": 4, "colour": "red"}}, "dropped spec.runPolicy.colour"),
        ({"backoffLimit": 4, "enableDynamicWorker": True}, "dropped spec.enableDynamicWorker"),
    ],
)
def test_a_policy_is_found_wherever_it_stands_and_the_rest_is_reported(spec, finding):
    job, findings = converted(tfjob(**spec))
    assert (job["spec"]["backoffLimit"], set(job["spec"])) == (4, {"launcher", "backoffLimit", "roles"})
    assert finding in findings


def test_a_hand_set_tf_config_goes_and_a_missing_command_stays_missing():
    env = [{"name": "TF_CONFIG", "value": "{}"}, {"name": "EPOCHS", "value": 3}]
    job, findings = converted(
        tfjob({"Worker": replica({"env": env, "command": None, "args": ["--n", 1]}, replicas=2)})
    )
    assert trainer(job) == {
        "name": "tensorflow",
        "image": "tf",
        "env": [{"name": "EPOCHS", "value": "3"}],
        "args": ["--n", "1"],
    }
    field = "spec.tfReplicaSpecs.Worker.template.spec.containers[0]"
    assert {f"dropped {field}.env", f"check {field}.command", f"changed {field}.env[1].value"} <= set(
        findings
    )


def test_a_lone_chief_is_the_worker_and_a_role_without_replicas_goes():
    job, findings = converted(tfjob({"Chief": replica(), "Worker": replica(replicas=0)}))
    assert job["spec"]["roles"] == {"worker": replica(replicas=1)}
    assert "dropped spec.tfReplicaSpecs.Worker" in findings


def variables_in_the_pods(job):
    world = builders.World(builders.job().model_copy(update={"spec": Spec.model_validate(job["spec"])}))
    world.step()
    return [
        {each["name"]: each.get("value") for each in pod["spec"]["containers"][0]["env"]}
        for pod in world.pods.values()
    ]


@pytest.mark.parametrize("own", [None, "mine"])
def test_a_tfjob_of_one_pod_keeps_its_own_tf_config_or_none(own):
    """An Estimator refuses a cluster without a chief."""
    job, _ = converted(tfjob({"Worker": replica({"env": own and [{"name": "TF_CONFIG", "value": own}]})}))
    assert [each.get("TF_CONFIG") for each in variables_in_the_pods(job)] == [own]


def test_a_chief_beside_a_parameter_server_stays_the_chief():
    first, _ = variables_in_the_pods(converted(tfjob({"Chief": replica(), "PS": replica()}))[0])
    config = json.loads(first["TF_CONFIG"])
    assert (set(config["cluster"]), config["task"]["type"]) == ({"chief", "ps"}, "chief")


def test_what_was_not_quoted_keeps_its_spelling_where_text_belongs():
    words = ["1.10", "010", "yes", "1e-4", "3", "true"]
    more = f"args: [{', '.join(words)}]\n            env: [{{name: N, value: off}}]\n            tty: yes\n"
    (job,), _ = convert(read(PLAIN.replace("image: tf\n", f"image: tf\n            {more}")))
    assert trainer(job) == {**CONTAINER, "args": words, "env": [{"name": "N", "value": "off"}], "tty": True}


def test_kubeflows_labels_are_pointed_out_wherever_they_are_used():
    index = {"name": "RANK", "valueFrom": {"fieldRef": {"fieldPath": "metadata.labels['replica-index']"}}}
    service = {"kind": "Service", "spec": {"selector": {"training.kubeflow.org/job-name": "mnist"}}}
    _, (findings,) = convert([tfjob({"Worker": replica({"env": [index]})}), service])
    assert [field for _, field, what in findings.entries if "the label" in what] == [
        "spec.roles",
        "other objects",
    ]


def test_a_sidecar_named_trainer_does_not_take_the_scripts_place():
    pod = {"containers": [{"name": "trainer", "image": "proxy"}, CONTAINER]}
    job, _ = converted(tfjob({"Worker": replica(pod=pod)}))
    assert trainer(job)["name"] == "trainer-sidecar"


def test_schedulers_carry_over():
    job, _ = converted(tfjob(runPolicy={"schedulingPolicy": {"queue": "q", "priorityClass": "high"}}))
    assert job["spec"]["gang"] == {"scheduler": "Volcano", "queue": "q"}
    assert job["spec"]["roles"]["worker"]["template"]["spec"]["priorityClassName"] == "high"
    job, _ = converted(
        tfjob(metadata={"labels": {"kueue.x-k8s.io/queue-name": "q"}}, runPolicy={"suspend": True})
    )
    assert "suspend" not in job["spec"], "Kueue would never resume it"


def test_long_names_that_begin_alike_stay_apart():
    jobs, _ = convert([tfjob(metadata={"name": f"3.{'a' * 60}{end}"}) for end in "12"])
    assert len({each["metadata"]["name"] for each in jobs}) == 2
    assert all(len(each["metadata"]["name"]) <= 40 for each in jobs)


@pytest.mark.parametrize(
    ("documents", "words"),
    [
        ([tfjob({"Launcher": replica()})], "Launcher is none of"),
        ([tfjob({"Chief": replica(), "Master": replica()})], "would both be the chief"),
        ([tfjob({"PS": replica()})], "needs a Worker"),
        ([tfjob({"Worker": replica(replicas=-1)})], "replicas must be a whole number"),
        ([tfjob({"Worker": replica(replicas=True)})], "replicas must be a whole number"),
        ([tfjob({"Worker": {"replicas": 1}})], "containers is missing"),
        ([tfjob({"Worker": replica({"command": "python a.py"})})], "command must be a list"),
        ([tfjob({"Worker": replica({"args": ["--resume", None]})})], r"args\[1\] must be text"),
        ([tfjob(runPolicy=[1])], "runPolicy must be a map"),
        ([tfjob(), {"kind": "Service", "metadata": {"name": "mnist"}}], "both be named mnist"),
        ([{"kind": "MPIJob"}], "no TFJob or PyTorchJob, only MPIJob"),
        (["words"], "no Kubernetes object"),
    ],
)
def test_what_cannot_be_carried_is_refused_by_name(documents, words):
    with pytest.raises(KeepstepError, match=words):
        convert(documents)


LAUGHS = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(20))
HOSTILE = {
    "large": ("#" * (5 << 20), "larger than 4 MiB"),
    "nested": ("a: " + "[" * 10**6, "nested more than|nesting depth"),
    "nested JSON": ("[" * 10**6 + "]" * 10**6, "nested more than"),
    "nested lists": ("- " * 10**6, "nested more than"),
    "laughs": (LAUGHS, "with its aliases"),
    "a long text many times": (f"a: &a {'x' * 10**6}\nb: [{'*a,' * 1000}]", "with its aliases"),
    "a loop": ("a: &a [*a]", "contains itself"),
    "code": ("!!python/object/apply:os.getpid []", "constructor"),
    "a template": ("a: {{ .Values.b }}", "render it first"),
    "no text": (b"a: \xff\xfe\xfd", "cannot be read"),
    "a tab": ("a:\n\tb: 1", "in.yaml, line 2"),
}


@pytest.mark.parametrize(("content", "words"), HOSTILE.values(), ids=HOSTILE)
def test_a_hostile_or_broken_file_gets_a_quick_refusal(content, words):
    began = time.process_time()
    with pytest.raises(KeepstepError, match=words):
        read(content)
    assert time.process_time() - began < 2


TAGS = ("int", "float", "bool", "null", "str", "seq", "map", "merge", "value", "binary", "set", "timestamp")
ODD_VALUES = [
    *(f"!!{tag} {value}" for tag in TAGS for value in ("[1]", "{a: 1}", "''", '"a\\nb"', "{!!value =: 1}")),
    *("1e999", "!!float nan", "9" * 5000, f"0x{'f' * 5000}", "{[1]: 2}", "{<<: 1}", "<<", "*a", '"\\ud800"'),
    *("[[1]]", "[{a: {b: 1}}]", "{1: 2, a: 3, 1.10: 4, null: 5}", "1.10", "null", "!x 1", '{"a\\nb": 1}'),
]


def with_each_part_replaced(value, new):
    yield new
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for changed in with_each_part_replaced(value[key], new):
            whole = copy.copy(value)
            whole[key] = changed
            yield whole


@pytest.mark.parametrize("stride", [5, *repeats(1)])
def test_any_value_in_any_place_converts_or_gets_one_line_of_error(stride):
    container = {"env": [{"name": "A"}], "ports": [{"name": "tfjob-port"}], "resources": {"limits": {}}}
    job = tfjob(
        {"Worker": replica(container, replicas=2, restartPolicy="Never")},
        {"labels": {}, "annotations": {}, "namespace": "a"},
        runPolicy={"suspend": True, "schedulingPolicy": {"queue": "q"}},
    )
    whole = {"kind": "List", "items": [job, {"kind": "Service", "metadata": {"name": "other"}}]}
    places = [json.dumps(each) for each in with_each_part_replaced(whole, "HERE")]
    outcomes = set()
    # Each place gets some of the values, and each value some of the places.
    pairs = ((place, value) for at, place in enumerate(places) for value in ODD_VALUES[at % stride :: stride])
    for text in (place.replace('"HERE"', value) for place, value in pairs):
        try:
            objects, _ = convert(read(f"---\n{text}"))
        except KeepstepError as error:
            outcomes.add(len(str(error).splitlines()))
        else:
            json.loads(render(objects, "json"), parse_constant=pytest.fail)
            outcomes.add("converted")
    assert outcomes == {1, "converted"}


@pytest.mark.parametrize("value", ["!!int [1]", "!!int one", "!!bool maybe", "!!float {}", "1e999"])
def test_a_value_that_is_not_of_its_kind_is_refused_with_its_line(value):
    with pytest.raises(KeepstepError, match=r"in\.yaml, line 2: "):
        read(f"a: 1\nb: {value}")


@pytest.mark.parametrize("value", ["1e999", "NaN"])
def test_json_may_hold_only_finite_numbers(value):
    with pytest.raises(KeepstepError, match=f"'{value}' is no float"):
        read(f'{{"a": {value}}}')


def test_a_host_is_pointed_out_to_its_own_job_alone():
    hosts = {"a": "first\nmnist-ps-0.default.svc:2222", "b": "${PEER:-big-other-worker-12}"}
    jobs = [tfjob(metadata={"name": name}) for name in ("mnist", "other", "big-other")]
    _, reports = convert([*jobs, {"kind": "ConfigMap", "data": hosts}])
    said = [" ".join(what for _, _, what in each.entries) for each in reports]
    assert [re.findall("the host (.*?),", each) for each in said] == [
        ["mnist-ps-0"],
        [],
        ["big-other-worker-12"],
    ]


@pytest.mark.slow
def test_thousands_of_jobs_convert_beside_megabytes_of_other_objects():
    """Reading the others once for each job would come to 60 GB."""
    other = {"kind": "ConfigMap", "data": {"text": "some words " * 1_000_000 + "job-77-worker-0"}}
    _, reports = convert([other, *(tfjob(metadata={"name": f"job-{number}"}) for number in range(5000))])
    assert [each.name for each in reports if each.entries[-1][1] == "other objects"] == ["job-77"]
