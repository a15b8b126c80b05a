"""A noise's covariance as parameters."""

import torch
from torch import Tensor, nn

from imunet.functional.inputs import Array, as_tensor


class Covariance(nn.Module):
    """A learnable covariance that stays positive definite. Variances (N,) stay diagonal; a matrix (N, N) is full.

    It is stored as log scales and a triangle free of units, so that one learning rate suits variances of any size.
    """

    def __init__(self, value: Tensor) -> None:
        super().__init__()
        self.log_scale = nn.Parameter(value.new_zeros(len(value)))
        self.mixing = nn.Parameter(torch.zeros_like(value)) if value.ndim == 2 else None
        self.assign(value)

    def forward(self) -> Tensor:
        """The variances (N,), or the matrix (N, N)."""
        if self.mixing is None:
            return (2 * self.log_scale).exp()
        unit = torch.eye(len(self.mixing), dtype=self.mixing.dtype, device=self.mixing.device)
        factor = self.log_scale.exp()[:, None] * (self.mixing.tril(-1) + unit)
        return (factor[:, None] * factor).sum(-1)  # autocast would round a matrix product to half precision

    @torch.no_grad()
    def assign(self, value: Array) -> None:
        """Take this value, of the shape that `forward` returns."""
        value = as_tensor("value", value)
        factor, failed = torch.linalg.cholesky_ex(value.diag() if value.ndim == 1 else value)
        if failed or not factor.isfinite().all():
            raise ValueError(f"a noise covariance must be positive definite, but is {value.tolist()}")
        self.log_scale.copy_(factor.diagonal().log())
        if self.mixing is not None:
            self.mixing.copy_((factor / factor.diagonal()[:, None]).tril(-1))

    @torch.no_grad()
    def maximize(self, squares: Tensor, count: Tensor, floor: float | Array) -> None:
        """Take the likeliest value that is no less than the variances `floor`. Without data, nothing changes."""
        value = torch.where(count > 0, squares / count, self()).cpu().double()
        floor = torch.as_tensor(floor, dtype=value.dtype).cpu().expand(len(value))
        if self.mixing is None:
            return self.assign(value.maximum(floor))
        scale = floor.sqrt().outer(floor.sqrt())
        sizes, directions = torch.linalg.eigh(value / scale)
        self.assign(value + (directions * (1 - sizes).relu()) @ directions.T * scale)
