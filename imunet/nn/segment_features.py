"""The events paper's time-domain features of a cut segment."""

import torch
from torch import Tensor, nn

from imunet.nn.frontend.framing import FRAME_RATE

AXES = ("ax", "ay", "az", "wx", "wy", "wz", "mx", "my", "mz")
INERTIAL_AXES = AXES[:6]
RELEVANT_AXES = ("ax", "ay", "wz", "mx", "my")  # those that the paper's physical model says a manoeuvre moves
STATISTICS = ("max", "min", "k", "avg", "std", "peak", "pvam", "eng", "mad")
COVARIED = (("ax", "ay"), ("ax", "wz"), ("ay", "wz"))
# Counting comparisons are ramps this wide, so that rounding cannot flip a count and gradients pass through.
RAMP_SHARE, RAMP_FLOOR = 0.01, 1e-5


def feature_names(selected: bool, magnetometer: bool) -> list[str]:
    """53 names if `selected` and 73 if not; 34 and 49 without a `magnetometer`."""
    on_every_axis = ("mad",) if selected else ("avg", "std", "peak", "pvam", "eng", "mad")
    axes = AXES if magnetometer else INERTIAL_AXES
    return [
        *(f"{name}_{axis}" for name in STATISTICS for axis in axes if name in on_every_axis or axis in RELEVANT_AXES),
        *(f"cov_{first}_{second}" for first, second in COVARIED),
        "t",
    ]


class SegmentFeatures(nn.Module):
    """One of the four feature sets, whose columns are `names`.

    | Name | For one axis |
    |---|---|
    | `max`, `min`, `avg`, `std` | the usual; `std` divides by the count |
    | `k` | slope per second of the line through the maximum and the minimum |
    | `peak` | the number of excursions beyond one `std` from `avg` |
    | `pvam` | the share of samples above `avg` |
    | `eng` | mean square |
    | `mad` | mean absolute deviation from `avg` |

    `cov` is the covariance of two axes, and `t` the duration in seconds.
    """

    columns: Tensor

    def __init__(self, selected: bool = True, magnetometer: bool = True) -> None:
        super().__init__()
        self.names = feature_names(selected, magnetometer)
        self.axes = AXES if magnetometer else INERTIAL_AXES
        table = [f"{name}_{axis}" for name in STATISTICS for axis in self.axes] + self.names[-len(COVARIED) - 1 :]
        self.register_buffer("columns", torch.tensor([table.index(name) for name in self.names]), persistent=False)

    def forward(self, segments: Tensor, lengths: Tensor) -> Tensor:
        """(batch, features) of `segments` (batch, time, axes) at 50 Hz, which hold `lengths` (batch,) >= 1 samples.

        The axes are `AXES`, in m/s², rad/s and µT; a set without the magnetometer reads the first six. The padding
        must be finite, and has no effect.
        """
        if segments.ndim != 3 or segments.shape[2] < len(self.axes) or lengths.shape != segments.shape[:1]:
            raise ValueError(
                f"segments must have shape (batch, time, {len(self.axes)}) and lengths (batch,), "
                f"but they have shapes {tuple(segments.shape)} and {tuple(lengths.shape)}"
            )
        rows = segments[..., : len(self.axes)].mT.contiguous()
        inside = (torch.arange(rows.shape[2], device=rows.device) < lengths[:, None, None]).to(rows.dtype)
        count = lengths[:, None].to(rows.dtype)
        # Measured from the first sample, the padding repeats it, and a large offset costs no digits.
        origin = rows[..., 0]
        moved = (rows - origin[..., None]) * inside
        shift = moved.sum(2) / count
        deviation = (moved - shift[..., None]) * inside
        variance, distance = (deviation * deviation).sum(2) / count, deviation.abs()
        mean, std = origin + shift, (variance + 1e-16).sqrt()

        (high, high_at), (low, low_at) = moved.max(2), moved.min(2)
        apart = (high_at - low_at).to(rows.dtype)
        slope = (high - low) * FRAME_RATE * apart / (apart * apart).clamp(min=1)
        ramp = (RAMP_SHARE * std + RAMP_FLOOR)[..., None]
        beyond = ((distance - std[..., None]) / ramp).clamp(0, 1)
        peaks = (beyond - nn.functional.pad(beyond, (1, 0))[..., :-1]).relu().sum(2)
        above = (deviation / ramp).clamp(0, 1).sum(2) / count

        by_axis = [origin + high, origin + low, slope, mean, std, peaks, above, variance + mean * mean]
        products = [deviation[:, AXES.index(first)] * deviation[:, AXES.index(second)] for first, second in COVARIED]
        means = [distance.sum(2) / count, torch.stack(products, 1).sum(2) / count]
        return torch.cat([*by_axis, *means, count / FRAME_RATE], 1).index_select(1, self.columns)


class FeatureScaler(nn.Module):
    """Puts features on one scale for a kernel. Energies span decades, so large values are compressed first."""

    typical: Tensor
    mean: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("typical", torch.ones(features))
        self.register_buffer("mean", torch.zeros(features))
        self.log_scale = nn.Parameter(torch.zeros(features))

    def forward(self, x: Tensor) -> Tensor:
        """(..., features) to the same shape."""
        return (self._compress(x) - self.mean) * self.log_scale.exp()

    def _compress(self, x: Tensor) -> Tensor:
        return (x / self.typical).asinh()

    @torch.no_grad()
    def fit(self, x: Tensor) -> None:
        """Give each feature of `x` (rows, features) a mean of 0 and a variance of 1. A constant one is left out."""
        sizes = x.abs()
        self.typical.copy_(sizes.median(0).values + 0.01 * sizes.mean(0) + 1e-6)
        spread, mean = torch.std_mean(self._compress(x), 0, correction=0)
        self.mean.copy_(mean)
        self.log_scale.copy_(torch.where(spread > 1e-3, -spread.log(), -20))
