"""Brings what an earlier release stored up to today's format."""

import json
import re
from pathlib import Path
from typing import Any

from torch import Tensor

FORMAT_VERSION = 2
_FORMAT_1_FEATURES = Path(__file__).with_name("format_1_features.json")
_FORMAT_1_STATES = ["stationary", "straight", "lane_change", "turning"]
_FORMAT_1_EVENTS = {
    "lateral": ["left_turn", "right_turn", "left_lane_change", "right_lane_change"],
    "longitudinal": ["accelerate", "brake"],
}
_FORMAT_1_AHEAD = {"still": (0.0, 4.0), "state": (0.4, 7.0)}  # s, causal and offline
_FORMAT_1_EVENT_AHEAD = (2.2, 7.0)


def migrate_config(version: int, kind: str, config: dict[str, Any]) -> dict[str, Any]:
    """A model's constructor arguments, as today's constructor takes them."""
    return _spelt_out(**config) if (version, kind) == (1, "recognizer") else config


def migrate_tensors(version: int, kind: str, stored: dict[str, Tensor], fresh: dict[str, Tensor]) -> dict[str, Tensor]:
    """Today's state dict, from the `stored` one and that of a `fresh` model."""
    if version > 1:
        return stored
    if kind == "recognizer":
        stored = {re.sub(r"\.(projection|svm)\.", r".scorer.\1.", name): value for name, value in stored.items()}
    # The front end had learnt nothing yet.
    return {name: value for name, value in fresh.items() if "front_end" in name.split(".")} | stored


def _spelt_out(
    states: list[str], events: dict[str, list[str]], width: int, vectors: int, kalman: bool, hmm: bool
) -> dict[str, Any]:
    """Format 1 chose each head's settings by its classes. Nothing here may follow today's defaults."""
    feature_sets = json.loads(_FORMAT_1_FEATURES.read_text(encoding="utf-8"))
    usual = {"still", *(track for track, names in events.items() if names == _FORMAT_1_EVENTS.get(track))}
    usual |= {"state"} if states == _FORMAT_1_STATES else set()
    classes = {"still": ["moving", "still"]} | ({"state": states} if states else {})
    classes |= {track: ["none", *names] for track, names in events.items()}
    heads = {}
    for track, names in classes.items():
        chosen = feature_sets[track if track in usual else "general"]
        lasting = names if track == "still" else ("none", "stationary", "straight")
        size = (width // 2, vectors // 4) if track == "still" else (width, vectors)
        svm = {"width": size[0], "vectors": size[1], "kernel": "rbf", "degree": 3, "coef0": 1.0}
        head = {
            "features": [dict(zip(("signal", "scale", "groups", "form"), row, strict=True)) for row in chosen["taps"]],
            "context": chosen["context"],
            "past": 8.0,
            "phases": {name: 1 if name in lasting else 3 for name in names},
            "mirror": track in usual & {"state", "lateral"},
            "scorer": {"name": "svm", "settings": svm},
        }
        causal, offline = _FORMAT_1_AHEAD.get(track, _FORMAT_1_EVENT_AHEAD)
        heads[track] = {"causal": head | {"ahead": causal}, "offline": head | {"ahead": offline}}
    if {"state", "lateral"} <= usual:
        del heads["state"]["offline"]
    motion = {"name": "kalman", "settings": {"enabled": kalman}}
    return {"states": states, "events": events, "motion": motion, "hmm": hmm, "heads": heads}
