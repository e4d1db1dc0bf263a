"""A process that was started ahead of its attempt imports all it needs, and waits in `init`."""

import ctypes
import gc
import importlib
import os
import resource
import time
from collections.abc import Callable
from typing import Any

from keepstep._core.cluster.membership import Membership
from keepstep._core.errors import CalledOffError
from keepstep.protocol import names
from keepstep.protocol.folder import AttemptFolder, read_assignment, read_record
from keepstep.protocol.gpus import DRIVER
from keepstep.protocol.records import Action, Assignment, StoreState
from keepstep.protocol.slot import Slot

POLL_SECONDS = 0.01


def wait_if_early(*, may_warm_up: bool) -> dict[str, Any]:
    """Returns the fields of `Progress` that say whether the next attempt's process can do the same.

    It must come before the framework's runtime starts, which takes the GPU's memory and the port.
    """
    if names.POD_DIR not in os.environ or not (folder := AttemptFolder.from_environment()).started.exists():
        return {}
    importlib.import_module("multiprocessing.queues")  # which the framework would load inside the pause
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    told = read_assignment()
    if names.STANDBY in os.environ and may_warm_up and told and told.joins and told.default_shards:
        os.environ[names.DEFAULT_SHARDS] = str(told.default_shards)
    elif names.STANDBY in os.environ:
        gc.collect()  # or a full collection falls due while the first step is traced
        if Membership.from_environment().process:
            wait_for_release(folder)
        else:
            folder.waiting.touch()
            wait_for_release(folder).waiting.touch()
    elif _has_changed_its_peers():
        return {}
    return {"can_wait": True, "waiting_bytes": None if holds_a_gpu() else peak_bytes}


def wait_for_release(first: AttemptFolder) -> AttemptFolder:
    """Until the launcher lets the script go on in that attempt or a later one, whose environment it gets."""
    found = first
    while not (assignment := read_record(found.released, Assignment)):
        time.sleep(POLL_SECONDS)
        if (told := read_assignment()) and told.attempt > found.attempt:
            found = AttemptFolder(first.pod_dir, told.attempt)
    os.environ.pop(names.STANDBY, None)
    os.environ.update(
        {**assignment.variables_for(Slot.from_environment()), names.ATTEMPT: str(found.attempt)}
    )
    return found


def require_wanted(folder: AttemptFolder) -> None:
    if (told := read_assignment()) and (told.action == Action.STOP or told.attempt > folder.attempt):
        raise CalledOffError


def resumed_step(folder: AttemptFolder, meanwhile: Callable[[], None] = lambda: None) -> int:
    while (store := read_record(folder.store_state, StoreState)) is None or store.resumed_step is None:
        meanwhile()
        # A process that waited joins its peers while the agent restores.
        if not folder.released.exists():
            raise RuntimeError("The agent has not restored the pod's checkpoint, so training cannot start.")
        time.sleep(POLL_SECONDS)
    return store.resumed_step


def holds_a_gpu() -> bool:
    """Whether any library in this process has made a CUDA context. Asking loads and initializes nothing."""
    try:
        driver = ctypes.CDLL(DRIVER, mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    count, flags, active = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    driver.cuDeviceGetCount(ctypes.byref(count))  # it stays 0 before cuInit
    return any(
        driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active)) or active.value
        for device in range(count.value)
    )


def _has_changed_its_peers() -> bool:
    """Such a script needs the addresses before `init`."""
    assignment = read_assignment()
    return (
        assignment is None or assignment.cluster != Membership.parse(os.environ.get(names.TF_CONFIG)).cluster
    )
