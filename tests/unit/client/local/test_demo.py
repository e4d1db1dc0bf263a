"""The demo's course, and that it claims no success that it has not seen. tests/e2e runs it on a cluster."""

import json
from contextlib import nullcontext

import pytest

from keepstep.protocol.records import Report
from keepstep_client.errors import KeepstepError
from keepstep_client.local import commands, demo, lifecycle

TOTAL = 100


class Cluster:
    """Its job makes a step for each look at it, and resizes as soon as a node is cordoned or uncordoned."""

    def __init__(self):
        self.step, self.sizes, self.acts = 0, [2], []
        self.grows, self.fails, self.calm_checksum = True, False, "abc"

    def run(self, _program, _namespace, *words, **_):
        match words:
            case ("get", "trainingjob", name, "-o", "json"):
                return json.dumps(self.job(name))
            case ("get", "--raw", _):
                return Report(step=self.step, total_steps=TOTAL).to_json()
            case ("get", "pod", "fashion-worker-1-1", _):
                return "node-2"
            case ("logs", pod):
                return f"Checksum {self.calm_checksum if 'calm' in pod else 'abc'}\n"
            case ("cordon" | "uncordon" as act, "node-2"):
                self.acts.append((act, self.step))
                self.sizes += [1] if act == "cordon" else [2] * self.grows
        return ""

    def job(self, name):
        self.step += 1
        phase = "Failed" if self.fails and self.acts else "Succeeded" if self.step >= TOTAL else "Running"
        times = {"firstStepTime": "2026-01-01T00:00:02Z", "lastStepTime": "2026-01-01T00:00:00Z"}
        attempts = [{"number": at, "workers": each, **times} for at, each in enumerate(self.sizes, 1)]
        status = {
            "phase": phase,
            "workers": self.sizes[-1],
            "attempts": [*({**each, "cause": "Resized"} for each in attempts[:-1]), attempts[-1]],
            "progress": {"step": self.step, "metrics": {"val_accuracy": "0.87"}},
            "checkpoint": {"url": "s3://run"},
        }
        return {"metadata": {"name": name}, "status": status}


@pytest.fixture
def cluster(monkeypatch):
    cluster = Cluster()
    monkeypatch.setattr(commands, "run", cluster.run)
    monkeypatch.setattr(lifecycle, "is_up", lambda: True)
    monkeypatch.setattr(lifecycle, "up", lambda _: {})
    monkeypatch.setattr(demo, "POLL_SECONDS", 0)
    monkeypatch.setattr(demo, "page", lambda _: nullcontext(""))
    return cluster


def test_the_job_trains_for_a_while_at_each_size(cluster, capsys):
    demo.run_demo(keep=False)
    assert cluster.acts == [("cordon", 11), ("uncordon", 22)]
    assert "2.0 s, 2.0 s\nWorkers        2 → 1 → 2\nChecksum       abc\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ({"calm_checksum": "abd"}, "checksum abc, but the calm run's abd"),
        ({"calm_checksum": ""}, "fashion-calm has printed no checksum"),
        ({"grows": False}, "Its workers were 2 → 1."),
        ({"fails": True}, "The job fashion failed"),
    ],
)
def test_it_fails_with_the_reason_and_gives_the_node_back(cluster, trouble, words):
    vars(cluster).update(trouble)
    with pytest.raises(KeepstepError, match=words):
        demo.run_demo(keep=False)
    assert cluster.acts[-1][0] == "uncordon"
