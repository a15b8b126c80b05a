"""The optimiser and the schedule of a run: imunet's own, or those of `--optimizer` and `--lr_scheduler`."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lightning.pytorch.cli import ReduceLROnPlateau, instantiate_class
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from imunet.errors import InputError
from imunet.train.optimizer import Soap

Named = dict[str, Any]  # `class_path` and `init_args`


class WarmCosine(LambdaLR):
    """A rise to the learning rate, then half a cosine down to 0. It moves at each step, not at each epoch.

    Args:
        warm_up: the share of the steps that the rise takes.
        steps: where it reaches 0. By default, at the run's end.
    """

    def __init__(self, optimizer: Optimizer, warm_up: float = 0.04, steps: int | None = None) -> None:
        if steps is None:
            raise InputError("the learning rate's schedule needs an end; set trainer.max_epochs or trainer.max_steps")
        if steps < 1 or not 0 <= warm_up <= 1:
            raise InputError("WarmCosine needs steps of 1 or more, and warm_up from 0 to 1")

        def share(step: int) -> float:
            return min((step + 1) / max(warm_up * steps, 1), 1) * math.cos(math.pi / 2 * min(step / steps, 1)) ** 2

        super().__init__(optimizer, share)


def _named(made: type) -> Named:
    return {"class_path": f"{made.__module__}.{made.__name__}"}


class Progress(NamedTuple):
    steps: int = 0
    epochs: int = 0


@dataclass(frozen=True)
class Optimization:
    """With neither, it is SOAP under `WarmCosine`. As in any LightningCLI, an optimiser alone keeps a constant rate."""

    optimizer: Named | None = None
    scheduler: Named | None = None

    def configure(self, weights: Sequence[nn.Parameter], rate: float, steps: float, done: Progress) -> dict[str, Any]:
        """What `configure_optimizers` returns, for a run of `steps`. The schedule starts at what is `done`."""
        optimizer = _make("optimizer", self.optimizer or _named(Soap), weights, lr=rate)
        if self.optimizer and not self.scheduler:
            return {"optimizer": optimizer}
        named = self.scheduler or _named(WarmCosine)
        by_step = named["class_path"] == _named(WarmCosine)["class_path"]
        open_ended = by_step and named.get("init_args", {}).get("steps") is None and math.isfinite(steps)
        scheduler = _make("lr_scheduler", named, optimizer, **({"steps": max(steps, 1)} if open_ended else {}))
        schedule = {"scheduler": scheduler, "interval": "step" if by_step else "epoch"}
        if isinstance(scheduler, ReduceLROnPlateau):
            return {"optimizer": optimizer, "lr_scheduler": schedule | {"monitor": scheduler.monitor}}
        with warnings.catch_warnings(action="ignore"):  # that the optimiser has taken no step yet
            for _ in range(done.steps if by_step else done.epochs):
                scheduler.step()
        return {"optimizer": optimizer, "lr_scheduler": schedule}


def _make(setting: str, named: Named, first: Any, **changes: Any) -> Any:
    try:
        return instantiate_class((first,), named | {"init_args": named.get("init_args", {}) | changes})
    except (ValueError, TypeError) as error:
        raise InputError(f"{setting}: {error}") from error
