"""The objects in which layers keep their settings, as in `model.config.gain`."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from keepstep._backends.common.attributes import Attributes
from keepstep._backends.torch import private

_ENDINGS = ("Config", "Namespace", "Args", "Arguments", "Options")


class Configurations(Attributes):
    """Only what is or was a number counts, since `save_pretrained` writes its own texts there."""

    def _of(self, layer: Any) -> dict[str, Any]:
        return held_by(layer)

    def _may_be_cache(self, name: str, value: Any) -> bool:
        return False

    def _changes(self, path: str, layer: Any) -> dict[str, Any]:
        first, changes = self._first[path], super()._changes(path, layer)
        return {name: now for name, now in changes.items() if _counts(now) or _counts(first.get(name))}


def configurations_in(layers: Mapping[str, Any]) -> dict[str, Any]:
    """Each once, though all layers may share it."""
    found: dict[int, tuple[str, Any]] = {}
    holders = [(prefix, private.unstored_attributes(layer)) for prefix, layer in layers.items()]
    for prefix, held in holders:
        for name, each in held.items():
            if is_configuration(each) and id(each) not in found:
                found[id(each)] = (f"{prefix}{name}.", each)
                holders.append((f"{prefix}{name}.", held_by(each)))
    return dict(found.values())


def is_configuration(value: Any) -> bool:
    return is_dataclass(type(value)) or type(value).__name__.endswith(_ENDINGS)


def held_by(configuration: Any) -> dict[str, Any]:
    slots = fields(configuration) if is_dataclass(configuration) else ()
    declared = {each.name: getattr(configuration, each.name, None) for each in slots}
    return dict(getattr(configuration, "__dict__", declared))


def _counts(value: Any) -> bool:
    return isinstance(value, (int, float)) or is_configuration(value)
