"""A classic fit of both modes, then gradients through the SVM and the HMM together."""

from itertools import islice

import torch
from torch import Tensor, nn

from imunet.nn.frontend.situation import Situation, situation_tracks
from imunet.nn.memory import Memory
from imunet.simulate.carriage import RIDING
from imunet.train.front_end import PartTask
from imunet.train.recognizer.classic import fit_head

CLASSIC_BATCHES = 30
REASON_WEIGHT = 0.15  # of telling handled from no vehicle, which often look alike and have the same effect
ONSET_STEPS, ONSET_WEIGHT = 8, 3.0  # handling is brief, and one swivel that is missed spoils the mount
SETTLING_STEPS = 3
RIDING_WEIGHT = 2.5  # a false alarm restarts the mount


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


class SituationTask(PartTask):
    """Trains both modes on the same batches."""

    part: nn.ModuleDict

    def make_part(self) -> nn.ModuleDict:
        return situation_tracks()

    @torch.no_grad()
    def on_fit_start(self) -> None:
        loader = self.trainer.datamodule.train_dataloader()  # type: ignore[attr-defined]
        batches = [[pieces.flatten(0, 1) for pieces in batch] for batch in islice(loader, CLASSIC_BATCHES)]
        for track in self.part.values():
            assert isinstance(track, Situation)
            rows = ((track.features(signals), situations[:, :: track.stride]) for signals, situations in batches)
            fit_head(track.head, rows)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        signals, situations = (pieces.flatten(0, 1) for pieces in batch)
        losses = {mode: track_loss(track(signals, Memory()), situations) for mode, track in self.part.items()}
        self.log_dict(losses, on_step=False, on_epoch=True)
        return torch.stack(list(losses.values())).sum()
