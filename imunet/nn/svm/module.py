"""A multi-class kernel SVM as a differentiable module."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from imunet.errors import InputError
from imunet.functional.inputs import Array, Seed, as_tensor, random_source, readable
from imunet.functional.kernels import Kernel, grouped_kernel_sums, kernel_sum
from imunet.functional.svm import decisions
from imunet.functional.svm.rows import CHUNK_VALUES, ClassWeight, FeatureRows, class_weights, hold_out
from imunet.functional.svm.solver import Expansion
from imunet.nn.svm.fitting import (
    MarginProblem,
    classic_scores,
    default_gamma,
    imitate,
    probe_size,
    reduce_scores,
    require_positive,
)

FEWEST_HELD_OUT = 20  # rows; fewer say less about calibration than the fitted rows do


class KernelSVM(nn.Module):
    """Scores classes by weighted sums of a kernel over `num_vectors` support vectors.

    `classes` is a count or a sequence of names. `kernel` is `rbf`, `linear`, `poly` or `sigmoid`, with `degree` and
    `coef0` as in scikit-learn. The parameters are `vectors` (vectors, features), `weights` (vectors, classes), `bias`
    (classes,) and the scalar `log_gamma`; fitting never changes their shapes.

    `vectors_per_class` selects libsvm's one-against-one form, which `from_sklearn` gives: the vectors are sorted by
    class, `weights` is (vectors, opponents) and `bias` (classes, opponents). `break_ties` belongs to that form.

    `seed`, here and in each method that draws, is a number, a CPU `torch.Generator`, or None for torch's global one.
    """

    def __init__(
        self,
        in_features: int,
        classes: int | Sequence[Any],
        num_vectors: int,
        kernel: str = "rbf",
        *,
        degree: int = 3,
        coef0: float = 0.0,
        vectors_per_class: Sequence[int] | None = None,
        break_ties: bool = False,
        seed: Seed = None,
    ) -> None:
        super().__init__()
        self.classes: tuple[Any, ...] = tuple(range(classes) if isinstance(classes, int | np.integer) else classes)
        count = len(self.classes)
        if count < 2 or in_features < 1 or num_vectors < 1:
            raise InputError("a KernelSVM needs at least two classes, one feature and one vector")
        if vectors_per_class is not None and (len(vectors_per_class), sum(vectors_per_class)) != (count, num_vectors):
            raise InputError(f"vectors_per_class must be {count} counts that add up to {num_vectors}")
        self.in_features, self.num_vectors, self.kernel = in_features, num_vectors, Kernel(kernel, degree, coef0)
        self.vectors_per_class, self.break_ties = tuple(vectors_per_class or ()), break_ties
        outputs = count - 1 if self.vectors_per_class else count
        generator = None if seed is None else random_source(seed)  # the global one of the default device
        self.vectors = nn.Parameter(torch.randn(num_vectors, in_features, generator=generator))
        self.weights = nn.Parameter(torch.randn(num_vectors, outputs, generator=generator) / math.sqrt(num_vectors))
        self.bias = nn.Parameter(torch.zeros((count, outputs) if self.vectors_per_class else count))
        self.log_gamma = nn.Parameter(torch.tensor(-math.log(in_features)), requires_grad=kernel != "linear")

    def extra_repr(self) -> str:
        return f"{self.in_features} features, {len(self.classes)} classes, {self.num_vectors} vectors, {self.kernel}"

    @property
    def gamma(self) -> Tensor:
        return self.log_gamma.exp()

    def forward(self, x: Array) -> Tensor:
        """Scores (..., classes) of `x` (..., features). After `fit` or `calibrate` they are calibrated logits."""
        x = as_tensor("x", x, self.vectors, missing=torch.nan)
        if self.vectors_per_class:
            scores = decisions.voted_scores(decisions.pairwise_margins(self._support(x)), self.break_ties)
            return scores.reshape(*x.shape[:-1], len(self.classes))
        sums = kernel_sum(x, self.vectors, self.weights, self.gamma, self.kernel)
        return sums + self.bias.to(sums.dtype)

    @torch.no_grad()
    def predict(self, x: Array) -> Tensor:
        """Indices (...) into `classes` for `x` (..., features)."""
        best, indices = self._exact_scores(x).max(-1)
        if not torch.compiler.is_compiling() and readable(best).isnan().any():
            raise InputError("x holds NaN or infinity or is masked, for which there is no prediction")
        return indices

    def predict_proba(self, x: Array) -> Tensor:
        """Probabilities (..., classes) for `x` (..., features). The largest is the class that `predict` gives."""
        return self._exact_scores(x).softmax(-1)

    def _support(self, x: Tensor) -> Tensor:
        """Each class's support against each opponent: (classes, opponents, rows)."""
        sums = grouped_kernel_sums(x, self.vectors, self.weights, self.gamma, self.kernel, self.vectors_per_class)
        by_row = [total.reshape(-1, total.shape[-1]).T for total in sums]
        return torch.stack(by_row) + self.bias.to(sums[0].dtype)[..., None]

    def _exact_scores(self, rows: Array) -> Tensor:
        """`forward`, except that votes which float32 rounding could change are taken again in float64, as libsvm's."""
        x = as_tensor("x", rows, self.vectors, missing=torch.nan)
        if not self.vectors_per_class or self.vectors.dtype != torch.float64 or torch.compiler.is_compiling():
            return self(x)
        parts = torch.atleast_2d(x).flatten(0, -2).split(self._rows_at_once())
        return torch.cat([self._checked_votes(part) for part in parts]).view(*x.shape[:-1], len(self.classes))

    def _rows_at_once(self) -> int:
        return 1 + CHUNK_VALUES // max(self.in_features, self.bias.numel())

    def _checked_votes(self, x: Tensor) -> Tensor:
        """Score in `x`'s precision, and again in float64 where no class wins by more than rounding could explain."""
        if self.kernel.name != "rbf" or not x.is_floating_point():
            return self(x.double()).to(torch.promote_types(x.dtype, torch.float32))
        support = self._support(x)
        scores = decisions.pairwise_margins(support).amin(1)
        # A kernel value's relative error grows with the squared norms whose difference is its exponent.
        reach = self.gamma * (self.vectors - self.vectors.mean(0)).square().sum(1).max()
        size = support.flatten(0, 1).amax(0) + 2 * self.bias.abs().max()
        doubt = 32 * torch.finfo(support.dtype).eps * (1 + reach) * size
        close = (scores.amax(0) <= doubt + decisions.WINNERS_LEAD).nonzero()[:, 0]
        return scores.T.index_put((close,), self(x[close].double()).to(scores.dtype)) if len(close) else scores.T

    @classmethod
    def from_sklearn(cls, svc: Any) -> Self:
        """The module, in float64, that predicts just what a fitted scikit-learn `SVC` or `NuSVC` does."""
        if not hasattr(svc, "support_vectors_") or not hasattr(svc, "classes_"):
            raise InputError(f"from_sklearn needs a fitted SVC or NuSVC, which this {type(svc).__name__} is not")
        count = len(svc.classes_)
        svm = cls(
            svc.n_features_in_,
            svc.classes_.tolist(),
            int(svc.n_support_.sum()),
            svc.kernel,
            degree=svc.degree,
            coef0=float(svc.coef0),
            vectors_per_class=svc.n_support_.tolist(),
            break_ties=svc.break_ties and count > 2,
            seed=0,
        ).double()
        vectors, signed_weights, intercepts, gamma = (
            torch.tensor(values.toarray() if hasattr(values, "toarray") else values, dtype=torch.float64)
            for values in (svc.support_vectors_, svc.dual_coef_, svc.intercept_, svc._gamma)
        )
        # An intercept favours the first class of its pair, but scikit-learn negates that of a lone pair.
        first, second = torch.triu_indices(count, count, 1)
        bias = intercepts.new_zeros(count, count - 1)
        bias[first, second - 1] = -intercepts if count == 2 else intercepts
        svm._assign(Expansion(vectors, signed_weights.T.abs(), bias, gamma.log()))
        return svm

    @torch.no_grad()
    def _assign(self, expansion: Expansion) -> None:
        for name, value in expansion._asdict().items():
            getattr(self, name).copy_(value)

    @torch.no_grad()
    def reduce(self, budget: int, x: Array | None = None, *, seed: Seed = 0) -> "KernelSVM":
        """A new module with `budget` vectors that imitates this one's scores, in torch's default dtype.

        It is closest where `x` (rows, features) lies, which needs no labels; without `x`, around the support vectors.
        """
        kernel = self.kernel
        small = KernelSVM(
            self.in_features, self.classes, budget, kernel.name, degree=kernel.degree, coef0=kernel.coef0, seed=0
        ).to(self.vectors.device)
        vectors, log_gamma = (part.detach().to(small.vectors) for part in (self.vectors, self.log_gamma))
        small._assign(imitate(self, vectors, log_gamma, kernel, budget, x, random_source(seed)))
        return small

    @torch.no_grad()
    def fit(
        self,
        x: Array,
        y: Array,
        *,
        C: float = 10.0,
        gamma: float | None = None,
        class_weight: ClassWeight = None,
        subsample: int | None = None,
        held_out: int = 2000,
        epochs: int | None = None,
        batch_size: int | None = None,
        seed: Seed = 0,
    ) -> Self:
        """Fit in place to `x` (rows, features), which may be a memory map, and its class indices `y` (rows,).

        scikit-learn's SVC on `subsample` rows is reduced to `num_vectors`, improved as by `refine`, and calibrated on
        up to `held_out` rows, at most a tenth of all, that the other stages leave out. `gamma` is the starting width,
        by default from the data's variance. `class_weight` is "balanced" or one number for each class; the
        probabilities then hold for classes that are weighted so.
        """
        require_positive(gamma=gamma, subsample=subsample)
        rows, weights = self._labelled(x, y, class_weight, to_train=True)
        generator = random_source(seed)
        kept, held = hold_out(rows.targets, max(held_out, 0), generator)
        problem = MarginProblem(rows, kept, weights, C, epochs, batch_size, generator)
        points, labels = problem.sample(subsample or probe_size(self.num_vectors))
        gamma = gamma or default_gamma(points, self.kernel)
        scores = classic_scores(points, labels, self.kernel, gamma, problem, self.from_sklearn)
        log_gamma = points.new_tensor(gamma).log()
        start = reduce_scores(points, scores, self.num_vectors, log_gamma, self.kernel, generator)
        self._assign(problem.solve(start, self.kernel, points))
        self._calibrate(rows, held if len(held) >= FEWEST_HELD_OUT else kept, weights)
        return self

    @torch.no_grad()
    def refine(
        self,
        x: Array,
        y: Array,
        *,
        C: float = 10.0,
        class_weight: ClassWeight = None,
        epochs: int | None = None,
        batch_size: int | None = None,
        seed: Seed = 0,
    ) -> Self:
        """Improve vectors, weights and width in place, from their present values, by streaming over every row.

        The arguments are `fit`'s. `epochs` counts passes: by default 4, or more if that is under 400 batches.
        """
        rows, weights = self._labelled(x, y, class_weight, to_train=True)
        every, generator = torch.arange(len(rows.targets)), random_source(seed)
        problem = MarginProblem(rows, every, weights, C, epochs, batch_size, generator)
        start = Expansion(*(getattr(self, name).detach() for name in Expansion._fields))
        self._assign(problem.solve(start, self.kernel, problem.sample(probe_size(self.num_vectors))[0]))
        return self

    @torch.no_grad()
    def calibrate(self, x: Array, y: Array, *, class_weight: ClassWeight = None) -> Self:
        """Scale the scores, in place, into logits for `x` (rows, features) and its class indices `y` (rows,).

        Predictions do not change. Use rows that the module was not fitted to, or it will be too sure of itself.
        """
        rows, weights = self._labelled(x, y, class_weight, to_train=False)
        self._calibrate(rows, torch.arange(len(rows.targets)), weights)
        return self

    def _labelled(self, x: Array, y: Array, class_weight: ClassWeight, to_train: bool) -> tuple[FeatureRows, Tensor]:
        if to_train and self.vectors_per_class:
            raise InputError(
                "the solver needs one score for each class: call reduce() on this one-against-one SVM first"
            )
        rows = FeatureRows.labelled(x, y, len(self.classes), self.vectors.detach())
        return rows, class_weights(class_weight, rows.targets, len(self.classes))

    def _calibrate(self, rows: FeatureRows, indices: Tensor, weights: Tensor) -> None:
        scores = torch.cat([self(rows.read(part)[0]).cpu() for part in indices.split(self._rows_at_once())])
        factor = decisions.sharpness(scores, rows.targets[indices], weights)
        self.weights.mul_(factor)
        self.bias.mul_(factor)
