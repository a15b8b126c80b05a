"""A multi-class kernel SVM as a differentiable module."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from imunet.errors import InputError
from imunet.functional import svm as decisions
from imunet.functional.kernels import Kernel, grouped_kernel_sums, kernel_sum, standardise
from imunet.functional.svm_rows import Array, Rows, labelled_rows
from imunet.functional.svm_solver import Expansion, cluster, descend, project

ClassWeight = Array | list[float] | str | None
MARGIN = 1.0  # logits by which the solver wants the right class to lead
GS=1
CALIBRATION_ROWS = 4096
FEWEST_STEPS = 200


class KernelSVM(nn.Module):
    """Scores classes by weighted sums of a kernel over `num_vectors` support vectors.

    `classes` is a count or a sequence of names. `kernel` is `rbf`, `linear`, `poly` or `sigmoid`, with `degree` and
    `coef0` as in scikit-learn. The parameters are `vectors` (vectors, features), `weights` (vectors, classes), `bias`
    (classes,) and the scalar `log_gamma`; fitting never changes their shapes.

    `vectors_per_class` selects libsvm's one-against-one form, which `from_sklearn` gives: the vectors are sorted by
    class, `weights` is (vectors, opponents) and `bias` (classes, opponents). `break_ties` belongs to that form.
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
        self.vectors = nn.Parameter(torch.randn(num_vectors, in_features))
        self.weights = nn.Parameter(torch.randn(num_vectors, outputs) / math.sqrt(num_vectors))
        self.bias = nn.Parameter(torch.zeros((count, outputs) if self.vectors_per_class else count))
        self.log_gamma = nn.Parameter(torch.tensor(-math.log(in_features)))

    def extra_repr(self) -> str:
        return f"{self.in_features} features, {len(self.classes)} classes, {self.num_vectors} vectors, {self.kernel}"

    @property
    def gamma(self) -> Tensor:
        return self.log_gamma.exp()

    def forward(self, x: Tensor) -> Tensor:
        """Scores (..., classes) of `x` (..., features). After `fit` or `calibrate` they are calibrated logits."""
        if self.vectors_per_class:
            scores = decisions.voted_scores(decisions.pairwise_margins(self._support(x)), self.break_ties)
            return scores.reshape(*x.shape[:-1], len(self.classes))
        sums = kernel_sum(x, self.vectors, self.weights, self.gamma, self.kernel)
        return sums + self.bias.to(sums.dtype)

    @torch.no_grad()
    def predict(self, x: Array) -> Tensor:
        """Indices (...) into `classes` for `x` (..., features)."""
        return self._exact_scores(x).argmax(-1)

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
        x = rows if isinstance(rows, Tensor) else torch.tensor(rows, device=self.vectors.device)
        if not self.vectors_per_class or self.vectors.dtype != torch.float64 or torch.compiler.is_compiling():
            return self(x)
        if self.kernel.name != "rbf" or not x.is_floating_point():
            return self(x.double()).to(torch.promote_types(x.dtype, torch.float32))
        support = self._support(x)
        scores = decisions.pairwise_margins(support).amin(1).T.contiguous()
        # A kernel value's relative error grows with the squared norms whose difference is its exponent.
        reach = standardise(self.vectors, self.vectors, self.gamma, self.kernel)[1].square().sum(1).max()
        size = support.flatten(0, 1).amax(0) + 2 * self.bias.abs().max()
        doubt = 32 * torch.finfo(support.dtype).eps * (1 + reach) * size
        close = (scores.amax(1) <= doubt + decisions.WINNERS_LEAD).nonzero()[:, 0]
        if len(close):
            scores = scores.index_put((close,), self(x.reshape(-1, self.in_features)[close].double()).to(scores.dtype))
        return scores.reshape(*x.shape[:-1], len(self.classes))

    @classmethod
    def from_sklearn(cls, svc: Any) -> Self:
        """The module, in float64, that predicts just what a fitted scikit-learn `SVC` or `NuSVC` does."""
        if not hasattr(svc, "support_vectors_") or not hasattr(svc, "classes_"):
            raise InputError(f"from_sklearn needs a fitted SVC or NuSVC, which this {type(svc).__name__} is not")
        count = len(svc.classes_)
        with torch.random.fork_rng([]):
            svm = cls(
                svc.n_features_in_,
                svc.classes_.tolist(),
                int(svc.n_support_.sum()),
                svc.kernel,
                degree=svc.degree,
                coef0=float(svc.coef0),
                vectors_per_class=svc.n_support_.tolist(),
                break_ties=svc.break_ties and count > 2,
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

    def _expansion(self) -> Expansion:
        return Expansion(*(getattr(self, name).detach() for name in Expansion._fields))

    def _rows(self, x: Array, y: Array, class_weight: ClassWeight) -> Rows:
        return labelled_rows(x, y, len(self.classes), class_weight, self.vectors.detach())

    @torch.no_grad()
    def calibrate(self, x: Array, y: Array, *, class_weight: ClassWeight = None) -> Self:
        """Scale the scores, in place, into logits for `x` (rows, features) and its class indices `y` (rows,).

        Predictions do not change. Rows that were not fitted to give the most faithful probabilities.
        """
        rows = self._rows(x, y, class_weight)
        self._calibrate(rows, torch.arange(len(rows.labels)))
        return self

    def _calibrate(self, rows: Rows, indices: Tensor) -> None:
        scores = torch.cat([self(rows.read(part)[0]).cpu() for part in indices.split(2**16)])
        factor = decisions.sharpness(scores, rows.labels[indices], rows.class_weights.cpu())
        self.weights *= factor
        self.bias *= factor

    def _project(self, points: Tensor, scores: Tensor, budget: int, generator: torch.Generator) -> Expansion:
        chosen = decisions.spread_over_classes(scores.argmax(1).cpu(), budget, generator)
        vectors = cluster(points, points[chosen[torch.arange(budget) % len(chosen)]])
        return project(points, scores, vectors, self.log_gamma.detach().to(points), self.kernel)

    @torch.no_grad()
    def fit(
        self,
        x: Array,
        y: Array,
        *,
        C: float = 10.0,
        gamma: float | None = None,
        class_weight: ClassWeight = None,
        subsample: int = 1000,
        epochs: int | None = None,
        batch_size: int = 512,
        seed: int = 0,
    ) -> Self:
        from sklearn.svm import SVC

        rows, generator = self._rows(x, y, class_weight), torch.Generator().manual_seed(seed)
        points, labels = rows.read(decisions.spread_over_classes(rows.labels, subsample, generator))
        variance = float(points.var(0, correction=0).sum())
        gamma = gamma or GS / (variance or 1)
        self.log_gamma.fill_(math.log(gamma))
        scores = points.new_full((len(points), len(self.classes)), -3.0)
        present = labels.unique()
        kernel = self.kernel
        svc = SVC(C=C, kernel=kernel.name, degree=kernel.degree, coef0=kernel.coef0, gamma=gamma)
        classic = self.from_sklearn(svc.fit(points.numpy(force=True), labels.numpy(force=True))).to(points)
        scores[:, present] = classic(points)
        start = self._project(points, 3 * scores, self.num_vectors, generator)
        every = torch.arange(len(rows.labels))
        per_pass = -(-len(every) // batch_size)
        steps = per_pass * epochs if epochs is not None else max(FEWEST_STEPS, 2 * per_pass)

        def loss(scores: Tensor, labels: Tensor) -> Tensor:
            losses = cross_entropy(scores - MARGIN * one_hot(labels, scores.shape[1]), labels, reduction="none")
            return losses @ rows.class_weights[labels] / len(labels)

        batches = rows.batches(every, batch_size, generator)
        self._assign(descend(start, kernel, points, batches, loss, steps, 1 / (C * len(every))))
        self._calibrate(rows, torch.randperm(len(every), generator=generator)[:CALIBRATION_ROWS])
        return self
