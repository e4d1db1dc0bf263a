"""Counts the pages that a step faults in, of the 6,000 that its tensors have."""

import json
import resource

import torch

import keepstep

keepstep.init(framework="torch")
faults = []
for _ in range(20):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    activations = [torch.ones(1 << 20) for _ in range(6)]
    del activations
    faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
print("RESULT", json.dumps(faults))
