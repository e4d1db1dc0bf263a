"""A cluster's views in a real browser. The API server and the store are real, and the jobs have run."""

import json
import re
import shlex
from pathlib import Path
from secrets import token_hex

import pytest
from playwright.sync_api import expect

from bench.page.browser import keepstep_ui
from bench.page.staging import put, put_with_run, sample, secret_for
from bench.servers import api_server, free_ports
from keepstep_client import assets
from tests.browsing import MARKUP, chart, figure, inked, is_cut, overflows, point_at, rows, step_pointed_at
from tests.command import Keepstep
from tests.kubectl import Kubectl
from tests.released import surface
from tests.waiting import eventually

PASSWORD = token_hex(8)
NOISE = "WARNING: All log messages before absl::InitializeLog() is called are written to STDERR"


@pytest.fixture(scope="module", autouse=True)
def server(tmp_path_factory, minio):
    with api_server(tmp_path_factory.mktemp("api")) as server:
        kubectl = Kubectl(server.env)
        kubectl("create", "-f", str(assets.path("crds")))
        kubectl("wait", "--for=condition=Established", "crds", "--all")
        kubectl("create", "namespace", "team")
        kubectl.apply(secret_for(minio))
        yield server


@pytest.fixture
def kubectl(server):
    yield (kubectl := Kubectl(server.env))
    kubectl("delete", "trainingjobs,trainingsweeps", "--all", "--all-namespaces", "--wait=false")


@pytest.fixture(scope="module")
def ui(server):
    with keepstep_ui(env=server.env) as ui:
        yield ui


@pytest.fixture
def stored(server, kubectl, location, runs):
    """It lost two of four workers and got them back. It has a password in its spec, and a run in MinIO."""
    job, name = sample("elastic"), f"job-{token_hex(3)}"
    (trainer,) = job["spec"]["roles"]["worker"]["template"]["spec"]["containers"]
    trainer |= {"env": [{"name": "A", "value": PASSWORD}], "args": [f"--password={PASSWORD}"]}
    job["spec"]["objective"] = {"metric": "val_loss"}
    checkpoints = {int(each.name): each for each in (runs / "calm").iterdir() if each.name.isdecimal()}
    return put_with_run(server, job, "default", name, location, checkpoints)


def path_of(job):
    return f"/jobs/{job['metadata']['namespace']}/{job['metadata']['name']}"


def env_with(server, folder, cluster=None, user=None):
    config = json.loads(server.kubeconfig.read_text())
    config["clusters"][0]["cluster"] |= cluster or {}
    config["users"][0]["user"] = user or config["users"][0]["user"]
    config["contexts"][0]["context"]["namespace"] = "team"
    (folder / "kubeconfig").write_text(json.dumps(config))
    return {**server.env, "KUBECONFIG": str(folder / "kubeconfig")}


def test_the_list_is_live_across_namespaces_and_keeps_its_search_and_order(page, ui, server, kubectl):
    page.goto(ui.address)
    expect(page.get_by_role("status")).to_contain_text("keepstep submit")
    put(server, running := sample("running"), "team", "trains")
    put(server, sample("failed"), "default", "a-name-that-is-as-long-as-any-can-ever-b")
    for number in range(1, 52):
        put(server, sample("elastic"), "default", f"done-{number}")
    expect(page.get_by_text("1 to 50 of 53")).to_be_visible()
    page.get_by_role("button", name="Name", exact=True).click()
    assert not is_cut(page.get_by_role("table"))
    page.get_by_role("button", name="Next").click()
    page.reload()
    expect(names := rows(page, "jobs").get_by_role("link")).to_have_text(["done-50", "done-51", "trains"])

    page.keyboard.press("/")
    page.keyboard.type("TEAM runn")
    expect(names).to_have_text(["trains"])
    step, accuracy = (
        running["status"]["progress"]["step"],
        running["status"]["progress"]["metrics"]["val_accuracy"],
    )
    cells = rf"team\s*Running\s*{step} / 1,000\s*\d+s\s*4/4\s*\d+%\s*val_accuracy {accuracy[:4]}"
    expect(rows(page, "jobs")).to_contain_text(re.compile(cells))
    page.set_viewport_size({"width": 380, "height": 700})
    eventually(lambda: not overflows(page))

    change = json.dumps({"status": {"progress": {"step": 999, "metrics": {"val_accuracy": "nan"}}}})
    kubectl.within("team")(
        "patch", "tj", "trains", "--subresource=status", "--type=merge", f"--patch={change}"
    )
    expect(rows(page, "jobs")).to_contain_text(re.compile(r"999 / 1,000.*val_accuracy NaN", re.S))
    kubectl.within("team")("delete", "tj", "trains")
    expect(page.get_by_role("status")).to_contain_text("No jobs match")


