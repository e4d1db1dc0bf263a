"""The page with 1,000 jobs, and with curves of 100,000 steps from a store, after the job's pods are gone."""

import json
import random
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from minio import Minio
from playwright.sync_api import Browser, Page, ViewportSize

from bench.case import OURS, Case, Figures, Setting, Sides, Target
from bench.operator_scale.cluster import Cluster, fresh_cluster
from bench.page.browser import chromium, keepstep_ui
from bench.page.staging import put, put_with_run, sample, secret_for
from bench.servers import minio_server
from keepstep.protocol.folder import HISTORY
from keepstep_agent.storage.location import Location
from keepstep_client import assets
from keepstep_client.kubectl import Json
from keepstep_client.local.commands import run

OPENING, SEARCH, SORT = "opening, s", "a key in the search, ms", "sorting, ms"
FRAME, SLOW_FRAME = "a frame of zooming, ms", "the slowest twentieth of frames, ms"
COMPARED = 4
_WINDOW: ViewportSize = {"width": 1280, "height": 1200}

# From an action to the end of the frame that shows it.
_TIMED = """async (act) => {
    const began = performance.now();
    act();
    await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
    return performance.now() - began;
}"""
_TYPE = f"""(text) => ({_TIMED})(() => {{
    const search = document.querySelector("input[type=search]");
    search.value = text;
    search.dispatchEvent(new Event("input"));
}})"""
_CLICK = f"(button) => ({_TIMED})(() => button.click())"
# A pinch in and out again, with one move in each frame. Gives the time from each frame to the next.
_PINCH = """async (area) => {
    const { left, width } = area.getBoundingClientRect(), times = [];
    for (let move = 0; move <= 120; move++) {
        const turn = { deltaY: move < 60 ? -5 : 5, ctrlKey: true, clientX: left + width / 2 };
        area.dispatchEvent(new WheelEvent("wheel", turn));
        await new Promise(requestAnimationFrame);
        times.push(performance.now());
        if (move === 60 && !document.body.textContent.includes("Show all")) throw Error("It did not zoom.");
    }
    return times.slice(1).map((time, at) => time - times[at]);
}"""


@contextmanager
def _cluster() -> Iterator[Cluster]:
    with fresh_cluster() as cluster:
        _kubectl(cluster, "create", f"--filename={assets.path('crds')}")
        _kubectl(cluster, "wait", "--for=condition=Established", "crds", "--all")
        yield cluster


def _kubectl(cluster: Cluster, *arguments: str, stdin: str = "") -> None:
    run("kubectl", *arguments, env=cluster.server.env, stdin=stdin)


@contextmanager
def _opened(
    browser: Browser, cluster: Cluster, view: str, awaited: str, density: int = 1
) -> Iterator[tuple[Page, float]]:
    """With a new command and a new browser profile, so that neither has anything at hand."""
    with (
        keepstep_ui(env=cluster.server.env) as ui,
        closing(browser.new_page(viewport=_WINDOW, device_scale_factor=density)) as page,
    ):
        page.request.get(ui.origin)
        began = time.monotonic()
        page.goto(ui.at(view))
        page.wait_for_function(awaited, timeout=300_000)  # a missed target is a result
        yield page, time.monotonic() - began


@contextmanager
def _jobs(setting: Setting) -> Iterator[Sides]:
    count, kinds = (
        60 if setting.tiny else 1000,
        [sample(each) for each in ("running", "running", "elastic", "failed")],
    )
    with _cluster() as cluster, chromium() as browser:
        for team in range(10):
            _kubectl(cluster, "create", "namespace", f"team-{team}")
        with ThreadPoolExecutor(4) as threads:
            list(
                threads.map(
                    lambda at: put(cluster.server, kinds[at % 4], f"team-{at % 10}", f"job-{at}"),
                    range(count),
                )
            )

        def measure() -> Figures:
            with _opened(browser, cluster, "/", "() => document.querySelector('tbody tr')") as (
                page,
                opening,
            ):
                page.get_by_text(f"{count:,} jobs").wait_for()
                sorts = [each.evaluate(_CLICK) for each in page.locator("button.sort").all()]
                keys = [page.evaluate(_TYPE, "job-17 team"[:length]) for length in range(1, 12)]
            return {OPENING: opening, SEARCH: max(keys), SORT: max(sorts)}

        yield {OURS: measure}


