"""`keepstep ui` in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from bench.page.browser import chromium

MARKUP = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running, so nothing can be installed from conda-forge meanwhile."""
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """The test fails if the page raises, breaks its own content policy, or asks any host but this one."""
    context = browser.new_context(
        viewport={"width": 1280, "height": 900}, permissions=["clipboard-read", "clipboard-write"]
    )
    page, faults = context.new_page(), []
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
    page.on(
        "request", lambda sent: re.match(r"http://127\.0\.0\.1:|file:", sent.url) or faults.append(sent.url)
    )
    yield page
    context.close()
    assert faults == []


def rows(page, table):
    return page.get_by_role("table", name=table).locator("tbody tr")


def figure(page, name):
    return (
        page.locator(".figures > div")
        .filter(has=page.locator("dt").get_by_text(name, exact=True))
        .locator("dd")
        .first
    )


def chart(page, name):
    return page.locator("ks-chart").filter(has=page.get_by_role("group", name=name))


def point_at(chart, share):
    """Moves the mouse to that share of the chart's width."""
    chart.scroll_into_view_if_needed()
    box = chart.locator(".u-over").bounding_box()
    chart.page.mouse.move(box["x"] + share * box["width"], box["y"] + box["height"] / 2)


def step_pointed_at(chart):
    expect(chart.locator(".position")).to_contain_text("step")
    return int(re.search(r"step ([\d,]+)", chart.locator(".position").inner_text())[1].replace(",", ""))


def inked(chart, colour):
    """The shares of the chart's width at which its canvas has a line in that colour of the theme."""
    return chart.evaluate(_INKED, colour)


def is_cut(table):
    return table.evaluate("(table) => table.offsetWidth > table.parentElement.offsetWidth")


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


_INKED = """(chart, name) => {
    const hex = getComputedStyle(chart).getPropertyValue(`--${name}`).trim();
    const wanted = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));
    const { offsetLeft, offsetWidth } = chart.querySelector(".u-over");
    const canvas = chart.querySelector("canvas");
    const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
    copy.drawImage(canvas, 0, 0);
    const { data } = copy.getImageData(offsetLeft, 0, offsetWidth, canvas.height), found = new Set();
    for (let at = 0; at < data.length; at += 4) {
        if (data[at + 3] > 90 && wanted.every((each, part) => Math.abs(data[at + part] - each) < 30)) {
            found.add((at / 4) % offsetWidth / offsetWidth);
        }
    }
    return [...found].sort((one, other) => one - other);
}"""
