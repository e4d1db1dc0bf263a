"""Agents that answer rubbish, dawdle or never answer."""

import asyncio
import time
from contextlib import ExitStack
from dataclasses import replace

import pytest

from keepstep.protocol.names import AGENT_PORT, ASSIGNMENT_ANNOTATION
from keepstep.protocol.records import Assignment, checksum_of
from keepstep.protocol.stamps import outranks, stamp_of
from keepstep_operator.manifests.naming import REDELIVERED_ANNOTATION
from keepstep_operator.planning.observed.pods import read_pod
from keepstep_operator.runtime.watches.agents import SILENCE_SECONDS, AgentPoller
from keepstep_operator.runtime.watches.asking import ask
from keepstep_operator.runtime.watches.cache import Cache
from tests.integration.operator.agents import TRAINING, Agent, http_answer
from tests.kubectl import condition, training_job
from tests.proxy import serving
from tests.unit.operator.builders import World, job
from tests.waiting import eventually


def test_only_a_whole_small_timely_report_counts():
    async def ask_all(agents):
        pod = read_pod(World().start().pods["demo-worker-1-1"])
        return await asyncio.gather(*(ask(replace(pod, ip=each.ip)) for each in agents))

    with serving(Agent()) as sound, ExitStack() as servers:
        bad = [
            "drip",
            "silence",
            b"",
            b"\x00\xff" * 999,
            http_answer(b"<html>"),
            http_answer(b" " * 10**6 + b"{}"),
            http_answer(b"{}" + b" " * 9)[:-5],
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n",
            b"HTTP/1.1 200 OK\r\n" + b"A: b\r\n" * 10**5,
            f"HTTP/1.1 302 Found\r\nLocation: http://{sound.ip}:{AGENT_PORT}/\r\n\r\n".encode(),
        ]
        agents = [servers.enter_context(serving(Agent(answer))) for answer in bad]
        reports = asyncio.run(asyncio.wait_for(ask_all([sound, *agents]), 10))
    assert (reports, sound.asked) == ([TRAINING, *[None] * len(bad)], 1)


def test_a_thousand_silent_agents_delay_nobody_else():
    template = read_pod(World().start().pods["demo-worker-1-1"])

    async def scenario(silent, sound):
        heard = asyncio.Event()
        cache = Cache(lambda uid: uid == "sound" and cache.observe(uid).live_reports and heard.set())
        cache.replace_pods([])
        async with asyncio.TaskGroup() as tasks:
            poller = AgentPoller(None, cache, tasks)
            for uid, agent, pods in (("silent", silent, 1000), ("sound", sound, 1)):
                each = job()
                each.metadata.uid = each.metadata.name = uid
                cache.put_job(each)
                for number in range(pods):
                    cache.put_pod(replace(template, uid=f"{uid}{number}", job_uid=uid, ip=agent.ip))
                assert len(poller.track(cache.observe(uid))) == pods
            await asyncio.wait_for(heard.wait(), 2)
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()

    with serving(Agent("silence")) as silent, serving(Agent()) as sound:
        asyncio.run(scenario(silent, sound))
        assert silent.asked <= 8


def test_every_pod_that_a_large_restart_waits_for_is_asked_to_answer_once_it_has_news():
    world, pods = World().start(), 300
    template = replace(read_pod(world.pods["demo-worker-1-1"]), assignment=Assignment(1, "Stop"))

    async def scenario(agent):
        cache = Cache(lambda _: None)
        cache.put_job(world.job)
        for number in range(pods):
            cache.put_pod(pod := replace(template, uid=str(number), ip=agent.ip))
            cache.put_report(pod, replace(TRAINING, attempt=1))
        async with asyncio.TaskGroup() as tasks:
            AgentPoller(None, cache, tasks).track(cache.observe(template.job_uid))
            await asyncio.to_thread(eventually, lambda: agent.asked >= pods)
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()

    with serving(Agent("silence")) as agent:
        asyncio.run(scenario(agent))
        assert eventually(lambda: agent.held == agent.asked)


def test_a_follower_is_heard_on_exactness_and_on_its_notes_while_the_job_trains(served):
    served.apply(training_job("job"))
    leader, follower = served.agent(), served.agent()
    served.run_pods("job", agent=leader, last_agent=follower)
    served.until("job", lambda status: status.get("progress") and follower.asked)
    leader.answer = follower.answer = replace(TRAINING, inexact="")
    served.until("job", lambda status: condition(status, "Exact").get("status") == "True")

    def step_on(status):
        leader.answer = replace(leader.answer, step=leader.asked)
        return status.get("notes")

    follower.answer = replace(TRAINING, inexact="A doubt.", notes={"Data/shards": "Twice."})
    status = served.until("job", step_on)
    assert (status["notes"][0]["message"], condition(status, "Exact")["message"]) == ("Twice.", "A doubt.")
    assert follower.asked < leader.asked


