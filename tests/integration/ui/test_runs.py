"""Runs' folders in a real browser, on a machine without kubectl."""

import ast
import json
import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from playwright.sync_api import expect

from bench.page.browser import keepstep_ui
from tests.browsing import MARKUP, chart, figure, inked, is_cut, overflows, point_at, rows, step_pointed_at
from tests.waiting import eventually
from tests.workers import run_workers

FIXTURES = Path(__file__).parents[2] / "fixtures"
ODD_NAME = "it's <b> 50% #1?"
# Notes the width of each. A chart's lines come last.
STROKES = """const { prototype } = CanvasRenderingContext2D, { stroke } = prototype;
window.strokes = [];
prototype.stroke = function (...path) { strokes.push(this.lineWidth); stroke.apply(this, path); };"""


@pytest.fixture(scope="module")
def folder(runs, tmp_path_factory):
    return shutil.copytree(runs, tmp_path_factory.mktemp("project") / ".keepstep")


@pytest.fixture(scope="module")
def ui(folder):
    stored = (FIXTURES / "runs-0.2.0/arrays", FIXTURES / "format-1/run")
    with keepstep_ui(folder.parent, *stored, env={"PATH": ""}) as ui:
        yield ui


def history_of(checkpoint):
    return [json.loads(line) for line in (checkpoint / "history.jsonl").read_text().splitlines()]


