"""Gives every worker the leader's history, since they may log different numbers and any of them may save."""

import zlib

from keepstep._core.cluster.collective import Collective
from keepstep._core.reporting.summary import BLOCK


class SharedHistory:
    """For one attempt."""

    def __init__(self, lines: list[str], collective: Collective, *, has_survivors: bool) -> None:
        self._lines, self._collective, self._may_differ = lines, collective, has_survivors
        # So many entries are the same on all workers, unless one has lived on with its own.
        self._shared = len(lines)

    @property
    def is_due(self) -> bool:
        """Or it would all be left for a pause."""
        return len(self._lines) - self._shared >= BLOCK

    def share(self) -> None:
        """All workers call it together."""
        lines, start = self._lines, self._alike() if self._may_differ else self._shared
        own = "\n".join(lines[start:]).encode()
        if (news := self._collective.from_leader(own)) != own:
            lines[start:] = news.decode().splitlines()
        self._shared, self._may_differ = len(lines), False

    def _alike(self) -> int:
        """As a rule, only what was logged since the last sharing differs."""
        count = max(0, min(self._collective.gather(self._shared)) - 2 * BLOCK)
        checksums = self._collective.gather(zlib.crc32("\n".join(self._lines[:count]).encode()))
        return count if len(set(checksums)) == 1 else 0
