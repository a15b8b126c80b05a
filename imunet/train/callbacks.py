"""What every run does around its steps: log the loss, give the figures, and choose and write the model."""

import copy
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.utilities import rank_zero_info
from torch import Tensor

from imunet.errors import InputError
from imunet.models.base import Model
from imunet.train import checkpoints
from imunet.train.checkpoints import OURS
from imunet.train.data.examples import DriveSource, own_logs
from imunet.train.scorecard import Scorecard, score_models, table

Weights = dict[str, Tensor]
JUDGED_SECONDS = 6 * 3600  # of each split, at most, for the figures of `fit`
VALIDATION_SLACK = 1.0  # an event, or a second of states: so little may be chance on a few drives


def _weights(model: Model) -> Weights:
    return {name: value.detach().cpu().clone() for name, value in model.state_dict().items()}


def _with_weights(model: Model, weights: Weights) -> Model:
    twin = copy.deepcopy(model)
    twin.load_state_dict(weights)
    return twin.eval()


def _sample(drives: Sequence[DriveSource]) -> Sequence[DriveSource]:
    """Evenly through them, so that the cost has a limit."""
    return drives[:: max(round(sum(drive.seconds for drive in drives) / JUDGED_SECONDS), 1)]


class StepLosses(Callback):
    """Logs each step's loss. They wait on the device for `log_every_n_steps`, since each read stalls a GPU."""

    def __init__(self) -> None:
        self.waiting: dict[int, Tensor] = {}
        self.step = 0

    def on_train_batch_start(self, trainer: Any, task: Any, batch: Any, batch_idx: int) -> None:
        self.step = trainer.global_step
        if self.step not in self.waiting and len(self.waiting) >= trainer.log_every_n_steps:
            self._write(trainer)

    def on_train_batch_end(self, trainer: Any, task: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if trainer.loggers and trainer.is_global_zero and trainer.log_every_n_steps:
            # Lightning has divided it by the batches that make up a step.
            self.waiting[self.step] = self.waiting.get(self.step, 0) + outputs["loss"].detach()

    def on_validation_start(self, trainer: Trainer, task: Any) -> None:
        self._write(trainer)

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        self._write(trainer)

    def _write(self, trainer: Trainer) -> None:
        losses = torch.stack(list(self.waiting.values())).tolist() if self.waiting else []
        for logger in trainer.loggers:
            for step, loss in zip(self.waiting, losses, strict=True):
                logger.log_metrics({"train_loss_step": loss}, step)
        self.waiting.clear()


class Figures(Callback):
    """Scores whole drives for `validate` and `test`; within `fit`, only if something monitors such a figure."""

    def on_validation_epoch_end(self, trainer: Trainer, task: Any) -> None:
        self._score(trainer, task, "val")

    def on_test_epoch_end(self, trainer: Trainer, task: Any) -> None:
        self._score(trainer, task, "test")

    def _score(self, trainer: Any, task: Any, split: str) -> None:
        fitting, own = trainer.state.fn == "fit", task.scores()
        task.own_scores, lines, logged = own, [], {f"{split}/{name}": value for name, value in own.items()}
        watchers = (*trainer.callbacks, *(schedule.scheduler for schedule in trainer.lr_scheduler_configs))
        watched = any(str(getattr(watcher, "monitor", "")).startswith("val/") for watcher in watchers)
        if task.finds_events and (watched or not fitting):
            drives = task.data.drives[split]
            (card,) = score_models([task.model], _sample(drives) if fitting else drives, task.background_tracks())
            lines, logged = table("Validation" if split == "val" else "Test", {"": card}), logged | card.flat(split)
        for name, value in logged.items():
            task.log(name, value, sync_dist=True)
        if not fitting:
            loss = float(trainer.callback_metrics[f"{split}_loss"])
            rank_zero_info("\n".join([*lines, *_listed(own | {"loss": loss})]))


def _listed(scores: Mapping[str, float]) -> list[str]:
    return [f"{name}: {value:.4f}" for name, value in scores.items()]


class ModelChoice(Callback):
    """Writes the epoch with the lowest validation loss, unless the start recognises whole drives better."""

    def __init__(self) -> None:
        self.start: Weights | None = None
        self.best: dict[str, Any] | None = None

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        self.start = self.start or _weights(task.model)

    def on_validation_end(self, trainer: Trainer, task: Any) -> None:
        """A sanity check over all the data enters the start, as epoch 0."""
        epoch = 0 if trainer.sanity_checking else trainer.current_epoch + 1
        if trainer.state.fn == "fit" and (epoch or (math.isinf(trainer.num_sanity_val_steps) and not task.resuming)):
            loss = float(trainer.callback_metrics["val_loss"])
            if better := loss < (self.best["scores"]["loss"] if self.best else math.inf):
                self.best = {
                    "epoch": epoch,
                    "scores": task.own_scores | {"loss": loss},
                    "weights": _weights(task.model),
                }
            rank_zero_info(f"Epoch {epoch}: validation loss {loss:.4f}{', the best so far' * better}")

    def on_save_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault(OURS, {}).update(best=self.best, start=self.start)

    def on_load_checkpoint(self, trainer: Trainer, task: Any, checkpoint: dict[str, Any]) -> None:
        self.best, self.start = checkpoint[OURS]["best"], checkpoint[OURS].get("start")

    def on_fit_end(self, trainer: Trainer, task: Any) -> None:
        model, output = task.model, Path(task.output)
        if self.best is not None:
            model.load_state_dict(self.best["weights"])
            early, own = "Stopped early. " * trainer.should_stop, _listed(self.best["scores"]) * (not task.finds_events)
            rank_zero_info("\n".join([f"{early}The validation loss is lowest at epoch {self.best['epoch']}.", *own]))
        if not all(parameter.isfinite().all() for parameter in model.parameters()):
            raise InputError("training diverged, and no model was written; lower the learning rate")
        assert self.start is not None
        if task.finds_events and self._is_worse(trainer, task, _with_weights(model, self.start)):
            rejected = output.with_suffix(f".rejected{output.suffix}")
            rank_zero_info(
                "Training made the model worse on the whole, so the start is kept. "
                f"The trained model is in {rejected}. More labels or a lower learning rate may help."
            )
            if trainer.is_global_zero:
                checkpoints.replace_model(model, rejected)
            model.load_state_dict(self.start)
        if trainer.is_global_zero:
            checkpoints.replace_model(model, output)
            rank_zero_info(f"Wrote {output}")
        trainer.strategy.barrier()

    def _is_worse(self, trainer: Trainer, task: Any, start: Model) -> bool:
        """Show before and after. Worse is worse in validation, or over validation and the training logs together."""
        trained, drives = task.model.eval(), task.data.drives
        changed = any(not value.equal(trained.state_dict()[name]) for name, value in start.state_dict().items())

        def scored(split: str, title: str, chosen: Sequence[DriveSource]) -> tuple[Scorecard, Scorecard]:
            cards = score_models([start, trained] if changed else [start], _sample(chosen), task.background_tracks())
            _show(trainer, split, title, cards[0], cards[-1])
            return cards[0], cards[-1]

        logs = own_logs(drives["train"])
        training = scored("train", "Training", logs) if logs and logs != list(drives["val"]) else None
        before, after = scored("val", "Validation", drives["val"])
        if training is None:
            return after.is_worse_than(before)
        return after.is_worse_than(before, VALIDATION_SLACK) or (after + training[1]).is_worse_than(
            before + training[0]
        )


def _show(trainer: Trainer, split: str, title: str, before: Scorecard, after: Scorecard) -> None:
    lines = table(title, {"before": before, "after": after})
    if worse := after.worse_figures(before):
        lines.append(f"Worse than before: {', '.join(worse)}.")
    rank_zero_info("\n".join(["", *lines]))
    for logger in trainer.loggers if trainer.is_global_zero else []:
        logger.log_metrics(before.flat(f"before/{split}") | after.flat(f"after/{split}"), trainer.global_step)
        logger.save()


class Shelver(Callback):
    """Moves an earlier run's checkpoints once the data has proved usable, so that a failed start leaves them be."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def on_fit_start(self, trainer: Trainer, task: Any) -> None:
        if trainer.is_global_zero:
            checkpoints.shelve_checkpoints(self.folder)
