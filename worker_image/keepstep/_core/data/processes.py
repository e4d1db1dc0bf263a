"""Loads batches in forked processes, which take turns."""

import contextlib
import multiprocessing
import signal
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from multiprocessing.connection import Connection
from typing import TypeVar, cast

Order = TypeVar("Order")
Loaded = TypeVar("Loaded")


@contextlib.contextmanager
def in_processes(
    load: Callable[[Order], Loaded], orders: Iterator[Order], number: int
) -> Iterator[Callable[[Order], Loaded]]:
    """Gives a `load` that must get these orders in turn.

    Each process goes through its own copy of `orders`, until its pipe is full.
    """
    forks, readers = multiprocessing.get_context("fork"), list[Connection]()

    def work(first: int, writer: Connection) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        for reader in readers:  # so that the pipe breaks if the parent dies
            reader.close()
        with contextlib.suppress(BrokenPipeError, KeyboardInterrupt):
            for order in islice(orders, first, None, number):
                writer.send(load(order))

    def receive(turns: Iterator[Connection], order: Order) -> Loaded:
        try:
            return cast(Loaded, next(turns).recv())
        except (EOFError, OSError):  # it has ended; if for a fault of the script, that comes again here
            return load(order)

    with contextlib.ExitStack() as stack:
        for first in range(number):
            reader, writer = forks.Pipe(duplex=False)
            readers.append(stack.enter_context(reader))
            process = forks.Process(target=work, args=(first, writer), daemon=True)
            with writer:
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        yield partial(receive, cycle(readers))
