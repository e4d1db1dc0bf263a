"""The chart, installed by the real Helm into a real API server."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

from bench.servers import api_server
from keepstep_client import assets
from keepstep_client.errors import CommandError
from keepstep_client.local.commands import run, succeeds
from keepstep_operator.settings import LeaseName, Settings
from tests.repeats import repeats

CHART = assets.path("charts/keepstep")
CRD = "crd/trainingjobs.keepstep.dev"
NAMESPACE = "keepstep-system"
MINIO = "minio.enabled=true"


class Release:
    def __init__(self, env):
        self.env = env

    def kubectl(self, *arguments, namespace=NAMESPACE, stdin=""):
        return run("kubectl", f"--namespace={namespace}", *arguments, env=self.env, stdin=stdin)

    def get(self, name, namespace=NAMESPACE):
        return json.loads(self.kubectl("get", name, "--output=json", namespace=namespace))

    def helm(self, *arguments):
        return run("helm", f"--namespace={NAMESPACE}", *arguments, env=self.env)

    def install(self, *values, chart=CHART, crds=False):
        """The definitions take most of the time, and stay once they are there."""
        values = values if crds else (*values, "installCRD=false")
        # Given no values, Helm would keep those of the test before.
        options = ("--reset-values", *(f"--set={value}" for value in values))
        return self.helm("upgrade", "--install", "keepstep", chart, *options)

    def uninstall(self):
        self.helm("uninstall", "keepstep")

    def operator_settings(self):
        (container,) = self.get("deployment/keepstep-operator")["spec"]["template"]["spec"]["containers"]
        return {
            each["name"]: each["value"] for each in container["env"] if each["name"].startswith("KEEPSTEP")
        }


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("api")) as server:
        release = Release(server.env)
        for namespace in (NAMESPACE, "research", "bystander"):
            release.kubectl("create", "namespace", namespace)
        release.kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
        yield release


def test_chart_passes_lint(release):
    release.helm("lint", "--strict", CHART, f"--set={MINIO}")


@pytest.mark.parametrize("user", ["fixedUser=auto", *repeats("fixedUser=false")])
def test_pods_pass_restricted_admission(release, user):
    release.install(MINIO, user)
    for deployment in ("keepstep-operator", "keepstep-minio"):
        spec = release.get(f"deployment/{deployment}")["spec"]["template"]["spec"]
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}, "spec": spec}
        release.kubectl("create", "--dry-run=server", "--filename=-", stdin=json.dumps(pod))

        del spec["securityContext"]
        with pytest.raises(CommandError, match="violates PodSecurity"):
            release.kubectl("create", "--dry-run=server", "--filename=-", stdin=json.dumps(pod))


def test_operator_may_manage_pods_but_not_read_secrets(release):
    release.install(MINIO, crds=True)
    account = f"--as=system:serviceaccount:{NAMESPACE}:keepstep-operator"

    def may(*action, namespace="default"):
        return succeeds(
            "kubectl", "auth", "can-i", *action, account, f"--namespace={namespace}", env=release.env
        )

    assert may("create", "pods")
    assert may("update", "trainingjobs", "--subresource=status")
    assert not may("update", "trainingjobs")
    assert not may("create", "pods", "--subresource=exec")
    for namespace in ("default", NAMESPACE):
        assert not any(may(verb, "secrets", namespace=namespace) for verb in ("get", "list", "watch"))


def test_helm_upgrades_the_crd_and_keeps_it_on_uninstall(release, tmp_path):
    release.install(crds=True)
    newer = shutil.copytree(CHART, tmp_path / "keepstep")
    file = newer / "files/trainingjobs.yaml"
    crd = yaml.load(file.read_text(), yaml.CSafeLoader)
    field = {"type": "string", "description": "Braces are not a template: {{ .Values }}"}
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["added"] = (
        field
    )
    file.write_text(yaml.dump(crd, Dumper=yaml.CSafeDumper))

    release.install(chart=newer, crds=True)
    release.uninstall()

    schema = release.get(CRD)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert schema["properties"]["spec"]["properties"]["added"] == field


def test_minio_credentials_and_volume_survive_upgrade_and_reinstall(release):
    release.install(MINIO)
    keys = release.get("secret/keepstep-storage", "default")["data"]
    assert set(keys) == {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}

    release.install(MINIO, "image.tag=newer")
    assert release.get("secret/keepstep-storage", "default")["data"] == keys

    release.uninstall()
    assert "deletionTimestamp" not in release.get("pvc/keepstep-minio")["metadata"]
    release.install(MINIO)
    assert release.get("secret/keepstep-storage", "default")["data"] == keys
    assert release.get("secret/keepstep-minio")["data"] == keys


def test_minio_credentials_go_only_to_the_named_namespaces(release):
    release.install(MINIO)
    release.install(MINIO, f"minio.jobNamespaces={{research,{NAMESPACE}}}")
    copies = release.kubectl(
        "get",
        "secrets",
        "--all-namespaces",
        "--field-selector=metadata.name=keepstep-storage",
        "--output=jsonpath={.items[*].metadata.namespace}",
    )
    assert set(copies.split()) == {"research", NAMESPACE}


@pytest.mark.parametrize(
    "values", [[], [MINIO], *repeats(["storage.url=gs://team", "storage.identity=Workload"])]
)
def test_the_notes_warn_only_of_a_release_without_storage(release, values):
    assert ("WARNING" in release.install(*values)) == (not values)


def operator_spec(release):
    return release.get("deployment/keepstep-operator")["spec"]


@pytest.mark.slow
def test_an_upgrade_from_a_single_unelected_replica_ends_it_first_and_can_be_undone(release, tmp_path):
    """Helm keeps a release's values whole, so with --reuse-values it has none of the newer defaults."""
    older = shutil.copytree(CHART, tmp_path / "keepstep")
    later = ("disruption-budget", "monitoring", "network-policy", "test", "user-roles")
    for name in ("_operator.tpl", "NOTES.txt", *(f"{each}.yaml" for each in later)):
        (older / "templates" / name).unlink()
    shutil.copytree(Path(__file__).parents[1] / "fixtures/chart-0.1.0", older, dirs_exist_ok=True)
    release.helm("uninstall", "keepstep", "--ignore-not-found")
    release.install("image.tag=1", chart=older, crds=True)

    release.helm("upgrade", "keepstep", CHART, "--reuse-values", "--set=image.tag=2")
    assert (operator_spec(release)["replicas"], operator_spec(release)["strategy"]["type"]) == (2, "Recreate")
    settings = Settings.from_environment(release.operator_settings())
    assert settings == Settings("keepstep/operator:2", lease=LeaseName(NAMESPACE, "keepstep-operator"))

    release.helm("upgrade", "keepstep", CHART, "--reuse-values", "--set=image.tag=3")
    assert operator_spec(release)["strategy"]["type"] == "RollingUpdate"
    release.helm("rollback", "keepstep", "1")
    assert (operator_spec(release)["replicas"], operator_spec(release)["strategy"]["type"]) == (1, "Recreate")


