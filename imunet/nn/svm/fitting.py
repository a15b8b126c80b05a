"""The stages of `KernelSVM.fit` and `KernelSVM.reduce`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from imunet.errors import InputError
from imunet.functional.inputs import Array
from imunet.functional.kernels import Kernel
from imunet.functional.svm.rows import FeatureRows, spread_over_classes
from imunet.functional.svm.solver import Expansion, cluster, descend, project

LOGITS_PER_MARGIN = 4.0  # what a classic SVM's decision value of 1 is worth
MARGIN = 1.0  # logits by which the loss wants the right class to lead
NARROWING = 3.0  # a few vectors do best with a narrower RBF than scikit-learn's "scale"
TETHER = 0.2  # the share of its way back that a vector goes in a pass over the rows
FEWEST_STEPS, PASSES = 400, 4
PROBE_ROWS, PROBE_ROWS_PER_VECTOR = 1000, 3
IMITATED_ROWS = 2**15
SCATTER = 0.4  # of the distance between two rows
BATCH_SIZE, LARGEST_BATCH = 512, 4096
BATCHES_PER_PASS = 128  # with many rows, larger batches are both quicker and more accurate


def probe_size(num_vectors: int) -> int:
    """Enough rows to tell the vectors' kernel values apart."""
    return max(PROBE_ROWS, PROBE_ROWS_PER_VECTOR * num_vectors)


def require_positive(**settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be a positive number, not {value}")


@dataclass(frozen=True)
class MarginProblem:
    """Labelled rows, which of them to learn from, and how."""

    rows: FeatureRows
    indices: Tensor
    class_weights: Tensor
    C: float
    epochs: int | None
    batch_size: int | None
    generator: torch.Generator

    def __post_init__(self) -> None:
        require_positive(C=self.C, epochs=self.epochs, batch_size=self.batch_size)

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        return self.rows.read(self.indices[spread_over_classes(self.rows.targets[self.indices], count, self.generator)])

    def solve(self, start: Expansion, kernel: Kernel, probe: Tensor) -> Expansion:
        """Minimise the SVM's objective, its multi-class hinge smoothed by log-sum-exp, from `start`."""
        batch_size = self.batch_size or min(max(BATCH_SIZE, len(self.indices) // BATCHES_PER_PASS), LARGEST_BATCH)
        per_pass = -(-len(self.indices) // batch_size)
        steps = self.epochs * per_pass if self.epochs else max(FEWEST_STEPS, PASSES * per_pass)
        weights, margins = self.class_weights.to(probe), MARGIN * torch.eye(len(start.bias)).to(probe)

        def hinge(scores: Tensor, labels: Tensor) -> Tensor:
            return cross_entropy(scores - margins[labels], labels, weights, reduction="sum") / len(labels)

        penalty = 1 / (self.C * len(self.indices) * LOGITS_PER_MARGIN**2)
        if kernel.name == "sigmoid":  # not positive definite, so there is no norm to keep small
            penalty = 0.0
        batches = self.rows.batches(self.indices, batch_size, self.generator)
        return descend(start, kernel, probe, batches, hinge, steps, penalty, TETHER / per_pass)


def default_gamma(points: Tensor, kernel: Kernel) -> float:
    if kernel.name == "rbf":
        return NARROWING / (float(points.var(0, correction=0).sum()) or 1)
    return 1 / (float(points.square().sum(1).mean()) or 1)


def classic_scores(
    points: Tensor, labels: Tensor, kernel: Kernel, gamma: float, problem: MarginProblem,
    from_sklearn: Callable[[Any], torch.nn.Module],
) -> Tensor:  # fmt: skip
    """Rough logits (rows, classes) at `points`, from scikit-learn's SVC on them. Classes it never saw score low."""
    from sklearn.svm import SVC

    scores, present = points.new_full((len(points), len(problem.class_weights)), -2.0), labels.unique()
    if len(present) == 1:
        scores[:, present] = 1.0
        return LOGITS_PER_MARGIN * scores
    # libsvm's own linear kernel ignores gamma, and can then take hours on features that are not scaled.
    kernel = Kernel("poly", degree=1) if kernel.name == "linear" else kernel
    svc = SVC(C=problem.C, kernel=kernel.name, degree=kernel.degree, coef0=kernel.coef0, gamma=gamma)
    svc.set_params(random_state=0)  # unused, but it would draw one from NumPy's global generator
    classes = labels.cpu()
    svc.fit(points.numpy(force=True), classes.numpy(), problem.class_weights[classes].numpy())
    scores[:, present] = from_sklearn(svc).to(points)(points)
    return LOGITS_PER_MARGIN * scores


def reduce_scores(
    points: Tensor, scores: Tensor, budget: int, log_gamma: Tensor, kernel: Kernel, generator: torch.Generator
) -> Expansion:
    """An expansion of `budget` vectors, spread over the classes, that is close to `scores` at `points`."""
    chosen = spread_over_classes(scores.argmax(1).cpu(), budget, generator)
    vectors = cluster(points, points[chosen[torch.arange(budget) % len(chosen)]])
    return project(points, scores, vectors, log_gamma, kernel)


def _rows_to_imitate(vectors: Tensor, x: Array | None, generator: torch.Generator) -> Tensor:
    """A sample of `x`, or else the support vectors, made up to `IMITATED_ROWS` with points scattered around them."""
    source = FeatureRows.unlabelled(vectors if x is None else x, vectors)
    known = source.read(torch.randperm(len(source.targets), generator=generator)[:IMITATED_ROWS])[0]
    own, first, second = known[torch.randint(len(known), (3, IMITATED_ROWS - len(known)), generator=generator)]
    return torch.cat([known, own + SCATTER * (first - second)])


def imitate(
    teacher: Callable[[Tensor], Tensor], vectors: Tensor, log_gamma: Tensor, kernel: Kernel, budget: int,
    x: Array | None, generator: torch.Generator,
) -> Expansion:  # fmt: skip
    """An expansion of `budget` vectors whose scores give the same probabilities as `teacher`'s.

    `vectors`, `log_gamma` and `kernel` are the teacher's, in the dtype that the result is to have.
    """
    points = _rows_to_imitate(vectors, x, generator)
    scores = teacher(points)
    # The teacher need not be calibrated. At this scale the loss attends to its boundaries, whatever its own scale is.
    scale = LOGITS_PER_MARGIN / (float(-scores.topk(2).values.diff().mean()) or 1)
    probe = points[: probe_size(budget)]
    start = reduce_scores(probe, scale * scores[: len(probe)], budget, log_gamma, kernel, generator)
    rows = FeatureRows(points, (scale * scores).softmax(1), vectors)
    batches = rows.batches(torch.arange(len(points)), BATCH_SIZE, generator)
    result = descend(start, kernel, probe, batches, cross_entropy, FEWEST_STEPS)
    return result._replace(weights=result.weights / scale, bias=result.bias / scale)
