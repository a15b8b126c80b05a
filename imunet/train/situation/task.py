"""A classic fit of both modes, then gradients through the SVM and the HMM together."""

from itertools import islice
from typing import Any

import torch
from lightning.pytorch import LightningModule
from lightning.pytorch.utilities import rank_zero_info
from safetensors.torch import save
from torch import Tensor, nn

from imunet.io.atomic import atomic_path
from imunet.nn.frontend.situation import Situation, situation_tracks
from imunet.nn.memory import Memory
from imunet.simulate.carriage import RIDING
from imunet.train.optimizer import Soap
from imunet.train.recognizer.classic import fit_head

CLASSIC_BATCHES = 30
REASON_WEIGHT = 0.15  # of telling handled from no vehicle, which often look alike and have the same effect
ONSET_STEPS, ONSET_WEIGHT = 8, 3.0  # handling is brief, and one swivel that is missed spoils the mount
SETTLING_STEPS = 3
RIDING_WEIGHT = 1.5  # a false alarm restarts the mount


def _recently(happened: Tensor, steps: int) -> Tensor:
    """Whether `happened` (batch, time) is true at each step or one of the `steps - 1` before it."""
    return nn.functional.max_pool1d(nn.functional.pad(happened.float(), (steps - 1, 0)), steps, 1) > 0


def step_weights(riding: Tensor) -> Tensor:
    """(batch, time). The first step of handling, and the first few after it, may go either way."""
    onset = ~riding & _recently(riding, ONSET_STEPS)
    unclear = torch.where(riding, _recently(~riding, SETTLING_STEPS + 1), _recently(riding, 2))
    return torch.where(riding, RIDING_WEIGHT, torch.where(onset, ONSET_WEIGHT, 1.0)) * ~unclear


def track_loss(chances: Tensor, situations: Tensor) -> Tensor:
    """Mostly for whether the device is riding, from `chances` (batch, time, 3) and true `situations` (batch, time)."""
    riding = situations == RIDING
    exact = chances.gather(2, situations[..., None])[..., 0]
    right_side = torch.where(riding, exact, chances[..., RIDING + 1 :].sum(2))
    surprise = torch.lerp((right_side + 1e-6).log(), (exact + 1e-6).log(), REASON_WEIGHT)
    return -(surprise * step_weights(riding)).mean()


class SituationTask(LightningModule):
    """Writes the state dict of `situation_tracks()` to `output`."""

    def __init__(self, output: str, learning_rate: float = 0.01) -> None:
        super().__init__()
        self.output, self.learning_rate, self.tracks = output, learning_rate, situation_tracks()

    @torch.no_grad()
    def on_fit_start(self) -> None:
        batches = list(islice(self.trainer.datamodule.train_dataloader(), CLASSIC_BATCHES))  # type: ignore[attr-defined]
        for track in self.tracks.values():
            assert isinstance(track, Situation)
            fit_head(track.head, ((track.features(signals), situations) for signals, situations in batches))

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        signals, situations = batch
        losses = {mode: track_loss(track(signals, Memory()), situations) for mode, track in self.tracks.items()}
        self.log_dict(losses, on_step=False, on_epoch=True)
        return torch.stack(list(losses.values())).sum()

    def configure_optimizers(self) -> Any:
        optimizer, steps = Soap(self.parameters(), self.learning_rate), int(self.trainer.estimated_stepping_batches)
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, self.learning_rate, steps, pct_start=0.1, cycle_momentum=False
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_fit_end(self) -> None:
        with atomic_path(self.output) as temporary:
            temporary.write_bytes(save({name: value.contiguous() for name, value in self.tracks.state_dict().items()}))
        losses = ", ".join(f"{mode} {loss:.4f}" for mode, loss in self.trainer.callback_metrics.items())
        rank_zero_info(f"Wrote {self.output}. Loss in the last epoch: {losses}")
