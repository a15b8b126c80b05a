"""Which track each label belongs on, where its file does not say."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from imunet.errors import InputError
from imunet.io import Label
from imunet.vocabulary import NONE, STATES, TRACKS, UNKNOWN, track_of

OWN_TRACK = "events"
# The share of a class's time that may overlap others on its track. States touch all along, so their edges slip more.
EVENT_OVERLAP, STATE_OVERLAP = 0.01, 0.05
MIN_COVER = 0.95  # of the labelled stretch, for classes to be states

Pair = frozenset[str]


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())


def _named_track(label: Label) -> str:
    named = label.track.lower()
    if named in ("state", "states", *TRACKS):
        return named.removesuffix("s")
    return "still_events" if named == "still" else label.track  # `still` is a head inside the model


class Placer:
    """Gives every label of some `files` one spelling and a track. `homes` is the track of each class a model has.

    Classes without a track share one, unless they overlap in time. Those that follow each other without a break,
    and without any `none`, are states.
    """

    def __init__(self, files: Sequence[Iterable[Label]], homes: Mapping[str, str]) -> None:
        seen = Counter((label.label, _named_track(label)) for labels in files for label in labels)
        ranked = [kind for kind, _ in reversed(seen.most_common())]  # so that the commonest has the last word
        self.spelling = {_folded(name): name for name in (*(name for name, _ in ranked), *homes)}
        self.track_spelling = {_folded(track): track for track in (*(track for _, track in ranked), *homes.values())}
        self.homes = {self._name(name): self.track_spelling[_folded(track)] for name, track in ranked if track}
        self.homes |= {name: track for name, _ in ranked if (track := track_of(name))} | dict(homes)
        self.labelled = {self._name(name) for name, _ in seen}
        loose = self.labelled - {NONE, UNKNOWN, *self.homes}
        if loose:
            self._house(files, loose, may_be_states=(NONE, "") not in seen or not set(STATES).isdisjoint(self.homes))
        used = {self.place(Label(0, 0, name, track=track)).track for name, track in seen}
        self.event_tracks = sorted(used - {"", "state"})

    def _name(self, name: str) -> str:
        return self.spelling[_folded(name)]

    def classes_named(self, ignored: Iterable[str]) -> set[str]:
        """The classes of `data.ignore`, as they are spelt here."""
        for name in ignored:
            if self.spelling.get(_folded(name)) not in self.labelled:
                raise InputError(
                    f"data.ignore: no label is called {name!r}; there are {', '.join(sorted(self.labelled))}"
                )
        return set(map(self._name, ignored))

    def place(self, label: Label) -> Label:
        """`none` and `unknown` without a track are left without one."""
        name, track = self._name(label.label), self.track_spelling[_folded(_named_track(label))]
        return label._replace(label=name, track=track or ("" if name in (NONE, UNKNOWN) else self.homes[name]))

    def spread(self, labels: Iterable[Label]) -> list[Label]:
        """Placed labels. One that stays without a track holds for every track's events."""
        placed = map(self.place, labels)
        return [one._replace(track=t) for one in placed for t in ([one.track] if one.track else self.event_tracks)]

    def _house(self, files: Sequence[Iterable[Label]], loose: set[str], may_be_states: bool) -> None:
        states = {name for name, track in self.homes.items() if track == "state"}
        seconds, shared, stretch = self._times(files, loose | states | {UNKNOWN})

        def grouped(names: Iterable[str], groups: list[set[str]], overlap: float) -> list[set[str]]:
            for name in sorted(names, key=lambda name: (-seconds[name], name)):
                for group in groups:
                    if sum(shared[frozenset((name, other))] for other in group) <= overlap * seconds[name]:
                        group.add(name)
                        break
                else:
                    groups.append({name})
            return groups

        first = grouped(loose, [{name for name in states if seconds[name]}], STATE_OVERLAP)[0]
        if may_be_states and len(first) > 1 and sum(seconds[name] for name in (*first, UNKNOWN)) >= MIN_COVER * stretch:
            self.homes |= dict.fromkeys(first, "state")
        for number, group in enumerate(grouped(loose - set(self.homes), [], EVENT_OVERLAP), 1):
            self.homes |= dict.fromkeys(group, OWN_TRACK if number == 1 else f"{OWN_TRACK}_{number}")

    def _times(
        self, files: Sequence[Iterable[Label]], names: set[str]
    ) -> tuple[Mapping[str, float], Mapping[Pair, float], float]:
        """Seconds of each class, of each pair's overlap, and from the first of these labels to the last."""
        seconds: dict[str, float] = defaultdict(float)
        shared: dict[Pair, float] = defaultdict(float)
        stretch = 0.0
        for labels in files:
            spans = sorted((*label[:2], name) for label in labels if (name := self._name(label.label)) in names)
            ends: dict[str, float] = {}
            for start, end, name in spans:
                seconds[name] += end - start
                for other, until in ends.items():
                    shared[frozenset((name, other))] += max(min(end, until) - start, 0)
                ends[name] = max(end, ends.get(name, 0))
            if spans:  # one label alone says nothing about breaks
                stretch += (max(ends.values()) - spans[0][0]) * (1 if len(spans) > 1 else 2)
        return seconds, shared, stretch