@pytest.mark.slow
def test_an_upgrade_leaves_the_withdrawn_minio_image_unless_the_store_is_serving_from_it(release, tmp_path):
    def image():
        return release.get("deployment/keepstep-minio")["spec"]["template"]["spec"]["containers"][0]["image"]

    older = shutil.copytree(CHART, tmp_path / "older")
    shutil.copy(Path(__file__).parents[1] / "fixtures/chart-0.1.0/values.yaml", older)
    release.helm("uninstall", "keepstep", "--ignore-not-found")
    release.install(MINIO, chart=older)
    withdrawn = "quay.io/minio/minio:RELEASE.2025-09-07T16-13-09Z"
    release.kubectl("set", "image", "deployment/keepstep-minio", f"minio={withdrawn}", "--field-manager=helm")

    def upgrade_with(available):
        counts = dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), available)
        patch = ("--subresource=status", "--type=merge", f"--patch={json.dumps({'status': counts})}")
        release.kubectl("patch", "deployment/keepstep-minio", *patch)
        release.helm("upgrade", "keepstep", CHART, "--reuse-values", "--force-conflicts")

    upgrade_with(available=1)
    assert image() == withdrawn
    upgrade_with(available=0)
    assert f"image: {withdrawn}" in release.helm("get", "values", "keepstep", "--all")
    assert image() == "keepstep/minio:2025.01.20"


def test_a_scoped_release_has_no_right_beyond_its_namespaces(release):
    release.install("namespaces={research}", "watchNodes=false", "log.level=debug", crds=True)
    kinds = set(re.findall(r"^kind: (\w+)", release.helm("get", "manifest", "keepstep"), re.MULTILINE))
    assert kinds == {"CustomResourceDefinition", "Deployment", "Role", "RoleBinding", "ServiceAccount"}
    roles = release.kubectl("get", "roles", "-A", "-l", "app.kubernetes.io/name=keepstep", "--no-headers")
    assert sorted(line.split()[:2] for line in roles.splitlines()) == [
        [NAMESPACE, "keepstep-operator-lease"],
        ["research", "keepstep-operator"],
    ]
    settings = Settings.from_environment(release.operator_settings())
    assert (settings.namespaces, settings.watch_nodes, settings.log_level) == (("research",), False, "debug")


def test_there_is_a_disruption_budget_only_where_a_replica_has_somewhere_to_go(release):
    def budgets_with(name):
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}
        release.kubectl("create", "--filename=-", stdin=json.dumps(node))
        # The API server taints a new node as not ready.
        patch = json.dumps({"spec": {"taints": None}})
        release.kubectl("patch", "node", name, "--type=merge", f"--patch={patch}")
        release.install()
        return [each["spec"]["maxUnavailable"] for each in release.get("pdb")["items"]]

    assert budgets_with("first") == []
    assert budgets_with("second") == [1]


def test_the_api_server_takes_the_network_policies_and_the_roles_for_users(release):
    release.install(MINIO, "networkPolicy.enabled=true", "minio.jobNamespaces={default,research}")
    policies = release.kubectl("get", "networkpolicies", "--all-namespaces", "--no-headers").splitlines()
    assert [line.split()[0] for line in policies] == ["default", NAMESPACE, NAMESPACE, "research"]
    assert release.get(f"clusterrole/keepstep-view-{NAMESPACE}")["rules"][0]["verbs"] == [
        "get",
        "list",
        "watch",
    ]
