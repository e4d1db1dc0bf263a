"""runPolicy, and the other fields that say when a Kubeflow job restarts and ends."""

from collections.abc import Mapping, Sequence

from keepstep_client.convert.findings import Field
from keepstep_client.kubectl import Json

_LIMITS = ("backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished")
_DROPPED = {
    "cleanPodPolicy": (
        "pods that still run at the end are stopped, and the last attempt's stay for their logs"
    ),
    "managedBy": "MultiKueue is not supported",
    "enableDynamicWorker": "`keepstep scale` saves the job and restarts all workers",
}
# Before there was a runPolicy, these stood in the spec.
FIELDS = (*_LIMITS, *_DROPPED, "suspend", "schedulingPolicy", "successPolicy")
_SCHEDULING = ("minAvailable", "queue", "minResources", "priorityClass", "scheduleTimeoutSeconds")
_GANGS = {"volcano": "Volcano", "scheduler-plugins-scheduler": "Coscheduling"}


def convert_policy(
    old: Field, given: Mapping[str, Field], roles: Json, restart_policies: Sequence[Field], *, queued: bool
) -> Json:
    """`old` is its spec, and `given` has the `FIELDS` from wherever they stood."""
    spec: Json = {}
    for name in (each for each in _LIMITS if each in given):
        spec[name] = given[name].whole(least=int(name == "activeDeadlineSeconds"))
        given[name].changed(f"is spec.{name}" + "; it does not count preemptions" * (name == "backoffLimit"))
    if "suspend" in given and given["suspend"].truth():
        if queued:
            given["suspend"].dropped("Kueue holds a TrainingJob's pods back, and would never resume the job")
        else:
            spec["suspend"] = True
            given["suspend"].changed("is spec.suspend")
    for name in (each for each in _DROPPED if each in given):
        given[name].dropped(_DROPPED[name])
    _restarts(spec, restart_policies)
    _success(given.get("successPolicy", old["successPolicy"]), roles)
    gang = _gang(given.get("schedulingPolicy", old["schedulingPolicy"]), roles, queued=queued)
    if gang and "queue" not in gang:
        old["gang"].changed(f"is set, since the pods name {gang['scheduler']}'s scheduler")
    return spec | ({"gang": gang} if gang else {})


def _restarts(spec: Json, policies: Sequence[Field]) -> None:
    if all(each.value.lower() == "never" for each in policies):
        spec.setdefault("backoffLimit", 0)
    what = "a failure ends the job, a preemption does not"
    if limit := spec.get("backoffLimit", 3):
        what = f"all pods restart together, after any preemption and after {limit} failures"
    for policy in policies:
        policy.changed(f"was {policy.value}; {what}")


def _success(policy: Field, roles: Json) -> None:
    if "ps" in roles:
        ours = "with parameter servers the job has succeeded when its leader has"
        differs = policy.value == "AllWorkers"
    elif "chief" in roles:
        ours, differs = "workers that still run 60 s after the chief has finished are stopped", False
    else:
        ours = "the job has succeeded when every worker has, and not with worker 0 alone"
        differs = policy.value != "AllWorkers" and roles["worker"]["replicas"] > 1
    if differs:
        policy.check(ours)
    elif policy.value is not None:
        policy.dropped(ours)


def _gang(policy: Field, roles: Json, *, queued: bool) -> Json:
    pods = [role["template"]["spec"] for role in roles.values()]
    scheduler = next(filter(None, (_GANGS.get(str(each.get("schedulerName"))) for each in pods)), None)
    gang = {"scheduler": scheduler} if scheduler else {}
    for name, field in policy.fields(_SCHEDULING):
        if name == "queue" and field.value and scheduler != "Coscheduling" and not queued:
            gang = {"scheduler": "Volcano", "queue": str(field.value)}
            field.changed("is spec.gang.queue, under Volcano")
        elif name == "priorityClass" and field.value:
            for pod in pods:
                pod.setdefault("priorityClassName", str(field.value))
            field.changed("is the priorityClassName of each template that has none")
        else:
            field.dropped(
                "spec.gang places all of an attempt's pods or none, and has only a scheduler and a queue"
            )
    return gang
