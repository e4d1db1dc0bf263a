"""The page while its API server is silent, stops, or comes back from a backup."""

import os
import re
import socket
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from bench.page.browser import keepstep_ui
from tests.browsing import rows
from tests.integration.operator.control_plane import ControlPlane
from tests.kubectl import training_job

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", autouse=True)
def plane(tmp_path_factory):
    with closing(ControlPlane(tmp_path_factory.mktemp("plane"))) as plane:
        plane.start()
        yield plane


def test_the_list_is_marked_as_old_in_an_outage_and_is_right_again_after_a_restore(page, plane):
    names = rows(page, "jobs").get_by_role("link")
    plane.kubectl.apply(training_job("kept"))
    plane.snapshot()
    with keepstep_ui(env=plane.kubectl.env) as ui:
        page.goto(ui.at("/?sort=Name"))
        plane.kubectl.apply(training_job("lost"))
        expect(names).to_have_text(["kept", "lost"])
        plane.close()
        expect(page.get_by_role("alert")).to_contain_text(re.compile("cannot be reached.*out of date", re.S))
        expect(names).to_have_text(["kept", "lost"])
        plane.restore()
        expect(names).to_have_text(["kept"])
        plane.kubectl("delete", "crd", "trainingjobs.keepstep.dev")
        expect(page.get_by_role("alert")).to_contain_text("Keepstep is not installed")


def test_a_server_that_never_answers_is_loading_and_then_unreachable(page, plane, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        config = Path(plane.kubectl.env["KUBECONFIG"]).read_text()
        own = re.sub(r"127\.0\.0\.1:\d+", f"127.0.0.1:{silent.getsockname()[1]}", config)
        (tmp_path / "kubeconfig").write_text(own)
        with keepstep_ui(f"--kubeconfig={tmp_path}/kubeconfig", env=plane.kubectl.env) as ui:
            page.goto(ui.address)
            expect(page.get_by_role("status")).to_contain_text("Loading the jobs")
            expect(page.get_by_role("alert")).to_contain_text("cannot be reached", timeout=120_000)


def test_without_kubectl_it_says_so(page):
    with keepstep_ui(env={**os.environ, "PATH": ""}) as ui:
        page.goto(ui.address)
        expect(page.get_by_role("alert")).to_contain_text("through kubectl: install it")
