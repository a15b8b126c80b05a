"""`imunet inspect MODEL`: what a model is made of, and what it learnt."""

import json
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imunet.errors import InputError

MODEL_SUFFIXES = (".safetensors", ".ckpt", ".onnx")
SHIPPED = "default"
_LABEL_WIDTH, _LINE_WIDTH = 24, 116
_TRANSITIONS_SHOWN = 4


def names_a_model(path: Path) -> bool:
    return path.suffix.lower() in MODEL_SUFFIXES or (str(path) == SHIPPED and not path.exists())


def model_report(path: Path, as_json: bool) -> str:
    """The text to print."""
    if path.suffix.lower() == ".onnx":
        raise InputError(f"{path}: an exported graph has no named parts; inspect the model that it was made from")
    from imunet.models.files import read_model
    from imunet.models.inspection import model_facts

    facts = model_facts(read_model(None if str(path) == SHIPPED else path))
    if as_json:
        return json.dumps(facts, indent=2)
    # The parts tell of each head's settings.
    settings = {name: value for name, value in facts["config"].items() if name not in ("heads", "motion")}
    lines = [*_rows({"model": facts["name"], "kind": facts["kind"], "weights": facts["weights"]} | settings)]
    for name, part in facts["parts"].items():
        lines += ["", name, *(f"  {row}" for row in _rows(part))]
    return "\n".join("".join(filter(str.isprintable, line)) for line in lines)


def _rows(facts: dict[str, Any]) -> Iterator[str]:
    for key, value in facts.items():
        if key == "transitions":
            yield "transitions: the mean stay, and the likeliest ways out, with their chances in one step"
            yield from _transitions(value, facts.get("mean_seconds", {}))
        elif key != "mean_seconds":
            yield from _wrapped(f"{key.replace('_', ' '):<{_LABEL_WIDTH - 1}} ", value)


def _transitions(transitions: dict[str, dict[str, float]], stays: dict[str, float]) -> Iterator[str]:
    width = max(map(len, transitions))
    for state, chances in transitions.items():
        ways = sorted(((to, chance) for to, chance in chances.items() if to != state), key=lambda way: -way[1])
        stay = f"{stays[state]:,.1f} s" if state in stays else ""
        yield from _wrapped(f"  {state:<{width}} {stay:>9}  ", dict(ways[:_TRANSITIONS_SHOWN]))


def _wrapped(label: str, value: Any) -> list[str]:
    return textwrap.wrap(_text(value), _LINE_WIDTH, initial_indent=label, subsequent_indent=" " * len(label))


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return "; ".join(f"{name}: {_text(inner)}" for name, inner in value.items()) or "none"
    if isinstance(value, list):
        return ", ".join(map(_text, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.3g}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)
