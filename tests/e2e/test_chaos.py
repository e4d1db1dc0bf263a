"""Mixed faults in a seeded order change nothing in the result, and every restart has its explanation."""

import os
import random

import pytest

from tests.chaos import schedule, table, verdict
from tests.chaos.soak import elastic_soak, soak

pytestmark = pytest.mark.usefixtures("native", "tidy")


def survive(kubectl, seed, count, pool=None):
    """With a pool, the job is elastic."""
    print(f"\nTo repeat this soak: make chaos SEED={seed} FAULTS={count}")
    if pool:
        record = elastic_soak(kubectl, pool, schedule.draw(seed, count, schedule.ELASTIC_DECK), print)
    else:
        record = soak(kubectl, schedule.draw(seed, count), print)
    table.show(record)
    complaints = verdict.complaints(record)
    assert not complaints, "\n".join(complaints)
    print(f"Bit-identical to the calm run, and all {record.status['attempt'] - 1} restarts are explained.")


@pytest.mark.slow
@pytest.mark.timeout(0)  # its length is the caller's choice, and every wait has a limit of its own
def test_the_soak(kubectl):
    seed = int(os.environ.get("CHAOS_SEED") or random.randrange(10**6))
    survive(kubectl, seed, int(os.environ.get("CHAOS_FAULTS") or len(schedule.DECK)))


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_the_soak_with_resizes(kubectl, pool):
    seed = int(os.environ.get("CHAOS_SEED") or random.randrange(10**6))
    survive(kubectl, seed, int(os.environ.get("CHAOS_FAULTS") or len(schedule.ELASTIC_DECK)), pool)