def test_a_jobs_losses_lie_above_its_curve_and_no_credential_reaches_the_browser(
    page, ui, stored, minio, server
):
    bodies = []
    page.on("response", lambda each: "/api/" in each.url and each.ok and bodies.append(each.text()))
    page.goto(ui.at(path_of(stored)))
    workers, loss = chart(page, "Workers that train"), chart(page, "The curve of loss")
    expect(workers.get_by_role("img", name="The best checkpoint")).to_be_visible()
    attempts = stored["status"]["attempts"]
    expect(rows(page, "Attempts")).to_contain_text(
        [each.get("message", "Finished") for each in reversed(attempts)]
    )
    expect(workers.get_by_role("img", name="was evicted")).to_have_count(2)

    # Where a worker joins, the curve beneath is at the step from which that attempt went on.
    mark, area = (
        workers.get_by_role("img", name="went on with 4 workers").bounding_box(),
        loss.locator(".u-over").bounding_box(),
    )
    point_at(loss, (mark["x"] + mark["width"] / 2 + 2 - area["x"]) / area["width"])
    assert step_pointed_at(loss) == pytest.approx(attempts[-1]["resumedStep"], abs=10)
    expect(workers.locator(".value")).to_have_text("4")

    page.get_by_role("button", name="Step", exact=True).click()
    page.reload()
    expect(workers.get_by_role("img", name="The best checkpoint")).to_be_visible()
    short = next(each for each in attempts if each["workers"] == 2)
    point_at(loss, (short["resumedStep"] + short["lastStep"]) / 2 / 1000)
    expect(workers.locator(".value")).to_have_text("2")
    page.set_viewport_size({"width": 380, "height": 700})
    eventually(lambda: not overflows(page))
    assert not any(map(is_cut, page.get_by_role("table").all()))

    (login,) = json.loads(server.kubeconfig.read_text())["users"]
    assert any('"checkpoints"' in each for each in bodies)
    for secret in (minio.access_key, minio.secret_key, PASSWORD, *login["user"].values()):
        assert not any(secret in each for each in bodies)


@pytest.mark.slow
def test_the_shown_command_pulls_the_chosen_checkpoint(page, ui, stored, server, tmp_path, monkeypatch):
    page.goto(ui.at(path_of(stored)))
    page.get_by_role("radio", name="000000001000").check()
    command = shlex.split(page.locator(".copyable code").inner_text())
    monkeypatch.chdir(tmp_path)
    Keepstep(server.env)(*command[1:])
    assert (
        sum(each["step"] for each in json.loads(Path(command[4], "run.json").read_text())["stages"]) == 1000
    )


@pytest.mark.slow
def test_a_job_that_is_deleted_and_run_again_shows_nothing_of_the_last(page, ui, stored, server, kubectl):
    name = stored["metadata"]["name"]
    page.goto(ui.at(path_of(stored)))
    expect(rows(page, "Checkpoints").first).to_be_visible()
    kubectl("delete", "tj", name)
    expect(page.get_by_role("alert")).to_contain_text(
        re.compile(f"There is no job {name}.*keepstep ui URL", re.S)
    )
    put(server, {**sample("elastic"), "status": {}}, "default", name)
    expect(page.get_by_text("The job has not started")).to_be_visible()
    expect(page.get_by_text("There are no checkpoints")).to_be_visible()


@pytest.mark.slow
def test_a_failed_job_has_the_fix_that_describe_gives_and_its_last_words_as_text(page, ui, server, kubectl):
    job = sample("failed")
    job["status"]["attempts"][-1]["logTail"] += f"\n{NOISE}\n{MARKUP}"
    inexact = {"type": "Exact", "status": "False", "reason": "Inexact", "message": f"It read {MARKUP}."}
    job["status"]["conditions"].append({**job["status"]["conditions"][0], **inexact})
    put(server, job, "default", "broken")
    fix = Keepstep(server.env)("describe", "broken").partition("Likely fix:\n")[2].strip()
    page.goto(ui.at("/jobs/default/broken"))
    expect(page.get_by_role("alert")).to_contain_text([fix, f"It read {MARKUP}.", "store cannot be read"])
    expect(figure(page, "Exact")).to_have_text("No")
    page.get_by_role("link", name="Logs").click()
    page.reload()
    expect(page.get_by_role("log")).to_contain_text(
        re.compile(f"Attempt 1.*albumentations.*Attempt 2.*{re.escape(MARKUP)}", re.S)
    )
    assert page.locator("main img").count() == 0
    assert NOISE not in page.get_by_role("log").inner_text(), "as in `keepstep logs`"


