"""The models that a comparison lists, and the grids that make several of one."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, Literal

from imunet.errors import InputError
from imunet.models.recognizer.settings import about

SETTINGS = "settings."  # a grid's names for a classifier's settings begin so


@dataclass
class Entry:
    """One model in a comparison.

    Args:
        file: a `.safetensors` or `.onnx` model. With neither this nor `config`, it is the shipped model.
        config: a config for `imunet fit`, which is trained afresh on each fold.
        changes: to that config, named as on the command line, such as `model.kalman: false`.
        grid: values to try, for names as in `changes`, or `settings.NAME`. Each combination is a model of its own.
        causal: decide as a live stream would.
        classifier: a scikit-learn classifier, trained on each fold, in place of the model's SVMs.
        settings: that classifier's.
        rows: the steps that it is fitted on: `all`, the `classic` fit's own sample, or at most so many for each track.
        against: the model whose errors are set over this one's. By default it is the first.
    """

    file: str | None = None
    config: str | None = None
    # The parser would make an object of any `class_path` inside a `dict[str, Any]`.
    changes: dict = field(default_factory=dict)
    grid: dict[str, list] = field(default_factory=dict)
    causal: bool = False
    classifier: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    rows: int | Literal["all", "classic"] = "all"
    against: str | None = None

    @property
    def trained(self) -> bool:
        return bool(self.config or self.classifier)

    def check(self) -> None:
        if (self.file and self.config) or (self.changes and not self.config):
            raise InputError("give a `file`, or a `config` with any `changes`")
        if (self.settings or self.rows != "all") and not self.classifier:
            raise InputError("`settings` and `rows` belong to a `classifier`")
        if self.rows == "classic" and not self.config:
            raise InputError("`rows: classic` needs the `config` whose classic fit chooses them")
        if isinstance(self.rows, int) and self.rows < 1:
            raise InputError(f"rows must be all, classic or a number above 0, not {self.rows}")


def expand(models: Mapping[str, Entry]) -> dict[str, Entry]:
    """Checked entries without grids. A combination is named after its entry and values, as in `svm, kernel=poly`."""
    entries: dict[str, Entry] = {}
    for listed, given in ((str(name), entry) for name, entry in models.items()):
        with about(listed):
            for values, entry in _combinations(given):
                entry.check()
                if (name := ", ".join([listed, *values])) in entries:
                    raise InputError(f"two models would be called {name!r}")
                entries[name] = entry
    if not entries:
        raise InputError("list at least one model")
    for name, entry in entries.items():
        if entry.against not in (None, *entries):
            raise InputError(f"{name}: no model is called {entry.against!r}; choose from {'; '.join(entries)}")
        if entry.against == name:
            raise InputError(f"{name}: `against` names another model, not the same one")
    return entries


def _combinations(entry: Entry) -> Iterator[tuple[list[str], Entry]]:
    fixed = {*entry.changes, *(SETTINGS + name for name in entry.settings)}
    for key in (*entry.changes, *entry.grid):
        if not isinstance(key, str):
            raise InputError(f"{key!r} is not the name of a setting")
    for key, values in entry.grid.items():
        if not values:
            raise InputError(f"the grid has no value for {key}")
        if key in fixed:
            raise InputError(f"{key} is set both in the grid and beside it")
    endings = [key.rpartition(".")[2] for key in entry.grid]
    labels = endings if len(set(endings)) == len(endings) else list(entry.grid)
    for combination in product(*entry.grid.values()):
        changes, settings = dict(entry.changes), dict(entry.settings)
        for key, value in zip(entry.grid, combination, strict=True):
            (settings if key.startswith(SETTINGS) else changes)[key.removeprefix(SETTINGS)] = value
        names = [f"{label}={_text(value)}" for label, value in zip(labels, combination, strict=True)]
        yield names, replace(entry, grid={}, changes=changes, settings=settings)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
