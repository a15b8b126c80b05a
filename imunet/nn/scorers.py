"""The part of a head that turns one step's features into a score for each phase."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn

from imunet.errors import InputError
from imunet.nn.discriminant import discriminant_directions, relevance
from imunet.nn.filter_bank import Features
from imunet.nn.svm.module import KernelSVM
from imunet.ops.rbf import rbf_sum
from imunet.ops.reference.rbf import rbf_matrix
from imunet.registry import register

FIT_STEPS, FEW_FIT_STEPS, FIT_BATCH_SIZE, FIT_RATE = 400, 100, 256, 3e-3
FEW_RIDGE, FEW_EPOCHS = 3.0, 3
DEGREE, COEF0 = 3, 1.0  # without a constant, a cubic kernel has only cubic terms


class Scorer(nn.Module, ABC):
    """A subclass is made as `Subclass(features, phases, **settings)`, from two counts and plain data."""

    kind: ClassVar[str]

    @abstractmethod
    def forward(self, features: Tensor) -> Tensor:
        """Logits (..., phases) for `features` (..., features), which are about ±1. Each step is scored by itself."""

    @abstractmethod
    def rescale(self, factor: float, shift: Tensor | float = 0.0) -> None:
        """Change the weights in place, so that the logits become `factor * logits + shift`. `shift` is (phases,)."""

    def fit(self, x: Tensor, y: Tensor, few_labels: bool = False) -> None:
        """The classic fit to features `x` (rows, features) and phases `y` (rows,): here, a short run of Adam.

        It leaves calibrated logits for the rows as they come, with no class weights; the caller sees to the priors.
        `few_labels` says that the rows come from a few dozen events, which accidents can tell apart.
        """
        optimizer = torch.optim.Adam(self.parameters(), FIT_RATE)
        with torch.enable_grad():
            for _ in range(FEW_FIT_STEPS if few_labels else FIT_STEPS):
                rows = torch.randint(len(y), (FIT_BATCH_SIZE,))
                nn.functional.cross_entropy(self(x[rows]), y[rows]).backward()
                optimizer.step()
                optimizer.zero_grad()

    def sides(self, features: Features, signs: Tensor) -> Tensor:
        """(batch × time × sides, phases): the logits of the features times each row of `signs` (sides, features)."""
        return self((features.values()[:, :, None] * signs).flatten(0, 2))


@register("svm")
class SvmScorer(Scorer):
    """A learnt projection, which is the kernel's metric, and a kernel SVM.

    Args:
        width: dimensions that the features are projected to.
        vectors: the budget of support vectors.
        kernel: `rbf`, `linear`, `poly` or `sigmoid`.
        degree: of the `poly` kernel.
        coef0: the constant in the `poly` and `sigmoid` kernels.
    """

    def __init__(
        self,
        features: int,
        phases: int,
        width: int = 32,
        vectors: int = 160,
        kernel: str = "rbf",
        degree: int = DEGREE,
        coef0: float = COEF0,
    ) -> None:
        super().__init__()
        for name, count in {"width": width, "vectors": vectors, "degree": degree}.items():
            if type(count) is not int or count < 1:
                raise InputError(f"{name} must be a whole number above 0, not {count!r}")
        if degree != DEGREE and kernel != "poly":
            raise InputError(f"the {kernel} kernel has no degree")
        if coef0 != COEF0 and kernel not in ("poly", "sigmoid"):
            raise InputError(f"the {kernel} kernel has no coef0")
        self.projection = nn.Linear(features, width)
        self.svm = KernelSVM(width, phases, vectors, kernel, degree=degree, coef0=coef0)

    def forward(self, features: Tensor) -> Tensor:
        return self.svm(self.projection(features))

    def sides(self, features: Features, signs: Tensor) -> Tensor:
        if type(self).forward is not SvmScorer.forward:
            return super().sides(features, signs)
        weight, bias, svm = self.projection.weight, self.projection.bias, self.svm
        if svm.kernel.name != "rbf" or weight.dtype.itemsize < 4:
            return svm(features.projected(weight, bias, signs))
        # The SVM would centre and scale every row. Here the projection does.
        centre, scale = svm.vectors.detach().mean(0), (svm.log_gamma / 2).exp()
        rows = features.projected(weight * scale, (bias - centre) * scale, signs).to(weight.dtype)
        vectors = (svm.vectors - centre) * scale
        if torch.compiler.is_exporting():
            return torch.addmm(svm.bias, rbf_matrix(rows, vectors), svm.weights)
        return rbf_sum(rows, vectors, svm.weights) + svm.bias

    @torch.no_grad()
    def rescale(self, factor: float, shift: Tensor | float = 0.0) -> None:
        self.svm.weights.mul_(factor)
        self.svm.bias.mul_(factor).add_(shift)

    @torch.no_grad()
    def fit(self, x: Tensor, y: Tensor, few_labels: bool = False) -> None:
        """A discriminant projection, then the SVM. With `few_labels` it keeps to the features that differ most."""
        width = self.projection.out_features
        if few_labels:
            scale = relevance(x, y)
            directions = discriminant_directions(x * scale, y, width, FEW_RIDGE) * scale
        else:
            directions = discriminant_directions(x, y, width)
        self.projection.weight.copy_(directions)
        self.projection.bias.copy_(-directions @ x.mean(0))
        epochs, seed = FEW_EPOCHS if few_labels else None, int(torch.randint(2**31, ()))
        self.svm.fit(self.projection(x), y, epochs=epochs, seed=seed)
