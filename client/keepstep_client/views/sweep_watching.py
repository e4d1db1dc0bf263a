"""`keepstep watch sweep/NAME`: the leaderboard as it changes, or in a pipe a line for each change."""

from collections.abc import Iterable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from keepstep_client.status import SweepStatus
from keepstep_client.text import printable
from keepstep_client.views import leaderboard


def show(statuses: Iterable[SweepStatus], console: Console) -> SweepStatus:
    """Returns the last, whose leaderboard stays."""
    states: dict[str, str] = {}
    with Live(console=console, auto_refresh=False, transient=True) as live:
        for sweep in statuses:
            if console.is_terminal:
                live.update(Text(leaderboard.as_text(sweep), no_wrap=True), refresh=True)
            for trial in () if console.is_terminal else sweep.trials:
                if states.get(trial.job) != trial.state:
                    states[trial.job] = trial.state
                    values = " ".join(f"{name}={value}" for name, value in trial.parameters.items())
                    console.out(printable(f"{trial.job}: {trial.state}  {values}"), highlight=False)
            if sweep.is_over:
                break
    console.out(leaderboard.as_text(sweep), highlight=False)
    return sweep
