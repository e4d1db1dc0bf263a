"""What is costly to read is read again only when something cheap says that it has changed."""

from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

from keepstep_client.ui.feeds import Pause

T = TypeVar("T")


def on_change(version: Callable[[], Hashable], read: Callable[[], T], pause: Pause) -> Iterator[T]:
    seen = version()
    yield read()
    while pause(1):
        if seen != (seen := version()):
            yield read()
