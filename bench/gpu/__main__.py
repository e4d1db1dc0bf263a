"""The cases that need a GPU, on a machine that may have nothing else of what `make bench` needs."""

import sys
from pathlib import Path

from rich.console import Console

from bench.case import Setting
from bench.gpu.cases import ON_A_GPU
from bench.measuring import measure
from bench.showing import show

console = Console(width=110, highlight=False, markup=False)
for case in (each for each in ON_A_GPU if each.name in sys.argv[1:] or not sys.argv[1:]):
    show(case, measure(case, Setting(Path("build/bench")), case.runs, console.print), console)
