"""The page's documents about the runs that the command line names. The browser cannot name another."""

import os
import time
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path

from keepstep_client.kubectl import Json, Kubectl
from keepstep_client.ui.documents import stored
from keepstep_client.ui.documents.problems import NoRunError
from keepstep_client.ui.feeds import Feeds, Reading
from keepstep_client.ui.sources import changes, folders, stores
from keepstep_client.ui.sources.run import Run

# A store is not asked as often as a folder is looked at.
STORE_SECONDS = 30


class Runs:
    def __init__(self, feeds: Feeds, targets: Sequence[str], kubectl: Kubectl, endpoint: str | None) -> None:
        """Each target is a run's URL, its folder, or a folder of runs."""
        self._feeds, self._kubectl, self._endpoint = feeds, kubectl, endpoint
        self._targets = [each.rstrip("/") if "://" in each else os.path.abspath(each) for each in targets]

    def places(self) -> dict[str, str]:
        """By a name that is the shortest end of the place which no other has."""
        found = (
            [target] if "://" in target else map(str, folders.runs_in(Path(target)))
            for target in self._targets
        )
        places = list(dict.fromkeys(place for each in found for place in each))
        return {_shortest_end(place, places): place for place in places}

    def about(self) -> Reading[Json]:
        return Reading({"shows": "runs", "context": None})

    def all(self) -> Reading[Json]:
        return Reading({"rows": [{"name": name, "place": place} for name, place in self.places().items()]})

    def stored(self, name: str) -> Reading[bytes]:
        if (place := self.places().get(name)) is None:
            return Reading(error=NoRunError(f"There is no run {name} in {', '.join(self._targets)}."))
        version, read = self._reader(place)
        return self._feeds.read(place, partial(changes.on_change, version, lambda: stored.encoded(read())))

    def _reader(self, place: str) -> tuple[Callable[[], Hashable], Callable[[], Run]]:
        from_store = partial(stores.read, place, self._kubectl, self._endpoint)
        if "://" in place or folders.is_laid_out_as_a_store(Path(place)):
            return lambda: time.monotonic() // STORE_SECONDS, from_store
        return partial(folders.version, Path(place)), partial(folders.read, Path(place))


def _shortest_end(place: str, places: Sequence[str]) -> str:
    parts = place.split("/")
    ends = ("/".join(parts[-count:]) for count in range(1, len(parts)))
    return next((end for end in ends if sum(each.endswith(f"/{end}") for each in places) == 1), place)
