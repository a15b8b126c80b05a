"""Several models' figures on the same recordings, over their seeds, and how sure a gap between two of them is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.stats import t as student

from imunet.scoring.figures import EVENT_FIGURES, STATE_FIGURES, resampled_figures
from imunet.scoring.metrics import CONFIDENCE, Estimate, estimates
from imunet.scoring.tallies import Tally

LOWER_IS_BETTER = ("state error", "false events an hour", "change error, s", "onset error, s")
RANKED_FIGURES = tuple(dict.fromkeys([*STATE_FIGURES, *EVENT_FIGURES, "changes found", *LOWER_IS_BETTER]))


class Spread(NamedTuple):
    """A figure over seeds. A single run has no standard deviation, which is then NaN."""

    mean: float
    deviation: float


@dataclass(frozen=True)
class Standings:
    """`draws` holds each model's runs, one for each seed. A run has its figures as `resample` gives them."""

    draws: Mapping[str, Sequence[Mapping[str, np.ndarray]]]
    units: Mapping[str, int]  # for each figure, how many recordings or groups have labels for it

    @classmethod
    def of(cls, tallies: Mapping[str, Sequence[Sequence[Tally]]]) -> Self:
        """From tallies by model, then by seed, then by recording or group."""
        runs = [run for model in tallies.values() for run in model]
        draws = iter(resampled_figures(runs))
        kinds = [{key[0] for one in unit for key in one} for unit in zip(*runs, strict=True)]
        on_states = (*STATE_FIGURES, "changes found", "change error, s")
        units = {
            figure: sum(("state" if figure in on_states else "events") in unit for unit in kinds)
            for figure in RANKED_FIGURES
        }
        return cls({name: [next(draws) for _ in model] for name, model in tallies.items()}, units)

    def runs(self, model: str) -> int:
        return len(self.draws[model])

    def mean(self, model: str) -> dict[str, np.ndarray]:
        """Each figure's mean over the seeds, on the data and on each resample of it."""
        return {figure: np.mean([run[figure] for run in self.draws[model]], 0) for figure in self.draws[model][0]}

    def by_seed(self, model: str, figure: str) -> np.ndarray:
        return np.array([run[figure][0] for run in self.draws[model]])

    def spread(self, model: str, figure: str) -> Spread:
        values = self.by_seed(model, figure)
        return Spread(float(values.mean()), float(values.std(ddof=1)) if len(values) > 1 else np.nan)

    def summaries(self) -> dict[str, dict[str, Estimate]]:
        """Each model's means, with intervals over the recordings."""
        return {model: estimates(self.mean(model)) for model in self.draws}

    def having(self, figure: str) -> list[str]:
        return [model for model in self.draws if np.isfinite(self.by_seed(model, figure)).all()]

    def ranking(self, figure: str) -> list[str]:
        """The models that have a figure, best first."""
        return sorted(self.having(figure), key=lambda model: -_sign(figure) * self.spread(model, figure).mean)

    def lead(self, model: str, other: str, figure: str) -> Estimate:
        """By how much `model` is better than `other`, with an interval over both recordings and seeds.

        The variances of the paired resamples and of each mean over seeds add up, as in Welch's t-test.
        """
        gaps = _sign(figure) * (self.mean(model)[figure] - self.mean(other)[figure])
        gap, drawn, units = float(gaps[0]), gaps[1:][np.isfinite(gaps[1:])], self.units[figure]
        if units < 2:
            return Estimate(gap)
        parts = [(drawn.var() * units / (units - 1), units - 1)]
        for name in (model, other):
            if (runs := self.runs(name)) > 1:
                parts.append((self.spread(name, figure).deviation ** 2 / runs, runs - 1))
        variances, freedoms = np.array(parts).T
        if not variances.any():
            return Estimate(gap, gap, gap)
        freedom = variances.sum() ** 2 / (variances**2 / freedoms).sum()
        margin = float(student.ppf(0.5 + CONFIDENCE / 2, freedom) * np.sqrt(variances.sum()))
        return Estimate(gap, gap - margin, gap + margin)


def _sign(figure: str) -> int:
    return -1 if figure in LOWER_IS_BETTER else 1
