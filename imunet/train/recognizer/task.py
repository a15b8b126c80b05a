"""Training the default model."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor, nn

from imunet.errors import InputError
from imunet.models.base import Model
from imunet.models.recognizer.chain import Chain
from imunet.models.recognizer.model import Recognizer
from imunet.models.recognizer.own_classes import USUAL
from imunet.models.recognizer.settings import MODES, about, resolve
from imunet.nn.frontend.aligned import SIGNALS
from imunet.nn.frontend.framing import STEP_SECONDS
from imunet.nn.memory import Memory
from imunet.nn.signals import Signals
from imunet.train.data.examples import DriveSource, Example, classes_of, own_logs
from imunet.train.data.module import DriveData
from imunet.train.data.shards import Crops, PreparedRows
from imunet.train.data.targets import UNLABELLED
from imunet.train.ranks import mean_counts
from imunet.train.recognizer.classes import Heads, choose_heads, heads_of, learnt
from imunet.train.recognizer.classic import fit_head
from imunet.train.recognizer.implied import ALLOWED
from imunet.train.recognizer.own_classes import own_class_traits
from imunet.train.recognizer.parts import model_settings
from imunet.train.recognizer.rows import GUESSED, THROUGH, RowMaker
from imunet.train.task import Batch, Task
from imunet.vocabulary import track_of

VALID, KNOWN = (SIGNALS.index(name) for name in ("valid", "known"))
PHASE_WEIGHT, SPEED_WEIGHT = 0.5, 0.25
FALSE_STOP_WEIGHT, CREEPING_SPEED, ROLLING_SPEED = 5.0, 0.7, 3.0  # more weight, which sets in between these m/s
CLASSIC_BATCHES, CLASSIC_BATCH_SIZE = 10, 32
USUAL_SPEED_SD, LEAST_SPEED_SD = 3.0, 0.15  # m/s
REAL_ERROR_RATIO = 1.45  # real roads and devices err by more than the simulator's, which the spread must cover
MIN_CROP_SECONDS = 20
MIN_JUDGED_SECONDS = 5  # of a crop, after the look-ahead has passed


def _late(column: Tensor, steps: int, fill: float = UNLABELLED) -> Tensor:
    """(batch, time), lined up with outputs that run `steps` late."""
    steps = min(steps, column.shape[1])
    return nn.functional.pad(column, (steps, -steps), value=fill) if steps else column


def _surprise(probs: Tensor, targets: Tensor) -> Tensor:
    """Negative log probability (batch × time,), which is 0 at unlabelled steps."""
    logs = (probs + 1e-6).log().flatten(0, 1)
    return nn.functional.nll_loss(logs, targets.flatten(), ignore_index=UNLABELLED, reduction="none")


def false_stop_surprise(stopped: Tensor, speed: Tensor) -> Tensor:
    """A false stop also wrecks the filter's speed and slope, so it costs extra. Both are (batch, time)."""
    rolling = ((speed.nan_to_num() - CREEPING_SPEED) / (ROLLING_SPEED - CREEPING_SPEED)).clamp(0, 1)
    return -FALSE_STOP_WEIGHT * ((1 - stopped).clamp(min=1e-6).log() * rolling).sum()


def speed_loss(signals: Signals, speed: Tensor) -> Tensor:
    """The mean surprise, by a Laplace law, at the true `speed` (batch, time), which is NaN where there is none."""
    scored = speed.isfinite() & (signals["valid"] > 0.5)
    error = torch.where(scored, signals["velocity"].abs() - speed, 0).abs()
    spread = signals["velocity_sd"] if "velocity_sd" in signals.names else torch.full_like(error, USUAL_SPEED_SD)
    spread = spread + LEAST_SPEED_SD
    # Surprise alone would care little for the large errors, which are the ones that users see.
    return ((2**0.5 * REAL_ERROR_RATIO * error / spread + spread.log() + error / USUAL_SPEED_SD) * scored).mean()


def _heads(model: Model | None) -> Heads:
    return heads_of(model.states, model.config["events"]) if isinstance(model, Recognizer) else {}


