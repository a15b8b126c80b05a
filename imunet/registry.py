"""Kinds of model and their parts, by name. A file stores such a name and plain settings, never a path to import."""

import inspect
import json
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from imunet.errors import InputError

Class = TypeVar("Class", bound=type)

_CLASSES: dict[str, type] = {}


def register(name: str) -> Callable[[Class], Class]:
    """Decorates a model, scorer or motion filter, so that files can hold it. `name` becomes its `kind`."""
    if not isinstance(name, str):
        raise TypeError('register needs a name, as in @register("my_part")')

    def add(cls: Class) -> Class:
        # The same path again is a module that was reloaded, or a notebook's cell.
        if _path(holder := _CLASSES.get(name, cls)) != _path(cls):
            raise InputError(f"{_path(cls)} cannot be registered as {name!r}, which is {_path(holder)}")
        _CLASSES[name] = cls
        cls.kind = name  # type: ignore[attr-defined]
        return cls

    return add


def names(base: type = object) -> list[str]:
    """Those of the registered subclasses of `base`."""
    return sorted(name for name, cls in _CLASSES.items() if issubclass(cls, base))


def lookup(name: str, base: type) -> type:
    """The subclass of `base` that is registered as `name`. Nothing is imported."""
    if name not in names(base):
        raise InputError(
            f"needs the {base.__name__} {name!r}, and has only {', '.join(names(base))}. Import the module that "
            "registers it first, or give the command --parts FILE.py"
        )
    return _CLASSES[name]


def name_of(cls: type, base: type) -> str:
    """The name that a file would store for `cls`. A subclass does not share its parent's."""
    if not (isinstance(cls, type) and issubclass(cls, base)):
        raise InputError(f"{cls!r} is not a subclass of {_path(base)}")
    name = getattr(cls, "kind", "")
    if _CLASSES.get(name) is not cls:
        raise InputError(f'{_path(cls)} could not be saved; put @imunet.registry.register("a_name") above it')
    return name


def full_settings(cls: type, supplied: int, settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` for the arguments of `cls` after the first `supplied`, with every default spelt out.

    A stored part thus stays as it was when its class gets other defaults.
    """
    signature = inspect.signature(cls)
    own = list(signature.parameters.values())[supplied:]
    try:
        signature.bind(*[None] * supplied, **settings)
    except TypeError as error:
        raise InputError(f"{cls.__name__} takes {', '.join(p.name for p in own) or 'no settings'}: {error}") from error
    defaults = {parameter.name: parameter.default for parameter in own if parameter.default is not parameter.empty}
    try:
        return json.loads(json.dumps(defaults | dict(settings)))
    except TypeError as error:
        raise InputError(f"the settings of {cls.__name__} must be numbers, text, lists or dicts: {error}") from error


def import_parts(source: str) -> None:
    """Import a module that the user names, or a `.py` file, which then is the module of its own name."""
    module, file = source, Path(source).resolve()
    if file.suffix == ".py":
        if not file.is_file():
            raise InputError(f"{source}: no such file of parts")
        module = file.stem
        if str(file.parent) not in sys.path:
            sys.path.append(str(file.parent))
    try:
        imported = import_module(module)
    except ImportError as error:
        raise InputError(f"cannot import {source}: {error}") from error
    if file.suffix == ".py" and Path(getattr(imported, "__file__", None) or "").resolve() != file:
        raise InputError(f"{source}: another module is called {module}; rename the file")


def _path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
