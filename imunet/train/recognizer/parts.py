"""A config's settings as the model takes them: a `class_path` becomes the name that its class is registered under."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import yaml

from imunet import registry
from imunet.errors import InputError
from imunet.models.recognizer.settings import about
from imunet.nn.motion import MotionEstimator
from imunet.nn.scorers import Scorer

_BASES: dict[str, type] = {"scorer": Scorer, "motion": MotionEstimator}


def model_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """The task's settings that are not `None`. A config is the user's own, so this may import what it names."""
    settings = _nested({name: value for name, value in given.items() if value is not None})
    heads = settings.get("heads", {})
    own = [head for head in heads.values() if isinstance(head, dict)]
    modes = [head[mode] for head in own for mode in ("causal", "offline") if isinstance(head.get(mode), dict)]
    for level in (settings, *own, *modes):
        for name in _BASES.keys() & level.keys():
            with about(name):
                level[name] = _registered(level[name], _BASES[name])
    return settings


def _nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A copy. The parser leaves `--model.heads.lateral.ahead=1` as the key `lateral.ahead`, with the text `1`."""
    nested: dict[str, Any] = {}
    for key, value in settings.items():
        *parents, name = str(key).split(".")
        level = nested
        for parent in parents:
            level = level.setdefault(parent, {})
            if not isinstance(level, dict):
                raise InputError(f"{key}: {parent} is already set to {level!r}")
        if parents and isinstance(value, str):
            try:
                value = yaml.safe_load(value)
            except yaml.YAMLError as error:
                raise InputError(f"{key}: {value!r} is not YAML") from error
        level[name] = _nested(value) if isinstance(value, Mapping) else value
    return nested


def _registered(part: Any, base: type) -> dict[str, Any]:
    part = {"class_path": part} if isinstance(part, str) else part
    if not isinstance(part, dict) or set(part) - {"init_args"} != {"class_path"}:
        raise InputError(f"needs a class_path, and may have init_args, but is {part!r}")
    try:
        cls = resolve_name(str(part["class_path"]))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"cannot import {part['class_path']} ({error}); give the command its file, as --parts FILE.py"
        ) from error
    return {"name": registry.name_of(cls, base), "settings": part.get("init_args") or {}}
