"""Counts the pages that each step faults in, of the 2,048 that its tensor has."""

import json
import resource

import torch

import keepstep

keepstep.init(framework="torch")
faults = []
for step in range(40):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    # Each is larger than any that was freed, so by itself glibc would never put it where an earlier one was.
    torch.ones((2 << 20) + 2048 * step)
    faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
print("RESULT", json.dumps(faults))
