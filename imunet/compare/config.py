"""A comparison's config: a folder for the results, and named experiments.

out: runs/compare
experiments:
  NAME:                 # also its folder in `out`
    kind: models        # a key of `KINDS`
    needs: PATH         # optional: where this is absent, the experiment is skipped with a message
    ...                 # the other arguments of that kind's function, checked against its annotations
"""

import re
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from jsonargparse import ArgumentError, ArgumentParser

from imunet.compare.report import Report
from imunet.errors import InputError
from imunet.train.config_files import read_yaml

# Each is a function of a `Report`, called `report`, and of its own settings.
KINDS = {
    "models": ("imunet.compare.models", "compare_models"),
    "segments": ("imunet.compare.segments.experiment", "compare_segments"),
    "states_paper": ("imunet.compare.states_paper.experiments", "run_experiments"),
}


class Experiment(NamedTuple):
    name: str
    function: Callable[..., None]
    settings: dict[str, Any]
    needs: str | None


def read_experiments(path: str | Path) -> dict[str, Experiment]:
    """A config's experiments by name, with their settings checked."""
    config = read_yaml(path)
    listed = config.get("experiments")
    if set(config) - {"out", "experiments"} or not listed or not isinstance(listed, dict):
        raise InputError(f"{path}: a comparison has `out`, `experiments` by name, and nothing else")
    return {str(name): _experiment(path, str(name), settings) for name, settings in listed.items()}


def run_config(path: str | Path, out: str | Path | None = None, only: Sequence[str] = ()) -> Path:
    """Check every experiment in a config, then run them, or those named in `only`. Returns the results' folder."""
    experiments = read_experiments(path)
    for name in set(only) - set(experiments):
        raise InputError(f"{path}: no experiment is called {name!r}; choose from {', '.join(experiments)}")
    folder = Path(out or str(read_yaml(path).get("out") or Path("runs", Path(path).stem)))
    for name, function, settings, needs in (experiments[name] for name in only or experiments):
        if needs and not Path(needs).exists():
            print(f"\nSkipped {name}: it needs {needs}, which is absent.")
            continue
        report = Report(folder / name, name)
        function(report, **settings)
        report.save()
    return folder


def _experiment(path: str | Path, name: str, given: Any) -> Experiment:
    if not re.fullmatch(r"\w[\w .-]*", name):
        raise InputError(f"{path}: the experiment {name!r} names a folder, so use letters, digits, spaces and _ . -")
    if not isinstance(given, dict):
        raise InputError(f"{path}, {name}: an experiment is a mapping of settings")
    settings = dict(given)
    kind, needs = str(settings.pop("kind", "models")), settings.pop("needs", None)
    if kind not in KINDS:
        raise InputError(f"{path}, {name}: no kind of experiment is called {kind!r}; choose from {', '.join(KINDS)}")
    function = getattr(import_module(KINDS[kind][0]), KINDS[kind][1])
    parser = ArgumentParser(exit_on_error=False)
    parser.add_function_arguments(function, skip={"report"})
    try:
        parsed = parser.instantiate_classes(parser.parse_object(settings))
    except ArgumentError as error:
        raise InputError(f"{path}, {name}: {error}") from error
    return Experiment(name, function, dict(vars(parsed)), needs and str(needs))
