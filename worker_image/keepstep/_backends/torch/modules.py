"""A module in the state: its tensors, the settings that a loop changes, and what the script declared."""

import inspect
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import torch
from torch.nn.parallel import DataParallel, DistributedDataParallel

from keepstep._backends.common.attributes import Attributes
from keepstep._backends.common.state import SHARDED
from keepstep._backends.torch import private
from keepstep._backends.torch.configurations import (
    Configurations,
    configurations_in,
    held_by,
    is_configuration,
)
from keepstep._core.checkpoint.codec import Tensors
from keepstep._core.errors import UnsupportedError
from keepstep._core.state.code_digests import digest_of, is_users
from keepstep._core.state.declaration import Part

_NO_SETTINGS = ("training", "inplace")


def unwrapped(module: Any) -> Any:
    """A checkpoint is the same with or without `DistributedDataParallel` and `torch.compile`."""
    if isinstance(module, (DataParallel, DistributedDataParallel)):
        return unwrapped(module.module)
    return (
        unwrapped(inner)
        if (inner := dict(module.named_children()).get(private.COMPILED)) is not None
        else module
    )


def tensors_of(module: Any) -> dict[str, Any]:
    """By their usual names. Tied weights are one object."""
    found = unwrapped(module).state_dict(keep_vars=True).items()
    return {_plain(name): each for name, each in found if _is_weight(name, each)}


def assign(module: Any, tensors: Tensors) -> None:
    """Through `load_state_dict`, whose hooks may keep a tensor in another form."""
    stored = unwrapped(module).state_dict()
    stored.update({name: tensors[_plain(name)] for name in stored if _plain(name) in tensors})
    unwrapped(module).load_state_dict(stored)


class _Attributes(Attributes):
    def _of(self, layer: Any) -> dict[str, Any]:
        return private.unstored_attributes(layer) | {"class": type(layer)}

    def _may_be_cache(self, name: str, value: Any) -> bool:
        if is_configuration(value):  # or a model's output, which is a dataclass too
            return any(map(torch.is_tensor, held_by(value).values()))
        return name[0] == "_" or not callable(value)


class Module:
    """As a plain value, it is what the loop has changed besides tensors."""

    def __init__(self, name: str, module: Any, on_doubt: Callable[[str], None]) -> None:
        self.name, self.module, self._on_doubt = name, unwrapped(module), on_doubt
        if any(map(private.is_sharded, (*module.modules(), *module.parameters()))):
            raise UnsupportedError(f"state[{name!r}] {SHARDED}")
        if any(torch.nn.parameter.is_lazy(x) or x.is_meta for x in (*module.parameters(), *module.buffers())):
            raise ValueError(f"state[{name!r}] has weights without values: call it once before the loop.")
        self._configurations = configurations_in(dict(self.layers()))
        self._first_flags, self._attributes = self._flags(), _Attributes(dict(self.layers()))
        self._configured = Configurations(self._configurations)

    def tensors(self) -> dict[str, Any]:
        return {f"{self.name}/{key}": each for key, each in tensors_of(self.module).items()}

    def assign(self, tensors: Tensors) -> None:
        if own := {key.partition("/")[2]: x for key, x in tensors.items() if key.startswith(f"{self.name}/")}:
            assign(self.module, own)

    def layers(self) -> Iterator[tuple[str, Any]]:
        """Each with the beginning of its tensors' keys."""
        for path, layer in self.module.named_modules():
            if unwrapped(layer) is layer:
                yield f"{self.name}/{_plain(f'{path}.').lstrip('.')}", layer

    def parts(self) -> dict[str, Part]:
        keys: dict[str, list[str]] = {}
        for key in self.tensors():
            keys.setdefault(key[: max(key.rfind("."), key.find("/")) + 1], []).append(key)
        return {
            prefix.replace(".", "/").rstrip("/"): _part(layer, prefix, keys.get(prefix, []))
            for prefix, layer in self.layers()
        }

    def state_dict(self) -> dict[str, Any]:
        flipped = {name: flag for name, flag in self._flags().items() if flag != self._first_flags.get(name)}
        extra = {x: layer.get_extra_state() for x, layer in self.layers() if has_extra_state(layer)}
        settings = self._attributes.changed(dict(self.layers()), self._on_doubt)
        settings |= self._configured.changed(self._configurations, self._on_doubt)
        return {"flipped": flipped, "settings": settings, "extra": extra}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        flags = self._first_flags | stored["flipped"]
        for name, (holder, attribute) in self._holders().items():
            setattr(holder, attribute, flags[name])
        self._attributes.restore(dict(self.layers()), stored["settings"])
        self._configured.restore(self._configurations, stored["settings"])
        for prefix, layer in (each for each in self.layers() if each[0] in stored["extra"]):
            layer.set_extra_state(stored["extra"][prefix])

    def _holders(self) -> dict[str, tuple[Any, str]]:
        layers = {prefix: (each, "training") for prefix, each in self.layers()}
        return layers | {_plain(name): (x, "requires_grad") for name, x in self.module.named_parameters()}

    def _flags(self) -> dict[str, bool]:
        return {name: getattr(*each) for name, each in self._holders().items()}


def _plain(name: str) -> str:
    return name.replace(f"{private.COMPILED}.", "")


def _is_weight(name: str, value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not name.endswith("_extra_state")


def has_extra_state(layer: Any) -> bool:
    return type(layer).get_extra_state is not torch.nn.Module.get_extra_state


def _part(layer: Any, prefix: str, keys: list[str]) -> Part:
    """The attributes of the user's own layers are left out, since training may change those."""
    kind = type(layer)
    forward = inspect.unwrap(inspect.getattr_static(kind, "forward"))  # TorchScript's needs an instance
    settings = {
        "dropout" if name == "p" and "Dropout" in kind.__name__ else name: list(x) if type(x) is tuple else x
        for name, x in ({} if is_users(kind) else vars(layer)).items()
        if name[0] != "_" and name not in _NO_SETTINGS and _is_setting(x)
    }
    if own := [each.requires_grad for each in layer.parameters(recurse=False)]:
        settings["trainable"] = any(own)
    code = {"forward": digest_of(forward)} if isinstance(forward, FunctionType) and is_users(forward) else {}
    name = prefix.replace("/", ".").rstrip(".")
    return Part(kind.__name__, settings, name, is_users(kind), keys=keys, code=code)


def _is_setting(value: Any) -> bool:
    return all(map(_is_setting, value)) if type(value) is tuple else type(value) in (bool, int, float, str)
