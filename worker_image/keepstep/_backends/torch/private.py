"""Every name of PyTorch's that begins with an underscore. Each has a test that fails when it moves."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch._dynamo  # the first optimizer would import it, which takes seconds of a restart's pause
import torch._utils
import torch.distributed as dist

# One call for hundreds of tensors, where a loop in Python would take longer than a GPU's step.
flatten: Any = torch._utils._flatten_dense_tensors
unflatten: Any = torch._utils._unflatten_dense_tensors
copy_each: Any = torch._foreach_copy_

# What `torch.compile` puts between a module and its parent.
COMPILED = "_orig_mod"
_OF_ANY_MODULE = vars(torch.nn.Module()).keys()


def stored_buffers(module: Any) -> list[str]:
    """Its own that are in its `state_dict`."""
    skipped = module._non_persistent_buffers_set
    return [name for name, each in module._buffers.items() if each is not None and name not in skipped]


def unstored_attributes(module: Any) -> dict[str, Any]:
    """Its plain ones, and its buffers with `persistent=False`."""
    own = {name: each for name, each in vars(module).items() if name not in _OF_ANY_MODULE}
    return own | {
        name: x for name, x in module._buffers.items() if name in module._non_persistent_buffers_set
    }


def has_pre_hooks(module: Any) -> bool:
    return bool(module._forward_pre_hooks)


def buffer_of(module: Any, name: str) -> Any:
    return module._buffers[name]


def is_normalization(module: Any) -> bool:
    return isinstance(module, torch.nn.modules.batchnorm._NormBase)


def has_compiled() -> bool:
    return bool(torch._dynamo.utils.counters["stats"]["unique_graphs"])


@contextmanager
def static_shapes() -> Iterator[None]:
    """Or a second shape would get kernels for any shape, but only in a process that has seen a first."""
    config = torch._dynamo.config
    before, config.automatic_dynamic_shapes = config.automatic_dynamic_shapes, False
    try:
        yield
    finally:
        config.automatic_dynamic_shapes = before


def parts_of(scheduler: Any) -> list[Any]:
    """Of one that is made of other schedulers."""
    return list(getattr(scheduler, "_schedulers", ()))


def stored_parts(state: Any) -> list[Any]:
    return list(state["_schedulers"])


def has_values(tensor: Any) -> bool:
    """Not one that is lazy, or stands in for another while a model is compiled."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return is_plain and not (tensor.is_meta or tensor.is_quantized)


def is_sharded(each: Any) -> bool:
    """Asks by name, since importing these classes takes long, and a script that uses them has done so."""
    kinds = {kind.__name__ for kind in type(each).__mro__ if kind.__module__.startswith("torch.distributed")}
    sharded = {
        "DTensor",
        "FSDPModule",
        "FullyShardedDataParallel",
        "ShardedTensor",
        "ZeroRedundancyOptimizer",
    }
    return bool(kinds & sharded)


def before_rendezvous(hook: Callable[[], None]) -> None:
    """Within `init_process_group`, however the script has imported that."""
    module: Any = dist.distributed_c10d
    rendezvous = module.rendezvous

    def announced(*arguments: Any, **options: Any) -> Any:
        hook()
        return rendezvous(*arguments, **options)

    module.rendezvous = announced


def nccl_group(store: Any, rank: int, size: int) -> Any:
    return dist.ProcessGroupNCCL(store, rank, size)


def gather_into(group: Any, whole: Any, own: Any) -> Any:
    return group._allgather_base(whole, own)
