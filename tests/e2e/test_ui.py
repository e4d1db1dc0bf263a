"""The page in a real browser, left open while a real job is evicted, shrinks, grows, ends and is deleted."""

import re
import shlex
from secrets import token_hex

import pytest
from playwright.sync_api import expect

from bench.page.browser import keepstep_ui
from tests.browsing import browser, chart, figure, inked, page, rows  # noqa: F401
from tests.command import Keepstep
from tests.e2e.elastic import by_index, elastic_job, until_size
from tests.e2e.jobs import hurry
from tests.waiting import eventually

PACED = {"epochs": 120, "steps": 60, "shards": 2, "pace": 0.2}


@pytest.mark.slow
def test_the_page_follows_a_job_through_an_eviction_and_a_resize(kubectl, pool, page, tmp_path, monkeypatch):  # noqa: F811
    # Runs outlive their jobs, and a deleted job is found by its name.
    keepstep, name = Keepstep(kubectl.env), f"watched-{token_hex(2)}"
    with keepstep_ui(env=kubectl.env) as ui:
        page.goto(ui.address)
        expect(page.get_by_role("heading", name="Jobs", exact=True)).to_be_visible()
        pool.offer(2)
        kubectl.apply(
            elastic_job(name, PACED, 2, 1, checkpoints={"everySteps": 50}, objective={"metric": "val_loss"})
        )
        status = until_size(kubectl, name, 2)
        row = rows(page, "jobs").filter(has_text=name)
        expect(row).to_contain_text(re.compile(r"Running.*/ 840.*2/2.*%.*loss", re.S))
        row.get_by_role("link").click()
        expect(figure(page, "Time left")).to_have_text(re.compile(r"\d"))
        expect(figure(page, "Exact")).to_have_text("Yes")

        logs = page.context.new_page()
        logs.goto(f"{ui.origin}/jobs/default/{name}/logs?slot=worker-1")
        starts = logs.get_by_role("log").get_by_text("PROCESS")
        expect(starts).to_have_count(1)

        workers = chart(page, "Workers that train")
        pool.offer(1)
        kubectl.evict(by_index(kubectl, name)[1])
        status = until_size(kubectl, name, 1, after=status)
        expect(figure(page, "Workers")).to_have_text("1/2")
        expect(
            workers.get_by_role("img", name=re.compile("worker-1 was evicted. Paused for .* 0 steps lost"))
        ).to_be_visible()
        pool.offer(2)
        until_size(kubectl, name, 2, after=status)
        expect(workers.get_by_role("img", name="went on with 2 workers")).to_be_visible()
        expect(starts).to_have_count(2)
        logs.close()

        hurry(kubectl, name)
        kubectl.until_phase(name, "Succeeded")
        kubectl("delete", "pods", f"--selector=keepstep.dev/job={name}")
        page.reload()
        expect(page.locator(".title")).to_contain_text("Succeeded")
        expect(rows(page, "Attempts")).to_contain_text(["Finished", "Resized", "Evicted"])
        expect(rows(page, "Checkpoints").first).to_contain_text("900")
        expect(page.get_by_role("button", name="mae")).to_be_visible()  # which only the stored history has
        page.get_by_role("button", name="Step", exact=True).click()
        eventually(
            lambda: (
                (ink := inked(chart(page, "The curve of loss"), "line-0"))
                and ink[0] < 0.02
                and ink[-1] > 0.98
            )
        )

        kubectl("delete", "trainingjob", name)
        expect(page.get_by_role("note")).to_contain_text("This job was deleted")
        expect(chart(page, "The curve of loss")).to_be_visible()
        monkeypatch.chdir(tmp_path)
        keepstep(
            *shlex.split(page.get_by_role("group", name="Get the best").locator("code").inner_text())[1:]
        )
        assert (tmp_path / f"{name}-best/run.json").exists()