class RecognizerTask(Task):
    """The default model: EM, SVM and count fits, then gradients through the whole chain.

    A setting that would change a head of `start_from`, or the model that is being scored, is an error.

    Args:
        width: dimensions of each SVM's input; 32 by default, and half as many for the head `still`.
        vectors: each SVM's budget of support vectors; 160 by default, and a quarter as many for `still`.
        kalman: `False` leaves the Kalman filter out.
        hmm: `False` leaves the HMMs out.
        crop_seconds: the length of one training item.
        keep_classes: keep every class of `start_from` beside your own.
        kernel: each SVM's: `rbf`, which is the default, `linear`, `poly` or `sigmoid`.
        scorer: the `class_path` and `init_args` of a `Scorer`, in place of each SVM.
        motion: those of a `MotionEstimator`, in place of the Kalman filter.
        heads: for `still`, `state` or an event track: its `features`, `context`, `past` and `ahead` in seconds,
            `phases`, `mirror`, `scorer`, `width`, `vectors` and `kernel`; and `causal` or `offline`, which hold any
            of those for one mode.
        hide_speed: the share of your logs for which their speed is the target, but no input.
        speed_weight: of the speed's error in the loss, beside each head's surprise.
        own_classes: for an event class of your own, its `size`, `horizontal` or `vertical`, and whether it is `brief`.
            By default the labels tell.
    """

    model: Recognizer
    balance_on_logs = 0.5

    def __init__(
        self,
        width: int | None = None,
        vectors: int | None = None,
        kalman: bool | None = None,
        hmm: bool | None = None,
        crop_seconds: float = 100.0,
        keep_classes: bool = False,
        kernel: str | None = None,
        # The parser would make an object of any `class_path` inside a `dict[str, Any]`.
        scorer: dict | str | None = None,
        motion: dict | str | None = None,
        heads: dict | None = None,
        hide_speed: float = 0.8,
        speed_weight: float = SPEED_WEIGHT,
        own_classes: dict | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not crop_seconds >= MIN_CROP_SECONDS:
            raise InputError(f"crop_seconds must be {MIN_CROP_SECONDS} or more, not {crop_seconds}")
        if not 0 <= hide_speed <= 1:
            raise InputError(f"hide_speed is a share from 0 to 1, not {hide_speed}")
        if not 0 <= speed_weight < math.inf:
            raise InputError(f"speed_weight must be 0 or more, not {speed_weight}")
        if keep_classes and self.start_from is None:
            raise InputError("keep_classes keeps the classes of start_from, which is not set")
        svm, parts = {"width": width, "vectors": vectors, "kernel": kernel}, {"scorer": scorer, "motion": motion}
        self.settings = model_settings(
            svm | parts | {"heads": heads, "kalman": kalman, "hmm": hmm, "own_classes": own_classes}
        )
        self.crop, self.keep_classes = round(crop_seconds / STEP_SECONDS), keep_classes
        self.hide_speed, self.speed_weight = hide_speed, speed_weight
        self.inherited: list[str] = []  # the heads whose weights come from the starting model

    def build(self, data: DriveData, start: Model | None) -> None:
        if start is not None and not isinstance(start, Recognizer):
            raise InputError(f"{self.start_from} is a {start.kind} model, which this config cannot go on from")
        drives, had = data.drives["train"], _heads(start)
        heads = choose_heads(drives, had, self.keep_classes)
        for track, names in heads.items():
            rank_zero_info(f"{'States' if track == 'state' else f'Events on the track {track}'}: {', '.join(names)}")
        if any(not set(names) <= set(heads.get(track, ())) for track, names in had.items()):
            rank_zero_info("The starting model's other classes are left out; model.keep_classes keeps them.")
        events = {track: names for track, names in heads.items() if track != "state"}
        settings = self.settings | {"own_classes": self._own_classes(drives, events, had)}
        source = self.resumed_config or (start.config if start else None)
        config = resolve(heads.get("state", []), events, settings, source)
        self._use(data, Recognizer(**config))
        delay = STEP_SECONDS * max(chain.delay(track) for _, chain in self._chains() for track in chain.classes)
        if self.crop * STEP_SECONDS < (least := delay + MIN_JUDGED_SECONDS):
            raise InputError(f"answers run {delay:g} s late, so crop_seconds must be {least:g} or more")
        self._read_labels_of(drives, had)
        if start:
            self._inherit(start, drives)

    def _own_classes(self, drives: Sequence[DriveSource], events: Heads, had: Heads) -> Any:
        """What the labels show of each new class, unless the settings say otherwise."""
        given, old = self.settings.get("own_classes", {}), {name for names in had.values() for name in names}
        new = [name for names in events.values() for name in names if not (track_of(name) or name in old)]
        if self.resumed_config or not all(isinstance(traits, dict) for traits in given.values()):
            return given
        traits = own_class_traits(own_logs(drives), new)
        traits |= {name: traits.get(name, {}) | chosen for name, chosen in given.items()}
        for name in filter(traits.__contains__, new):
            own = USUAL | traits[name]
            rank_zero_info(f"{name}: {'brief, ' * (own['brief'] is True)}sized by its {own['size']} peak")
        return traits

    def adopt(self, data: DriveData, model: Model) -> None:
        if not isinstance(model, Recognizer):
            raise InputError(f"{self.output} is a {model.kind} model, which this config does not describe")
        with about(self.output):
            resolve(model.states, model.config["events"], self.settings, model.config)
        self._use(data, model)

    def _use(self, data: DriveData, model: Recognizer) -> None:
        self.model = model
        background = list(model.tracks) if data.unlabelled == "background" else []
        self.rows = RowMaker(model, background, hide_speed=self.hide_speed)

    def assemble(self, data: DriveData, stage: str) -> None:
        fresh = not hasattr(self, "model")
        super().assemble(data, stage)
        if fresh and stage != "predict":
            if stage != "fit" and not self.resuming:  # score by the rules that it was trained by
                self._read_labels_of(data.drives["train"] or data.drives["test"], _heads(self.starting_model()))
            self._mention_strangers(data.drives["test" if stage == "test" else "val"])

    def _read_labels_of(self, drives: Sequence[DriveSource], had: Heads) -> None:
        """Settle what unlabelled time means. With no `none` and nothing to go on from, it has to be background."""
        heads, rows = _heads(self.model), self.rows
        rows.on_logs = bool(own_logs(drives))
        if rows.on_logs and not rows.background:
            classes = classes_of(drives, fewest=1)
            carried = [track for track, names in had.items() if set(names) <= set(heads.get(track, ()))]
            rows.background = [track for track in classes.events if track not in (*classes.with_none, *carried)]
            if lacking := ", ".join(rows.background):
                rank_zero_info(f"No time is labelled `none` on {lacking}, so unlabelled time is background.")

    def _mention_strangers(self, drives: Sequence[DriveSource]) -> None:
        heads, told = _heads(self.model), {"none"}
        for log in own_logs(drives):
            for label in log.labels:
                names = heads.get(label.track, [])
                if label.label not in told and label.label not in names and learnt([label.label], names):
                    told.add(label.label)
                    rank_zero_info(f"{log.where(label)}: the model has no class {label.label!r}, so it is not scored.")

    def _inherit(self, start: Recognizer, drives: Sequence[DriveSource]) -> None:
        """Take over what fits. A head without labels stays exactly as it is, and so does all that feeds it."""
        classes, heads, had = classes_of(drives, fewest=1), self.model.causal.classes, start.causal.classes
        self.inherited = [track for track, names in heads.items() if had.get(track) == names]
        labelled = {*heads_of(classes.states, classes.events), *classes.with_none}
        fixed = [track for track in self.inherited[1:] if track not in labelled]
        if "stationary" not in classes.states or any(track != "state" for track in fixed):
            fixed.append("still")
        for mode, chain in self._chains():
            source = getattr(start, mode)
            carried: list[tuple[nn.Module, nn.Module]] = [(chain.motion, source.motion)]
            if "still" in fixed:
                chain.motion.requires_grad_(False)
            for track in chain.classes.keys() & source.classes.keys() & set(self.inherited):
                carried.append((chain.head(track), source.head(track)))
                if track in fixed:
                    chain.head(track).requires_grad_(False)
            for part, trained in [] if self.resuming else carried:
                part.load_state_dict(trained.state_dict())
        self.rows.teacher = start
        self.rows.taught = [track for track, names in heads.items() if track in had and set(had[track]) <= set(names)]

    def _chains(self) -> list[tuple[str, Chain]]:
        return [(mode, getattr(self.model, mode)) for mode in MODES]

    def recipe(self) -> str:
        return self.rows.recipe()

    def background_tracks(self) -> list[str]:
        return self.rows.background

    def prepare(self, example: Example) -> PreparedRows:
        return self.rows(example)

    def targets(self, batch: Batch, mode: str, track: str, guesses: bool = True) -> tuple[Tensor, Tensor]:
        """Classes and phases (batch, time), lined up with one head's outputs. `guesses` are the starting model's."""
        chain: Chain = getattr(self.model, mode)
        column, signals = list(self.model.causal.classes).index(track), batch[mode]
        unusable = signals[..., KNOWN if chain.needs_forward(track) else VALID] <= 0.5
        if GUESSED in batch and not guesses:
            unusable = unusable | batch[GUESSED][..., column]
        classes = batch["classes"][..., column].long().masked_fill(unusable, UNLABELLED)
        through = batch[THROUGH][..., column] if THROUGH in batch else None
        phases = chain.head(track).phase_of(classes, batch["positions"][..., column].long(), through)
        return _late(classes, chain.delay(track)), _late(phases, chain.delay(track))

    def initialize(self, crops: Crops) -> None:
        teacher = self.rows.teacher
        batches = list(self.batches(crops, CLASSIC_BATCHES, CLASSIC_BATCH_SIZE))
        for mode, chain in self._chains():
            had = getattr(teacher, mode).classes if teacher else {}
            new = [track for track, names in chain.classes.items() if had.get(track) != names]
            if not new:
                continue
            if mode == "causal" and self.rows.on_logs:
                self._check_usable(batches, [track for track in new if track != "still"])
            inputs = [chain.sensed(batch[mode]) for batch in batches]
            if "still" in new:
                self._fit_head(mode, new.pop(0), batches, inputs)
            still = [(sensed, chain.head("still")(sensed, Memory()).classes[..., 1]) for sensed in inputs]
            if teacher is None:
                chain.motion.fit([chain.with_still(*part, Memory()) for part in still])
            inputs = [chain.filtered(*part, Memory()) for part in still]
            for track in new:
                self._fit_head(mode, track, batches, inputs)

    def _check_usable(self, batches: list[Batch], tracks: list[str]) -> None:
        """Refuse a class that has labels, but only where the log tells the model nothing."""
        chain, logs = self.model.causal, own_logs(self.data.drives["train"])
        for track in tracks:
            column = list(chain.classes).index(track)
            flag = KNOWN if chain.needs_forward(track) else VALID
            labelled, usable = set(), set()
            for batch in batches:
                classes = batch["classes"][..., column]
                labelled |= set(classes.unique().tolist())
                usable |= set(classes[batch["offline"][..., flag] > 0.5].unique().tolist())
            lost = {chain.classes[track][index] for index in labelled - usable - {UNLABELLED}} - {"none"}
            found = ((log.where(one), one.label) for log in logs if lost for one in log.labels if one.label in lost)
            for place, name in found:
                why = "forward is unknown; declare the mount" if flag == KNOWN else "the log has a gap or was handled"
                raise InputError(f"{place}: {name!r} is labelled only where {why}")

    def _fit_head(self, mode: str, track: str, batches: list[Batch], inputs: list[Signals]) -> None:
        head = getattr(self.model, mode).head(track)

        def labelled() -> Iterator[tuple[Tensor, Tensor]]:
            for batch, signals in zip(batches, inputs, strict=True):
                yield head.features(signals, Memory()), self.targets(batch, mode, track)[1]

        fit_head(head, labelled(), few_labels=self.rows.on_logs)

    def loss(self, batch: Batch, stage: str) -> Tensor:
        sums, counts, speed_terms = [], [], []
        for mode, chain in self._chains():
            scores, signals = chain(batch[mode], Memory())
            for track, score in scores.items():
                classes, phases = self.targets(batch, mode, track, guesses=stage == "train")
                sums.append(
                    _surprise(score.classes, classes).add(_surprise(score.phases, phases), alpha=PHASE_WEIGHT).sum()
                )
                counts.append((classes >= 0).sum())
                for stop in {"still", "stationary"}.intersection(chain.classes[track]):
                    speed = _late(batch["speed"], chain.delay(track), 0) * (classes >= 0)
                    sums[-1] += false_stop_surprise(score.classes[..., chain.classes[track].index(stop)], speed)
            if ALLOWED in batch and "state" not in scores:
                delay, valid = chain.delay("lateral"), batch[mode][..., VALID] > 0.5
                allowed = (batch[ALLOWED] & valid[..., None])[:, : valid.shape[1] - delay]
                chance = (scores["lateral"].classes[:, delay:] * allowed).sum(-1)
                sums.append(-((chance + 1e-6).log() * allowed.any(-1)).sum())
                counts.append(allowed.any(-1).sum())
            speed = _late(batch["speed"], chain.reach.still, float("nan"))
            speed_terms.append(speed_loss(signals, speed))
        return (torch.stack(sums) / mean_counts(torch.stack(counts))).sum() + self.speed_weight * sum(speed_terms)