@pytest.mark.slow
def test_jobs_are_compared_by_all_that_is_known_of_them_but_their_commands(page, ui, stored, server):
    other = {**sample("elastic"), "status": {}}
    other["spec"] |= {"inputs": [{"name": "images", "url": "s3://data/v2"}]}
    other["spec"]["parameters"]["units"] = "7"
    put(server, other, "team", "other")
    page.route("**/stored?*", lambda route: route.fulfill(json={"data": None, "problem": None}))
    page.goto(ui.at(f"/compare?of={path_of(stored)[1:]}&of=jobs/team/other"))
    expect(page.get_by_role("status")).to_contain_text(f"Loading every step of {stored['metadata']['name']}")
    page.unroute("**/stored?*")
    expect(page.get_by_role("status")).to_have_count(0)
    expect(chart(page, "The curves of loss").locator(".tag")).to_have_text(["A"])
    # Only the one that has trained has a known seed, which is no difference.
    expect(page.get_by_role("table", name="Differences").get_by_role("columnheader")).to_have_text(
        ["Name", "units", "Input images"]
    )
    expect(rows(page, "Differences").last).to_contain_text(re.compile("other.*7.*s3://data/v2", re.S))


@pytest.mark.slow
def test_a_job_of_0_2_0_opens(page, ui, server, kubectl):
    job = surface.released("operator_restarts")["handover, attempt 2, Finished"]["cluster"]["job"]
    job["status"]["storage"]["secretName"] = "missing"
    put(server, {**sample("elastic"), **job}, "default", "old")
    page.goto(ui.at("/jobs/default/old"))
    expect(chart(page, "Workers that train").locator(".mark")).to_have_text(["Evicted", "Replaced"])
    expect(figure(page, "Exact")).to_have_text("Unknown")


@pytest.mark.slow
def test_a_sweep_has_its_leaderboard_curves_and_a_chart_for_each_parameter(page, ui, server, kubectl):
    put(server, sample("sweep"), "default", "search")
    trials = Keepstep(server.env).json("sweep", "show", "search")["trials"]
    page.goto(ui.at("/sweeps"))
    page.get_by_role("link", name="search", exact=True).click()
    expect(rows(page, "Leaderboard").get_by_role("link")).to_have_text([each["job"] for each in trials])
    assert all(inked(chart(page, "The trials' curves"), each) for each in ("line-0", "faint"))

    marks = chart(page, "against learning_rate").get_by_role("link").all()
    places = {each.get_attribute("href").rpartition("/")[2]: each.bounding_box() for each in marks}
    scored = [each for each in trials if each["value"] is not None]
    by_rate = sorted(scored, key=lambda each: float(each["parameters"]["learning_rate"]))
    for axis, side, ordered in (("x", "width", by_rate), ("y", "height", scored)):
        middles = [round(places[each["job"]][axis] + places[each["job"]][side] / 2, 1) for each in ordered]
        assert middles == sorted(middles)
    page.set_viewport_size({"width": 380, "height": 700})
    eventually(lambda: not overflows(page))
    kubectl("delete", "tsw", "search")
    expect(page.get_by_role("alert")).to_contain_text("There is no sweep search")


@pytest.mark.slow
def test_a_user_sees_what_their_rights_allow_and_is_told_of_the_rest(page, server, kubectl, tmp_path):
    team = kubectl.within("team")
    team("create", "serviceaccount", "reader")
    team("create", "role", "reader", "--verb=get,list,watch", "--resource=trainingjobs")
    team("create", "rolebinding", "reader", "--role=reader", "--serviceaccount=team:reader")
    put(server, sample("elastic"), "team", "ours")
    put(server, sample("elastic"), "default", "theirs")
    with keepstep_ui(
        env=env_with(server, tmp_path, user={"token": team("create", "token", "reader").strip()})
    ) as ui:
        page.goto(ui.address)
        expect(page.get_by_role("note")).to_contain_text("You may not list all namespaces")
        rows(page, "jobs").get_by_role("link").click()
        expect(page.get_by_role("alert")).to_contain_text('cannot get resource "secrets"')
        expect(chart(page, "The curve of loss")).to_be_visible()
        for view, lacking in (("/jobs/team/ours/logs", "pods"), ("/jobs/default/theirs", "trainingjobs")):
            page.goto(ui.origin + view)
            expect(page.get_by_role("alert")).to_contain_text(
                re.compile(f'You may not read this.*"{lacking}"', re.S)
            )


@pytest.mark.slow
def test_a_cluster_that_refuses_or_is_away_is_named_until_it_answers(page, server, tmp_path):
    (closed,) = free_ports(1)
    with keepstep_ui(env=env_with(server, tmp_path, cluster={"server": f"https://127.0.0.1:{closed}"})) as ui:
        page.goto(ui.address)
        expect(page.get_by_role("alert")).to_contain_text(re.compile(f"cannot be reached.*{closed}", re.S))
        env_with(server, tmp_path, user={"token": "expired"})
        expect(page.get_by_role("alert")).to_contain_text("Log in again")
        env_with(server, tmp_path)
        expect(page.get_by_role("heading", name="Jobs", exact=True)).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)
