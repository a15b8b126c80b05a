"""Emissions of real vectors, one Gaussian to a state."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from imunet.functional.inputs import Array, Seed, as_tensor, random_source
from imunet.functional.precision import exact_product
from imunet.nn.emissions.base import Emissions

_LOG_TWO_PI = math.log(2 * math.pi)


class GaussianEmissions(Emissions):
    """Observations are floats (batch, time, channels), in any units. NaN is missing.

    Args:
        covariance: "diagonal", or "full". With "full", a step that lacks any channel is missing as a whole.
        variance_floor: EM keeps every variance above this share of the channel's variance over all states.
    """

    missing = math.nan
    _drawn_means: Tensor

    def __init__(
        self, num_states: int, num_channels: int, covariance: str = "diagonal", variance_floor: float = 1e-6
    ) -> None:
        super().__init__()
        if covariance not in ("diagonal", "full"):
            raise ValueError(f'covariance must be "diagonal" or "full", not {covariance!r}')
        self.num_states, self.num_channels, self.variance_floor = num_states, num_channels, variance_floor
        # The noise is `(I + strictly lower part of mixing) @ (x - means) / exp(log_scales)`. Any values make a valid
        # covariance, and the density needs no inverse, which ONNX lacks.
        self.means = nn.Parameter(torch.randn(num_states, num_channels))
        self.log_scales = nn.Parameter(torch.zeros(num_states, num_channels))
        self.mixing = nn.Parameter(torch.zeros(*self.means.shape, num_channels)) if covariance == "full" else None
        self.register_buffer("_drawn_means", self.means.detach().clone(), persistent=False)

    def _whitening(self, mixing: Tensor) -> Tensor:
        unit = torch.eye(self.num_channels, dtype=mixing.dtype, device=mixing.device)
        return (mixing.tril(-1) + unit) * (-self.log_scales.to(mixing.dtype)).exp()[..., None]

    @property
    def covariances(self) -> Tensor:
        """(K, channels) variances, or (K, channels, channels) if the covariance is full."""
        if self.mixing is None:
            return (2 * self.log_scales).exp()
        factor = self._whitening(self.mixing).inverse()
        return exact_product(factor, factor.mT)

    @torch.no_grad()
    def assign(self, means: Array, covariances: Array) -> "GaussianEmissions":
        """Set the parameters from values shaped like `.means` and `.covariances`."""
        means, covariances = as_tensor("means", means, self.means), as_tensor("covariances", covariances, self.means)
        expected = self.means.shape, (self.means if self.mixing is None else self.mixing).shape
        if (means.shape, covariances.shape) != expected:
            raise ValueError(f"means and covariances must be {tuple(expected[0])} and {tuple(expected[1])}")
        if self.mixing is None:
            if not (covariances > 0).all():
                raise ValueError("variances must be positive")
            scales = covariances.sqrt()
        else:
            factor, flaws = torch.linalg.cholesky_ex(covariances)
            if flaws.any():
                raise ValueError("covariances must be positive definite")
            scales = factor.diagonal(dim1=1, dim2=2)
            self.mixing.copy_((factor / scales[:, None]).inverse().tril(-1))
        self.means.copy_(means)
        self.log_scales.copy_(scales.log())
        return self

    def _checked(self, x: Array) -> Tensor:
        x = self.observed(x)
        if x.ndim != 3 or x.shape[2] != self.num_channels:
            raise ValueError(f"observations must be (batch, time, {self.num_channels}), not {tuple(x.shape)}")
        return x

    def _monomials(self, x: Array) -> Iterator[Tensor]:
        """1, x and its products, 0 where missing, as float64 blocks (monomials, steps) that fit in a CPU's cache.

        The density is linear in these, and so are the statistics. float32 would lose a narrow state far from zero.
        """
        size = self.num_channels * (3 if self.mixing is None else self.num_channels + 2)
        x = self._checked(x)
        for block in x.flatten(0, 1).split(max(1, 2 ** (17 if x.is_cpu else 26) // size)):
            values = block.T.to(torch.float64, memory_format=torch.contiguous_format)
            seen = values.detach().clamp(1, 1).nan_to_num_(0)
            values = values.nan_to_num(0, math.inf, -math.inf)
            if self.mixing is None:
                yield torch.cat([seen, values, values * values])
            else:
                seen = seen.amin(0, keepdim=True)
                values = values * seen
                yield torch.cat([seen, values, (values[:, None] * values).flatten(0, 1)])

    def _coefficients(self) -> Tensor:
        """(K, monomials)."""
        means, log_scales = self.means.double(), self.log_scales.double()
        if self.mixing is None:
            precision = (-2 * log_scales).exp()
            pull = precision * means
        else:
            whitening = self._whitening(self.mixing.double())
            precision = whitening.mT @ whitening
            pull = (precision * means[:, None]).sum(2)
        constant = -0.5 * (pull * means + _LOG_TWO_PI) - log_scales
        constant = constant if self.mixing is None else constant.sum(1, keepdim=True)
        return torch.cat([constant, pull, -0.5 * precision.flatten(1)], 1)

    def _from_differences(self, x: Tensor) -> Tensor:
        """The same density without float64, at K times the memory."""
        unseen = x.isnan()[:, :, None]
        offsets = x.masked_fill(x.isnan(), 0)[:, :, None] - self.means
        if self.mixing is None:
            noise = offsets * (-self.log_scales).exp()
        else:
            noise, unseen = torch.einsum("kcd,btkd->btkc", self._whitening(self.mixing), offsets), unseen.any(3, True)
        return (-0.5 * (noise * noise + _LOG_TWO_PI) - self.log_scales).masked_fill(unseen, 0).sum(3)

    def forward(self, x: Array) -> Tensor:
        x = self.observed(x)
        if torch.compiler.is_compiling() or x.is_mps:
            return self._from_differences(self._checked(x))
        coefficients, dtype = self._coefficients(), torch.promote_types(x.dtype, self.means.dtype)
        blocks = [(coefficients @ monomials).to(dtype).T for monomials in self._monomials(x)]
        return torch.cat(blocks).unflatten(0, x.shape[:2])

    def statistics(self, x: Array, weights: Tensor) -> Tensor:
        weights, parts = weights.flatten(0, 1), []
        for monomials in self._monomials(x):
            block, weights = weights[: monomials.shape[1]], weights[monomials.shape[1] :]
            parts.append(block.double().T @ monomials.T)
        return torch.stack(parts).sum(0)

    def _moments(self, statistics: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Counts, means and covariances. They are NaN for a state with no data."""
        channels = self.num_channels
        ones = channels if self.mixing is None else 1
        counts, sums, products = statistics.tensor_split([ones, ones + channels], 1)
        means, products = sums / counts, products / counts
        if self.mixing is None:
            return counts, means, products - means * means
        return counts, means, products.unflatten(1, (channels, channels)) - means[:, :, None] * means[:, None]

    @torch.no_grad()
    def maximize(self, statistics: Tensor, pseudo_count: float) -> None:
        """`variance_floor` takes the place of `pseudo_count`. A state with next to no data keeps its parameters."""
        counts, means, covariances = self._moments(statistics)
        _, center, spread = self._moments(statistics.sum(0, keepdim=True))
        spread = spread if self.mixing is None else spread.diagonal(dim1=1, dim2=2)
        floor = torch.maximum(self.variance_floor * spread, 1e-12 * center * center)  # rounding, in a constant channel
        floor = torch.where(floor > 0, floor, 1e-12)
        fitted = counts > 1e-6
        if self.mixing is None:
            covariances = torch.where(fitted, covariances.maximum(floor), self.covariances)
        else:
            units = (floor[:, :, None] * floor[:, None]).sqrt()
            variances, axes = torch.linalg.eigh(torch.where(fitted[..., None], covariances, self.covariances) / units)
            covariances = (axes * variances.clamp(min=1)[:, None]) @ axes.mT * units
        self.assign(torch.where(fitted, means, self.means), covariances)

    @torch.no_grad()
    def sample(self, states: Tensor, seed: Seed = None) -> Tensor:
        noise = torch.randn(*states.shape, self.num_channels, generator=random_source(seed)).to(self.means)
        if self.mixing is None:
            return self.means[states] + self.log_scales.exp()[states] * noise
        for state, factor in enumerate(self._whitening(self.mixing).inverse()):
            noise[states == state] = noise[states == state] @ factor.T
        return self.means[states] + noise

    @torch.no_grad()
    def initialize(self, x: Array, labels: Array | None = None, *, group: int = 1) -> None:
        """Fit to k-means clusters of a sample of the steps, matched to the labels (batch, time) where there are any.

        Each `group` Gaussians in a row share one label, as the components of a mixture do.
        """
        if not self.means.equal(self._drawn_means):
            return
        steps = self._checked(x).flatten(0, 1)
        known = torch.full_like(steps[:, 0], -1) if labels is None else as_tensor("labels", labels, steps, missing=-1)
        chosen = (~steps.isnan().all(1)).nonzero()[:, 0]
        if len(chosen) < self.num_states:
            raise ValueError(f"{len(chosen)} observed steps are too few for {self.num_states} states")
        chosen = chosen[torch.randperm(len(chosen), generator=torch.Generator().manual_seed(0))[:20_000]]
        steps, known = steps[chosen].double(), known.flatten().long()[chosen]
        if group > 1 and (known < 0).all():
            known = _cluster(steps, known, self.num_states // group, 1)
        members = _cluster(steps, known, self.num_states, group)
        self.maximize(self.statistics(steps[None], nn.functional.one_hot(members, self.num_states)[None]), 0)


def _cluster(steps: Tensor, known: Tensor, count: int, group: int) -> Tensor:
    """Each step's cluster, below `count`, such that `cluster // group` is its label in `known`, unless that is -1."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.cluster import KMeans

    centered, labels = steps - steps.nanmean(0), count // group
    standardized = (centered / centered.square().nanmean(0).sqrt()).nan_to_num(0).cpu().numpy()
    clusters = known.new_tensor(KMeans(count, n_init=4, random_state=0).fit_predict(standardized))
    overlap = (clusters * labels + known)[known >= 0].bincount(minlength=count * labels).view(count, labels)
    _, places = linear_sum_assignment(overlap.repeat_interleave(group, 1).cpu().numpy(), maximize=True)
    clusters = known.new_tensor(places)[clusters]
    return torch.where((known >= 0) & (clusters // group != known), known * group, clusters)
