"""Which heads the default model gets, for the classes in the labels and the model that training starts from."""

from collections.abc import Mapping, Sequence

from imunet.errors import InputError
from imunet.models.recognizer.settings import EVENT_CLASSES
from imunet.train.data.examples import DriveSource, classes_of

Heads = dict[str, list[str]]  # each track's classes, without `none`; the states are the track `state`


def heads_of(states: Sequence[str], events: Mapping[str, Sequence[str]]) -> Heads:
    return {track: list(names) for track, names in {"state": states, **events}.items() if names}


def learnt(names: Sequence[str], beside: Sequence[str] = ()) -> list[str]:
    """A U-turn is a turn that goes far enough, so beside left and right turns it is no class of its own."""
    has_turns = {"left_turn", "right_turn"} <= {*names, *beside}
    return [name for name in names if not (has_turns and name == "u_turn")]


def choose_heads(drives: Sequence[DriveSource], had: Heads, keep: bool) -> Heads:
    """The labels' classes. Those that the starting model `had` stay if the labels bring no new one, or with `keep`."""
    classes = classes_of(drives, fewest=1)
    found = heads_of(classes.states, classes.events)
    labelled = {track: learnt(names, had.get(track, ())) for track, names in found.items()}
    new = {track: [name for name in names if name not in had.get(track, ())] for track, names in labelled.items()}
    keep = keep or not any(new.values())
    heads = dict(had) if keep else {}
    for track, names in labelled.items():
        heads[track] = [*had.get(track, ()), *new[track]] if keep or not new[track] else names
        if set(heads[track]) == set(EVENT_CLASSES.get(track, ())):  # in the order that has its own features
            heads[track] = EVENT_CLASSES[track]

    taught = [name for track, names in had.items() if set(names) <= set(heads.get(track, ())) for name in names]
    defined = [name for track, names in found.items() for name in names if name not in labelled[track]]
    classes_of(drives, [*taught, *defined])  # refuses any other class that is too rare
    if len(states := heads.get("state", [])) == 1:
        raise InputError(f"the label files name one state, {states[0]!r}; label a second, or give it another track")
    return heads
