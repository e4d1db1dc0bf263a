"""Which runs `runs delete` must leave to the jobs and sweeps that are not over."""

import pytest

from keepstep_agent.storage import open_store
from keepstep_agent.storage.location import Location
from keepstep_client.checkpoints.results import Results
from keepstep_client.checkpoints.runs import require_deletable
from keepstep_client.errors import KeepstepError


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("next", lambda url: {"checkpoints": {"run": "old"}}),
        ("next", lambda url: {"warmStart": {"url": f"{url}/checkpoints/000001-000000000001"}}),
        ("next", lambda url: {"warmStart": {"job": "search-1"}}),
        ("next", lambda url: {"warmStart": {"sweep": "search"}}),
        ("next", lambda url: {"template": {"spec": {"warmStart": {"run": "old"}}}}),
        ("search", lambda url: {"template": {"spec": {}}}),
    ],
    ids=["goes on", "url", "job", "sweep", "later trials", "own trial"],
)
def test_a_run_that_only_a_spec_names_so_far_is_kept(tmp_path, name, spec):
    (tmp_path / "old").mkdir()
    run = Results(open_store(Location(str(tmp_path / "old"))))
    run.store.create("writers/000001.fence", b"")
    trial = {
        "metadata": {"name": "search-1", "labels": {"keepstep.dev/sweep": "search"}},
        "spec": {},
        "status": {"phase": "Succeeded", "run": {"url": run.store.url}},
    }
    user = {"metadata": {"name": name}, "spec": spec(run.store.url)}
    with pytest.raises(KeepstepError, match=f"{name} is Pending and needs"):
        require_deletable(run, [trial, user])
    unrelated = {"metadata": {"name": "other"}, "spec": {"warmStart": {"run": "older"}}}
    require_deletable(run, [trial, user | {"status": {"phase": "Failed"}}, unrelated])