def test_a_pod_is_touched_until_its_assignment_has_reached_it(served):
    served.apply(training_job("late"))
    leader, follower = served.agent(), served.agent()
    served.run_pods("late", agent=leader, last_agent=follower)

    def annotations(index):
        return served.get("pod", f"late-worker-{index}-1")["metadata"]["annotations"]

    served.until("late", lambda status: status.get("progress"))
    follower.answer = replace(
        TRAINING, assignment_checksum=checksum_of(annotations(1)[ASSIGNMENT_ANNOTATION])
    )
    leader.answer = replace(TRAINING, assignment_checksum=checksum_of("{}"))
    first = eventually(lambda: annotations(0).get(REDELIVERED_ANNOTATION))
    eventually(lambda: annotations(0)[REDELIVERED_ANNOTATION] != first)
    assert REDELIVERED_ANNOTATION not in annotations(1)


def test_what_an_agent_does_not_take_becomes_an_annotation_and_one_of_0_2_0_is_sent_nothing(served):
    served.apply(training_job("kept", role={"replicas": 3}))
    old, new = served.agent(), served.agent()
    served.run_pods("kept", replicas=3, agent=old, last_agent=new)

    def told(index):
        return served.get("pod", f"kept-worker-{index}-1")["metadata"]["annotations"][ASSIGNMENT_ANNOTATION]

    old.answer = replace(TRAINING, can_wait=True, inexact="")
    stamp = eventually(lambda: stamp_of(told(2)))
    new.answer = replace(old.answer, assignment_lock=stamp.lock, inexact="Heard.")
    served.until("kept", lambda status: condition(status, "Exact").get("message") == "Heard.")
    served.until("kept", lambda status: status["attempts"][0].get("canWait"))
    served("delete", "pod", "kept-worker-1-1")
    eventually(lambda: all(Assignment.from_json(told(index)).successor == 2 for index in (0, 2)))
    assert (old.sent, Assignment.from_json(new.sent[0]).successor) == ([], 2)
    assert outranks(told(2), new.sent[0])


def test_every_pod_is_asked_from_the_leaders_stall_until_its_own_has_ended():
    pods = [read_pod(each) for each in World().start().pods.values()]

    async def scenario(leader, peer):
        changed = asyncio.Event()
        cache = Cache(lambda _: changed.set())
        cache.replace_pods([])
        cache.put_job(World().start().job)
        for pod, agent in zip(pods, (leader, peer), strict=True):
            cache.put_pod(replace(pod, ip=agent.ip))
            cache.put_report(pod, TRAINING)
        async with asyncio.TaskGroup() as tasks:
            poller = AgentPoller(None, cache, tasks)
            for answer in (replace(TRAINING, stall_seconds=60), TRAINING):
                leader.answer = peer.answer = answer
                while cache.report(pods[1]) != answer:
                    changed.clear()
                    poller.track(cache.observe(pods[0].job_uid))
                    await asyncio.wait_for(changed.wait(), 30)
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()

    with serving(Agent()) as leader, serving(Agent()) as peer:
        asyncio.run(scenario(leader, peer))


@pytest.mark.slow
@pytest.mark.parametrize(
    "answer", [http_answer(b"rubbish"), "drip", "silence"], ids=["rubbish", "drip", "never"]
)
def test_the_job_runs_and_restarts_and_says_that_progress_is_unknown(site, answer):
    site.operator()
    site.apply(training_job("job"))
    site.run_pods("job", agent=site.agent(answer))
    status = site.until("job", lambda status: condition(status, "Progressing"), seconds=30)
    assert (status["phase"], condition(status, "Progressing")["reason"]) == ("Running", "AgentUnreachable")
    site("delete", "pod", "job-worker-1-1")
    site.until("job", lambda status: status["attempt"] == 2, seconds=10)


@pytest.mark.slow
def test_a_report_outlives_a_failed_poll_but_not_a_long_silence(site):
    site.operator()
    site.apply(training_job("job"))
    agent = site.run_pods("job")
    site.until("job", lambda status: condition(status, "Progressing").get("status") == "True")
    agent.answer, began = b"", time.monotonic()
    site.until("job", lambda status: condition(status, "Progressing")["status"] == "Unknown", seconds=20)
    assert time.monotonic() - began > SILENCE_SECONDS
    agent.answer = replace(TRAINING, step=7, warning="a\x00\x1b[31mb\x9b", metrics={"loss": "nan"})
    eventually(lambda: "step: 7" in site("get", "tj", "job", "-o", "yaml"))
