"""`keepstep watch`: a picture that is drawn anew on a terminal, and else a line for each piece of news."""

import time
from collections.abc import Iterable, Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from keepstep_client.diagnose.restarts import restarts_of
from keepstep_client.following import Moment
from keepstep_client.status import Note
from keepstep_client.text import duration, fraction, printable, values
from keepstep_client.views import chart, sizes

WIDEST = 100
CHART_HEIGHT = 7
RESTARTS_SHOWN = 3
LINE_SECONDS = 10

_COLOURS = {"Running": "green", "Succeeded": "green", "Failed": "red"}


def show(moments: Iterable[Moment], console: Console) -> Moment:
    """Returns the last."""
    if not console.is_terminal or console.is_dumb_terminal:
        news = News()
        for moment in moments:
            for line in news.of(moment):
                print(f"{time.strftime('%H:%M:%S')} {printable(line)}", flush=True)
        return moment
    with Live(console=console, auto_refresh=False) as live:
        for moment in moments:
            live.update(picture(moment, min(console.width, WIDEST)), refresh=True)
    return moment


def picture(moment: Moment, width: int) -> RenderableType:
    job, restarts = moment.job, restarts_of(moment.job)
    phase = Text(job.phase, f"bold {_COLOURS.get(job.phase, 'yellow')}")
    parts: list[RenderableType] = [
        Text.assemble((job.name, "bold"), "  ", phase, "  ", printable(job.message))
    ]
    if moment.step is not None:
        words, row = _progress(moment), Table.grid(padding=(0, 2))
        if moment.total_steps:
            bar = ProgressBar(
                moment.total_steps, moment.step, max(10, width - len(words) - 2), complete_style="cyan"
            )
            row.add_row(bar, Text(words))
        parts += [row if moment.total_steps else Text(words), Text(values(moment.metrics))]
    if size := sizes.now(job):
        parts.append(Text(printable(size), "yellow" if job.workers_now < job.workers else ""))
    if history := sizes.over_time(job):
        parts.append(Text(f"Workers: {history}", "dim"))
    marks = [each.ended.last_step for each in restarts if each.ended.last_step is not None]
    if curve := chart.area(moment.losses, width, CHART_HEIGHT, moment.total_steps or moment.step or 0, marks):
        parts += [Text(), *curve]
    if job.checkpoint:
        parts += [Text(), Text(f"Step {job.checkpoint.step} is stored.", "dim")]
    parts += [Text(printable(str(each)), "yellow") for each in restarts[-RESTARTS_SHOWN:]]
    parts += [Text(printable(f"Note: {each.message}"), "bold yellow") for each in job.notes]
    return Group(*parts)


class News:
    def __init__(self) -> None:
        self._state, self._stepped_at = "", float("-inf")
        self._step: int | None = None
        self._size: str | None = None
        # By attempt, the cause. That of a kill may be corrected.
        self._told: set[tuple[int, str | None]] = set()
        self._notes: list[Note] = []

    def of(self, moment: Moment) -> Iterator[str]:
        job = moment.job
        for restart in restarts_of(job):
            news = restart.ended.number, restart.ended.cause
            if (restart.pause is not None or job.is_over) and news not in self._told:
                self._told.add(news)
                yield str(restart)
        yield from (f"No longer holds: {each.message}" for each in self._notes if _is_gone(each, job.notes))
        yield from (f"Note: {each.message}" for each in job.notes if each not in self._notes)
        self._notes = job.notes
        if self._size != (size := sizes.now(job)) and size:
            self._size = size
            yield size
        is_due = job.is_over or time.monotonic() - self._stepped_at > LINE_SECONDS
        if is_due and moment.step not in (self._step, None):
            self._step, self._stepped_at = moment.step, time.monotonic()
            yield f"{_progress(moment)}  {values(moment.metrics)}".rstrip()
        if self._state != (state := f"{job.phase}: {job.message}"):
            self._state = state
            yield state


def _is_gone(note: Note, notes: Iterable[Note]) -> bool:
    return all((each.topic, each.subject) != (note.topic, note.subject) for each in notes)


def _progress(moment: Moment) -> str:
    words = [f"step {fraction(moment.step, moment.total_steps)}"]
    if moment.pace and not moment.job.is_over:
        words.append(f"{moment.pace:.3g} steps/s" if moment.pace < 1000 else f"{moment.pace:.0f} steps/s")
    if moment.seconds_left is not None:
        words.append(f"ETA {duration(moment.seconds_left)}")
    return "  ".join(words)
