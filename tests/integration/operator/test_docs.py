"""The manual's manifests go to an API server, and its commands and queries to the real programs."""

import json
import re
import shlex
import subprocess

import pytest
import typer
import yaml

from keepstep_client import cli
from keepstep_client.local.commands import run
from keepstep_operator.planning.status import notice
from tests.integration.test_alerts import PROMTOOL
from tests.kubectl import training_job
from tests.manual import DOCS, PAGES, ROOT, blocks_in

# These are not checked, beyond the files that they name.
OTHER_PROGRAMS = (
    ".",
    ".venv/bin/pytest",
    "docker",
    "echo",
    "eval",
    "export",
    "hf",
    "pip",
    "python",
    "python3",
)
CLOUD_PROGRAMS = ("aws", "az", "gcloud")


def blocks(language):
    return [
        pytest.param(block, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, block in enumerate(blocks_in(page, language))
    ]


def commands_in(script):
    script = script.replace("\\\n", "").replace("$REGISTRY", "registry.example.com")
    for line in (*script.splitlines(), *re.findall(r"\$\((.*?)\)", script)):
        words = []
        for word in [*shlex.split(line, comments=True), "&&"]:
            if word in ("&&", "|"):
                words = words[: words.index(">")] if ">" in words else words
                while words and re.match("[A-Z_]+=", words[0]):
                    words.pop(0)
                yield from filter(None, [words])
                words = []
            else:
                words.append(word)


def merged(whole, part):
    if not (isinstance(whole, dict) and isinstance(part, dict)):
        return part
    return whole | {name: merged(whole.get(name), each) for name, each in part.items()}


def parse_keepstep(arguments):
    command, context = typer.main.get_command(cli.app), None
    while hasattr(command, "commands"):
        context = command.make_context("keepstep", list(arguments), parent=context)
        command, arguments = command.commands[arguments[0]], arguments[1:]
    command.make_context("keepstep", list(arguments), parent=context)


@pytest.mark.parametrize("block", blocks("sh"))
def test_a_command_is_one_that_its_program_takes(block, kubectl, tmp_path, monkeypatch):
    (tmp_path / "train.py").touch()
    monkeypatch.chdir(tmp_path)
    for program, *arguments in commands_in(block):
        files = (each for each in arguments if re.match("(examples|charts|operator|worker_image)/", each))
        assert all((ROOT / each).exists() for each in files)
        if program == "keepstep":
            parse_keepstep(arguments)
            continue
        if program == "make":
            arguments = ["--dry-run", *arguments]
        elif program == "helm" and arguments[0] in ("install", "upgrade"):
            arguments = ["upgrade", "--install", *arguments[1:], "--dry-run=client"]
        elif program in ("helm", "kubectl"):
            arguments.append("--help")  # an unknown flag is an error all the same
        else:
            assert program in OTHER_PROGRAMS + CLOUD_PROGRAMS
            continue
        done = subprocess.run(
            [program, *arguments], cwd=ROOT, env=kubectl.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("block", blocks("yaml"))
def test_a_manifest_or_a_part_of_one_is_accepted(block, kubectl):
    part = yaml.safe_load(block)
    if block.startswith("# values.yaml"):
        run("helm", "template", ROOT / "charts/keepstep", "--values=-", env=kubectl.env, stdin=block)
    elif set(part) not in ({"healthCheckExprs"}, {"kubeletConfig"}) and part.get("kind") != "NodePool":
        # Those are Flux's, GKE's and Karpenter's.
        part = {"spec": {"checkpoints": part}} if set(part) == {"storage"} else part
        job = part if {"kind", "spec"} <= set(part) else merged(training_job("docs"), part)
        kubectl("create", "--dry-run=server", "--filename=-", stdin=job)


@pytest.mark.parametrize("cloud", ["gke", "eks", "aks"])
def test_a_clouds_pod_is_valid_and_selects_nodes_whose_notice_is_known(cloud, kubectl):
    parts = map(yaml.safe_load, blocks_in(DOCS / f"guides/{cloud}.md", "yaml"))
    (job,) = (each for each in parts if each.get("kind") == "TrainingJob")
    spec = job["spec"]["roles"]["worker"]["template"]["spec"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": job["metadata"], "spec": spec}
    kubectl("create", "--dry-run=server", "--validate=strict", "--filename=-", stdin=pod)
    assert spec["nodeSelector"].items() & (notice._SHUTDOWN_SECONDS | notice._DRAIN_SECONDS).keys()


def test_the_examples_are_accepted(kubectl):
    ours = (each for each in ROOT.glob("examples/**/*.yaml") if "\nkind: Training" in each.read_text())
    assert "trainingsweep" in kubectl("create", "--dry-run=server", *(f"--filename={each}" for each in ours))


@pytest.mark.parametrize("block", blocks("promql"))
def test_a_query_parses(block, tmp_path):
    queries = re.split(r"\n(?=\S)", re.sub("#.*\n", "", block).strip())
    rules = [{"record": f"query{number}", "expr": each} for number, each in enumerate(queries)]
    (file := tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "docs", "rules": rules}]}))
    assert "SUCCESS" in run(PROMTOOL.install() / "promtool", "check", "rules", file)