def test_a_run_shows_both_stages_and_its_best_checkpoint(page, ui, folder):
    history = history_of(folder / "calm/1000")
    losses = {each["step"]: each["metrics"]["loss"] for each in history if "loss" in each["metrics"]}
    best = min(
        (each for each in history if "val_loss" in each["metrics"]), key=lambda x: x["metrics"]["val_loss"]
    )
    page.goto(ui.address)
    page.get_by_role("link", name="calm").click()
    expect(figure(page, "Step")).to_have_text("1,000")
    expect(figure(page, "Exact")).to_have_text("Yes")
    assert page.url == f"{ui.origin}/runs/calm", "without the key"

    point_at(loss := chart(page, "The curve of loss"), 0.75)
    step = step_pointed_at(loss)
    assert step == pytest.approx(750, abs=2)
    assert float(loss.locator(".value").first.inner_text()) == pytest.approx(losses[step], rel=1e-3)
    assert step_pointed_at(chart(page, "The curve of norm")) == step

    expect(rows(page, "Checkpoints").filter(has_text="Best")).to_contain_text(f"{best['step']:,}")
    page.get_by_role("button", name="Copy").click()
    expect(page.locator(".has-copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == f"keepstep.load('{folder}/calm/{best['step']}')"


@pytest.mark.slow
def test_a_zoom_by_mouse_or_keys_holds_for_all_charts_and_survives_a_reload(page, ui):
    def shown():
        return [float(each) for each in re.findall(r"(?:from|to)=([\d.]+)", page.evaluate("location.search"))]

    page.goto(ui.at("/runs/calm"))
    point_at(loss := chart(page, "The curve of loss"), 0.2)
    page.mouse.down()
    point_at(loss, 0.4)
    page.mouse.up()
    assert eventually(shown) == pytest.approx([200, 400], abs=2)
    page.get_by_role("button", name="Log scale").click()
    page.reload()
    point_at(norm := chart(page, "The curve of norm"), 0.5)
    assert step_pointed_at(norm) == pytest.approx(300, abs=2)
    expect(page.get_by_role("button", name="Log scale")).to_have_attribute("aria-pressed", "true")

    for key, expected in (("+", [250, 350]), ("ArrowRight", [270, 370]), ("0", [])):
        norm.get_by_role("group").press(key)
        eventually(lambda expected=expected: shown() == pytest.approx(expected, abs=2), explain=shown)


def test_nan_is_marked_and_not_drawn_and_names_stay_text(page, ui, folder):
    shutil.copytree(folder / "diverged", folder / ODD_NAME)
    page.goto(ui.address)
    page.get_by_role("link", name=ODD_NAME).click()
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text(ODD_NAME)
    loss = chart(page, "The curve of loss")
    expect(loss.get_by_role("img", name="loss is NaN here")).to_be_visible()
    assert inked(loss, "line-0")[-1] == pytest.approx(0.6, abs=0.01)
    expect(page.get_by_role("button", name=MARKUP)).to_be_visible()
    assert page.locator("main img, main h1 b").count() == 0
    (argument,) = ast.parse(page.locator(".copyable code").inner_text()).body[0].value.args
    assert Path(argument.value).parent == folder / ODD_NAME


def test_runs_are_compared_by_keyboard_beside_the_parameters_that_differ(page, ui):
    page.goto(ui.address)
    for name in ("calm", "diverged"):
        page.get_by_role("checkbox", name=f"Compare {name}").press("Space")
    page.get_by_role("link", name="Compare 2").press("Enter")
    page.reload()
    differences = page.get_by_role("table", name="Differences")
    expect(differences.get_by_role("columnheader")).to_have_text(
        ["Name", "metric", "nan_from", "rate", "steps"]
    )
    expect(rows(page, "Differences").first.get_by_role("cell")).to_contain_text(
        ["calm", "", "", "0.005", "1000"]
    )
    curves = chart(page, "The curves of val_loss")
    expect(curves.locator(".tag")).to_have_count(2)
    assert [inked(curves, each)[-1] for each in ("line-0", "line-1")] == pytest.approx([1, 0.1], abs=0.01)
    for width in (1280, 1010):
        page.set_viewport_size({"width": width, "height": 700})
        assert not is_cut(differences)
    page.set_viewport_size({"width": 380, "height": 700})
    eventually(lambda: not overflows(page))


@pytest.mark.slow
@pytest.mark.parametrize("options", ["", "log=1", "smooth=1"])
def test_extreme_values_are_drawn(page, ui, folder, options):
    curves = {
        "explodes": [10.0 ** (3 * step) for step in range(100)],
        "float32": [1, 2, 3e38, 1],
        "largest": [-1.7e308, 1.7e308, 1],
        "vanishes": [10.0 ** (-3 * step) for step in range(100)],
        "tiny": [1e-40, 3e-40, 2e-40],
        "constant": [0.001] * 3,
        "nearly_constant": [1, 1 + 2e-16, 1 + 4e-16, 1],
        "large_and_constant": [1e20] * 3,
        "__proto__": [5],
    }
    undrawn = {"never_finite": ["nan", "inf"], "zero": [0, 0], "list": [[1, 2]]}
    entries = (
        {"stage": 0, "step": step, "metrics": {name: value}}
        for name, values in (curves | undrawn).items()
        for step, value in enumerate(values, 1)
    )
    checkpoint = shutil.copytree(folder / "diverged/100", folder / "extreme/100", dirs_exist_ok=True)
    (checkpoint / "history.jsonl").write_text("\n".join(map(json.dumps, entries)))
    page.goto(ui.at(f"/runs/extreme?{'&'.join(f'metric={each}' for each in curves | undrawn)}&{options}"))
    expect(chart(page, "The curve of never_finite").locator(".value")).to_have_text("∞")
    assert [name for name in curves if not inked(chart(page, f"The curve of {name}."), "line-0")] == []


@pytest.mark.slow
def test_on_a_denser_screen_labels_keep_their_size_and_long_curves_their_quick_stroke(browser, ui, folder):
    checkpoint = shutil.copytree(folder / "diverged/100", folder / "long/100")
    entries = ({"stage": 0, "step": step, "metrics": {"loss": step % 7}} for step in range(3000))
    (checkpoint / "history.jsonl").write_text("\n".join(map(json.dumps, entries)))
    sizes = []
    for density in (1, 2):
        with closing(browser.new_page(device_scale_factor=density)) as page:
            page.add_init_script(STROKES)
            page.goto(ui.at("/runs/long"))
            canvas = chart(page, "The curve of loss").locator("canvas")
            sizes.append(canvas.evaluate("(canvas) => parseFloat(canvas.getContext('2d').font)") / density)
            assert page.evaluate("strokes.at(-1)") == 1
    assert sizes[0] == sizes[1]


def test_what_0_2_0_stored_opens(page, ui):
    page.goto(ui.at("/runs/arrays"))
    expect(figure(page, "Step")).to_have_text("5")
    page.goto(ui.at("/runs/run"))
    expect(chart(page, "The curve of total").locator(".value")).to_have_text("4")
    expect(figure(page, "Exact")).to_have_text("Unknown")  # its job may have known better
    expect(page.locator(".copyable code")).to_contain_text(
        f"keepstep checkpoints pull {FIXTURES}/format-1/run "
    )


@pytest.mark.slow
def test_a_run_is_followed_from_before_its_first_checkpoint_to_its_damage_and_deletion(page, ui, folder):
    (folder / "new/.keepstep-work").mkdir(parents=True)
    page.goto(ui.at("/runs/new"))
    expect(page.get_by_text("There are no checkpoints")).to_be_visible()
    assert run_workers("descends.py", folder / "new", 1, 40, forked=False).code == 0
    expect(figure(page, "Step")).to_have_text("100")

    (folder / "new/100/history.jsonl").unlink()
    expect(page.get_by_role("alert")).to_contain_text("Checkpoint 100 is damaged")
    shutil.rmtree(folder / "new")
    expect(page.get_by_role("alert").first).to_contain_text(re.compile("deleted.*no run new", re.S))


@pytest.mark.slow
def test_the_theme_follows_the_system_unless_it_is_switched(page, ui):
    def is_dark():
        return (
            int(re.search(r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor"))[0]) < 50
        )

    page.emulate_media(color_scheme="dark")
    page.goto(ui.at("/runs/calm"))
    expect(loss := chart(page, "The curve of loss")).to_be_visible()
    assert is_dark()
    page.get_by_role("button", name="Switch to the light theme").click()
    eventually(lambda: not is_dark() and inked(loss, "line-0"))
    page.reload()
    expect(page.get_by_role("button", name="Switch to the dark theme")).to_be_visible()


@pytest.mark.slow
def test_without_the_key_or_the_command_the_page_says_what_to_do(page, runs):
    with keepstep_ui(runs / "calm") as ui:
        page.goto(f"{ui.origin}/runs/calm")
        expect(page.get_by_role("alert")).to_contain_text("Open the whole address")
        page.goto(ui.address)
        expect(figure(page, "Step")).to_have_text("1,000")
    expect(page.get_by_role("alert")).to_contain_text("Start keepstep ui again")
    expect(figure(page, "Step")).to_have_text("1,000")
