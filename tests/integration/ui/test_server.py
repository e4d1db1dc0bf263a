"""Whom `keepstep ui` answers, and how it starts and stops."""

import os
import signal
import socket
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from bench.page.browser import keepstep_ui
from keepstep_client.ui import server
from tests.command import Keepstep
from tests.waiting import eventually

DATA = "/api/runs/calm/stored"


@pytest.fixture(scope="module")
def ui(runs):
    with keepstep_ui(runs) as ui:
        yield ui


def ask(ui, path=DATA, method="GET", **headers):
    with closing(HTTPConnection(urlsplit(ui.origin).netloc)) as connection:
        given = {"Authorization": f"Bearer {ui.key}", **headers}
        connection.request(method, path, headers={name: value for name, value in given.items() if value})
        response = connection.getresponse()
        return response.status, response.read()


def test_data_takes_the_key(ui):
    assert b'"val_loss"' in eventually(lambda: b'"curves"' in (body := ask(ui)[1]) and body)
    for wrong in (None, "Bearer ", f"Bearer {ui.key[:-1]}", "Bearer é"):
        assert ask(ui, Authorization=wrong)[0] == 401
    assert ask(ui, f"/%61pi{DATA.removeprefix('/api')}", Authorization=None)[0] == 401
    status, page = ask(ui, "/runs/calm", Authorization=None)
    assert (status, ui.key.encode() in page, b"calm" in page) == (200, False, False)


def test_other_names_and_origins_are_refused_even_with_the_key(ui):
    port = urlsplit(ui.origin).port
    for host in (f"example.test:{port}", f"localhost.example.test:{port}", f"127.0.0.1.example.test:{port}"):
        assert (ask(ui, Host=host)[0], ask(ui, "/", Host=host)[0]) == (403, 403)
    for origin in ("http://example.test", f"http://127.0.0.1:{port + 1}", "null"):
        assert ask(ui, Origin=origin)[0] == 403
    assert ask(ui, Host="localhost:9000", Origin="http://localhost:9000")[0] == 200, "as through a tunnel"


def test_it_only_reads_and_only_what_it_was_started_with(ui, runs):
    assert {ask(ui, method=each)[0] for each in ("POST", "PUT", "PATCH", "DELETE", "OPTIONS")} == {405}
    assert ask(ui, "/static/../app.py")[0] in (403, 404)
    assert ask(ui, "/api/jobs")[0] == 404
    assert b"There is no run" in ask(ui, f"/api/runs/..%2F{runs.name}%2Fcalm/stored")[1]


def test_it_listens_on_loopback_and_leaves_a_taken_usual_port_alone(monkeypatch):
    with server.listen(0) as taken:
        monkeypatch.setattr(server, "USUAL_PORT", taken.getsockname()[1])
        with server.listen(None) as other:
            assert (other.getsockname()[0], other.getsockname() != taken.getsockname()) == ("127.0.0.1", True)


def test_the_browser_gets_the_key_by_a_private_file_which_goes_with_the_command(runs, tmp_path):
    (browser := tmp_path / "browser").write_text(
        f'#!/bin/sh\necho "$@" >{tmp_path}/draft; mv {tmp_path}/draft {tmp_path}/said\n'
    )
    browser.chmod(0o755)
    keepstep = Keepstep({**os.environ, "BROWSER": str(browser)})
    with keepstep.start("ui", runs / "calm", "--port=0", output=tmp_path / "output") as process:
        try:
            eventually((tmp_path / "said").exists)
            address, said = (
                (tmp_path / "output").read_text().split()[0],
                (tmp_path / "said").read_text().strip(),
            )
            file = Path(urlsplit(said).path)
            assert ("/runs/calm#key=" in address, address.partition("#")[2] in said) == (True, False)
            assert (address in file.read_text(), file.parent.stat().st_mode & 0o777) == (True, 0o700)
        finally:
            process.send_signal(signal.SIGTERM)
    assert not file.exists()
    assert "Traceback" not in (tmp_path / "output").read_text()


@pytest.mark.slow
def test_bad_arguments_name_their_cause(runs, tmp_path):
    keepstep = Keepstep()
    assert f"{tmp_path} holds no run" in keepstep.fails("ui", tmp_path, "--port=0")
    assert f"{tmp_path}/typo is no folder" in keepstep.fails("ui", tmp_path / "typo", "--port=0")
    assert "train is no run's folder" in keepstep.fails("ui", runs, "train", "--port=0", code=2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}: Address already in use" in keepstep.fails("ui", runs, f"--port={port}")
