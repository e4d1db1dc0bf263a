"""An optimizer in the state. What it keeps of a parameter is stored under that parameter's key."""

from collections.abc import Mapping
from typing import Any

import torch

from keepstep._backends.torch.settings import Editable, as_json
from keepstep._core.checkpoint.codec import Tensors
from keepstep._core.state.declaration import Part

# PyTorch counts these on the host, unless the whole update runs on the device.
_COUNTERS = ("step", "mu_product")


def is_ordinary(optimizer: Any) -> bool:
    """Any other is stored through its own `state_dict`."""
    usual = torch.optim.Optimizer
    return isinstance(optimizer, usual) and type(optimizer).state_dict is usual.state_dict


def parameters_of(optimizer: Any) -> list[Any]:
    return [each for group in optimizer.param_groups for each in group["params"]]


class Optimizer:
    """As a plain value, it is its groups' settings, and whatever it keeps that is no tensor."""

    def __init__(self, name: str, optimizer: Any, parameters: Mapping[str, Any]) -> None:
        self.name, self.optimizer, self._parameters = name, optimizer, parameters
        self._keys: dict[Any, str] = {each: key for key, each in reversed(list(parameters.items()))}
        self._groups = Editable(self._read_groups, self._write_groups)

    def tensors(self) -> dict[str, Any]:
        return {f"{self.name}/{key}/{x}": value for key, x, value in self._kept() if torch.is_tensor(value)}

    def assign(self, tensors: Tensors) -> None:
        """`load_state_dict` would change their types, and leave their layout as the file has it."""
        kept: dict[Any, dict[str, Any]] = {}
        on_device = any(x.get("fused") or x.get("capturable") for x in self.optimizer.param_groups)
        for stored, value in tensors.items():
            if stored.startswith(f"{self.name}/"):
                key, _, name = stored.removeprefix(f"{self.name}/").rpartition("/")
                parameter = self._parameter(key)
                if name in _COUNTERS and not on_device:
                    value = value.clone()
                elif value.shape == parameter.shape:
                    value = torch.empty_like(parameter, dtype=value.dtype, requires_grad=False).copy_(value)
                else:
                    value = value.to(parameter.device, copy=True)
                kept.setdefault(parameter, {})[name] = value
        self.optimizer.state.clear()
        self.optimizer.state.update(
            {x: kept[x] for x in (*parameters_of(self.optimizer), *kept) if x in kept}
        )

    def part(self) -> Part:
        groups = self._groups.declared
        settings = {
            name + f" of group {number}" * (len(groups) > 1): as_json(value)
            for number, group in enumerate(groups)
            for name, value in group.items()
            # A scheduler may have set the rate already, and keeps the script's own as the initial one.
            if name not in ("params", "param_names", "lr" if "initial_lr" in group else "")
        }
        return Part(type(self.optimizer).__name__, settings)

    def state_dict(self) -> dict[str, Any]:
        others = [each for each in self._kept() if not torch.is_tensor(each[2])]
        return {"groups": self._groups.state_dict(), "others": others}

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        if len(stored["groups"]["declared"]) != len(self._groups.declared):
            raise ValueError(f"{self.name} has another number of groups than it had")
        self._groups.load_state_dict(stored["groups"])
        for key, name, value in stored["others"]:
            self.optimizer.state[self._parameter(key)][name] = value

    def _kept(self) -> list[tuple[str, str, Any]]:
        """In one order, whether the optimizer has made them or they were restored."""
        state = self.optimizer.state
        trained = (each for each in parameters_of(self.optimizer) if each in state)
        return [(self._key(each), x, state[each][x]) for each in trained for x in sorted(state[each])]

    def _read_groups(self) -> list[dict[str, Any]]:
        return [
            {**each, "params": tuple(map(self._key, each["params"]))} for each in self.optimizer.param_groups
        ]

    def _write_groups(self, stored: list[dict[str, Any]]) -> None:
        groups = self.optimizer.param_groups
        groups += [{} for _ in stored[len(groups) :]]  # which the loop has added
        for group, settings in zip(groups, stored, strict=False):
            group.update(settings, params=list(map(self._parameter, settings["params"])))

    def _key(self, parameter: Any) -> str:
        if parameter not in self._keys:
            raise ValueError(untracked(f"state[{self.name!r}]", parameter))
        return self._keys[parameter]

    def _parameter(self, key: str) -> Any:
        if key not in self._parameters:
            raise ValueError(f"{self.name} has trained {key}, which this script does not have")
        return self._parameters[key]


def untracked(optimizer: str, parameter: Any) -> str:
    return (
        f"{optimizer} trains a parameter of the shape {list(parameter.shape)} that is in nothing in state, "
        "and would begin anew at each restart. Add its module to state."
    )