def _stretched(job: Json, steps: int) -> Json:
    """The same attempts, had they been quicker."""
    status = job["status"]
    last = status["progress"]["step"]
    for attempt in status["attempts"]:
        attempt |= {
            name: attempt[name] * steps // last for name in ("resumedStep", "lastStep") if name in attempt
        }
    status["progress"] = {"step": steps, "totalSteps": steps}
    return job


def _checkpoint(folder: Path, steps: int, seed: int) -> Path:
    """Its history has three noisy metrics at every step."""
    noise = random.Random(seed).gauss
    folder.mkdir()
    (folder / "run.json").write_text("{}")
    with (folder / HISTORY).open("w") as history:
        for step in range(1, steps + 1):
            loss = (0.2 + 2 / (1 + step * (20 + 10 * seed) / steps)) * noise(1, 0.1)
            metrics = {"loss": loss, "accuracy": 1 - loss / 3, "gradient_norm": abs(noise(1, 0.3))}
            print(json.dumps({"stage": 0, "step": step, "metrics": metrics}), file=history)
    return folder


@contextmanager
def _curves(setting: Setting) -> Iterator[Sides]:
    steps = 3000 if setting.tiny else 100_000
    with _cluster() as cluster, minio_server(cluster.folder / "minio") as minio, chromium() as browser:
        keys = {"access_key": minio.access_key, "secret_key": minio.secret_key}
        Minio(minio.endpoint.removeprefix("http://"), secure=False, **keys).make_bucket("runs")  # type: ignore[arg-type]
        _kubectl(cluster, "create", "--filename=-", stdin=json.dumps(secret_for(minio)))
        for at in range(COMPARED):
            place = Location(f"s3://runs/job-{at}", minio.endpoint, None, minio.access_key, minio.secret_key)
            checkpoints = {steps: _checkpoint(cluster.folder / f"job-{at}", steps, at)}
            put_with_run(
                cluster.server,
                _stretched(sample("elastic"), steps),
                "default",
                f"job-{at}",
                place,
                checkpoints,
            )

        def measure(view: str, lines: int, density: int = 1) -> Figures:
            drawn = f"() => document.querySelectorAll('ks-chart .swatch').length === {lines}"
            with _opened(browser, cluster, view, drawn, density) as (page, opening):
                frames = page.locator(".u-over").last.evaluate(_PINCH)
                page.screenshot(path=setting.output / f"page-{lines}-lines-{density}x.png")
            return {
                OPENING: opening,
                FRAME: statistics.median(frames),
                SLOW_FRAME: statistics.quantiles(frames, n=20)[-1],
            }

        setting.output.mkdir(parents=True, exist_ok=True)
        compared = "&".join(f"of=jobs/default/job-{at}" for at in range(COMPARED))
        yield {
            OURS: lambda: measure("/jobs/default/job-0", 1 + 3),
            "twice the pixel density": lambda: measure("/jobs/default/job-0", 1 + 3, density=2),
            f"{COMPARED} jobs compared": lambda: measure(f"/compare?{compared}", 2 * COMPARED),
        }


PAGE_JOBS = Case(
    "page-jobs",
    "The page's list of 1,000 jobs",
    _jobs,
    [Target(OPENING, "at most", 3), Target(SEARCH, "at most", 100), Target(SORT, "at most", 100)],
)
PAGE_CURVES = Case(
    "page-curves",
    "The page's curves of 100,000 steps",
    _curves,
    [Target(OPENING, "at most", 5), Target(FRAME, "at most", 34)],
)
