"""The Kalman filter, smoother and gradient, against statsmodels, dynamax, filterpy, simdkalman, torch-kf and cuthbert.

Every library returns means and covariances, in the row's precision if it can. statsmodels' compiled routines are called
directly, by both of its methods, and keep only what is compared, in buffers that they reuse. JAX compiles only the
outputs that are compared, keeps one copy of covariances that a batch shares, and also runs on threads. The libraries
that loop in Python take tens of microseconds a step, so they run only on short sequences.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from benchmarks.harness import Case, Peer, compiled_by_jax
from imunet.functional import kalman_filter, kalman_smooth

TARGET_SIZES = [(1, 180_000, 9), (1, 171_113, 7), (64, 4096, 9), (67, 3907, 10)]
GPU_SIZES = [(1, 1_800_000, 9), (4096, 440, 9)]
SWEEP_SIZES = [
    *((batch, 32_768 // batch, states) for batch in (1, 64) for states in (2, 4, 8, 16, 32, 64)),
    *((batch, 1000, 9) for batch in (1, 8, 64, 512, 4096)),
    *((1, steps, 9) for steps in (100, 300, 1800, 18_000, 180_000, 1_800_000)),
]
FIXED, GAPS, UNSETTLED, PER_STEP = "fixed", "10% missing", "a third unobservable", "per-step model"
PER_STEP_SIZES = [(1, 18_000, 7, 3), (1, 180_000, 5, 2), (32, 600, 7, 3)]  # the first is the shipped model's hour
PYTHON_STEPS = 1000
GRADIENT_STEPS = 180_000  # dynamax takes a minute and 5 GB for each million
ONE_BY_ONE = 8  # sequences, for the libraries that take no batch
PARALLEL_PEER_NUMBERS = 2**28  # the parallel peers hold several N × N matrices for each step


@dataclass
class Problem:
    """Inputs are made on first use, so that rows which are filtered out cost nothing."""

    batch: int
    steps: int
    states: int
    device: torch.device
    kind: str = FIXED
    channels: int = 0  # of a per-step model
    dtype: str = "float32"

    @cached_property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """As `kalman_filter` takes them. The prior is one step on from N(0, I), where cuthbert starts."""
        random, N, third = np.random.default_rng(0), self.states, max(1, self.states // 3)
        F, H = np.eye(N) + 0.02 * np.eye(N, k=third), np.eye(N)
        if self.kind == UNSETTLED:  # as for an angle whose rate alone is measured
            H = H[third:]
        Q, R = 0.01 * np.eye(N), 0.25 * np.eye(self.channels or len(H))
        prior = F @ F.T + Q
        if self.kind == PER_STEP:
            F = 0.95 * F + 0.02 * random.standard_normal((self.batch, self.steps, N, N), np.float32)
            H = random.standard_normal((self.batch, self.steps, self.channels, N), np.float32)
        y = random.standard_normal((self.batch, self.steps, len(R)), np.float32)
        if self.kind == GAPS:  # whole steps, which every peer can skip
            y[:, 1:][random.random((self.batch, self.steps - 1)) < 0.1] = np.nan
        return tuple(x.astype(self.dtype, copy=False) for x in (y, F, H, Q, R, np.zeros(N), prior))

    @cached_property
    def tensors(self) -> list[torch.Tensor]:
        return [torch.from_numpy(x).to(self.device) for x in self.arrays]

    @property
    def shares_covariances(self) -> bool:
        return self.kind in (FIXED, UNSETTLED)


def _imunet(work: str, problem: Problem) -> list[tuple[torch.Tensor, ...]]:
    y, *model, mean, covariance = problem.tensors
    estimate = partial(kalman_smooth if work == "smoother" else kalman_filter, missing=problem.kind == GAPS)
    if work != "gradient":
        return [estimate(y, *model, mean, covariance)[:2]]
    model = [x.detach().requires_grad_() for x in model]
    return [torch.autograd.grad(estimate(y, *model, mean, covariance).log_likelihood.sum(), model)]


def _dynamax(work: str, problem: Problem, parallel: bool = False) -> Callable[..., tuple[Any, ...]]:
    import jax.numpy as jnp
    from dynamax.linear_gaussian_ssm import inference, parallel_inference

    library = parallel_inference if parallel else inference

    def one(y: Any, F: Any, H: Any, Q: Any, R: Any, mean: Any, covariance: Any) -> tuple[Any, ...]:
        if problem.kind == GAPS:  # dynamax has no missing values, but a step whose H is 0 is the same
            y, H = jnp.nan_to_num(y), H * ~jnp.isnan(y)[..., None]
        parameters = inference.make_lgssm_params(mean, covariance, F, Q, H, R)
        if work == "smoother":
            result = library.lgssm_smoother(parameters, y)
            return result.smoothed_means, result.smoothed_covariances
        result = library.lgssm_filter(parameters, y)
        return (result.marginal_loglik,) if work == "gradient" else (result.filtered_means, result.filtered_covariances)

    return one


def _cuthbert(work: str, problem: Problem) -> Callable[..., tuple[Any, ...]]:
    import cuthbert
    import jax.numpy as jnp
    from cuthbert.gaussian import kalman

    def one(y: Any, F: Any, H: Any, Q: Any, R: Any, mean: Any, _: Any) -> tuple[Any, ...]:
        dynamics, noise = (F, jnp.zeros_like(mean), jnp.linalg.cholesky(Q)), jnp.linalg.cholesky(R)
        method = kalman.build_filter(
            mean, jnp.eye(len(mean)), lambda _: dynamics, lambda row: (H, jnp.zeros(len(H)), noise, row)
        )
        states = cuthbert.filter(method, y, method.init_prepare(), parallel=True)
        if work == "smoother":
            states = cuthbert.smoother(kalman.build_smoother(lambda _: dynamics), states, parallel=True)
        return states.mean[1:], (states.chol_cov @ states.chol_cov.mT)[1:]

    return one


def _jax(library: Callable[..., Any], work: str, problem: Problem, threads: int = 1) -> Callable[[], Any]:
    import jax

    one = library(work, problem)
    axes = (0, *(0 if x.ndim == 4 else None for x in problem.arrays[1:]))
    shared = problem.shares_covariances and library is _dynamax and work != "gradient"

    def whole(*inputs: Any) -> tuple[Any, ...]:
        if len(inputs[0]) == 1:
            return tuple(
                x[None] for x in one(*(x if axis is None else x[0] for x, axis in zip(inputs, axes, strict=True)))
            )
        return jax.vmap(one, axes, (0, None) if shared else 0)(*inputs)

    gradient = jax.grad(lambda *inputs: whole(*inputs)[0].sum(), (1, 2, 3, 4))
    parts = [
        [x if axis is None else x[rows] for x, axis in zip(problem.arrays, axes, strict=True)]
        for rows in np.array_split(np.arange(problem.batch), threads)
    ]
    return compiled_by_jax(gradient if work == "gradient" else whole, parts)


def _statsmodels(work: str, problem: Problem, univariate: bool) -> Callable[[], Any]:
    from statsmodels.tsa.statespace import kalman_smoother

    y, F, H, Q, R, mean, covariance = problem.arrays

    def build(b: int) -> Any:
        model = kalman_smoother.KalmanSmoother(len(R), len(Q), dtype=y.dtype.type)
        model.bind(y[b])
        # Time is its last axis, and its transition leads out of a step.
        per_step = (np.moveaxis(x[b], 0, -1) for x in (np.roll(F, -1, 1), H))
        model["transition"], model["design"] = map(np.asfortranarray, per_step if F.ndim == 4 else (F, H))
        model["selection"], model["state_cov"], model["obs_cov"] = np.eye(len(Q), dtype=Q.dtype), Q, R
        model.initialize_known(mean, covariance)
        model.filter_univariate = univariate
        model.smoother_output = kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV
        for unwanted in ("forecast", "predicted", "gain", "smoothing", "std_forecast") if work == "filter" else ():
            setattr(model, f"memory_no_{unwanted}", True)
        return model

    def one(model: Any) -> tuple[np.ndarray, ...]:
        found = model._filter()
        states = found.filtered_state, found.filtered_state_cov
        if work == "smoother":
            found = model._smooth()
            states = found.smoothed_state, found.smoothed_state_cov
        return tuple(np.asarray(x).T[None] for x in states)

    models = list(map(build, range(problem.batch)))
    return lambda: list(map(one, models))


def _filterpy(work: str, problem: Problem) -> Callable[[], Any]:
    from filterpy.kalman import KalmanFilter

    y, F, H, Q, R, mean, covariance = (x.astype(np.float64) for x in problem.arrays)
    sequences = [[None if np.isnan(row[0]) else row for row in rows] for rows in y]

    def one(rows: list[Any]) -> tuple[np.ndarray, ...]:
        model = KalmanFilter(len(F), len(H))
        model.F, model.H, model.Q, model.R, model.x, model.P = F, H, Q, R, mean.copy(), covariance.copy()
        result = model.batch_filter(rows, update_first=True)[:2]
        return tuple(x[None] for x in (model.rts_smoother(*result)[:2] if work == "smoother" else result))

    return lambda: [one(rows) for rows in sequences]


def _simdkalman(work: str, problem: Problem) -> Callable[[], Any]:
    import simdkalman

    y, F, H, Q, R, mean, covariance = problem.arrays
    model, smooth = simdkalman.KalmanFilter(F, Q, H, R), work == "smoother"

    def run() -> list[tuple[np.ndarray, ...]]:
        result = model.compute(y, 0, mean, covariance, smoothed=smooth, filtered=not smooth, observations=False)
        states = (result.smoothed if smooth else result.filtered).states
        return [(states.mean, states.cov)]

    return run


def _torch_kf(work: str, problem: Problem) -> Callable[[], Any]:
    import torch_kf

    y, F, H, Q, R, mean, covariance = problem.tensors
    model, y = torch_kf.KalmanFilter(F, H, Q, R), y.transpose(0, 1)[..., None].contiguous()
    copies = 1 if problem.shares_covariances else problem.batch

    def run() -> list[tuple[torch.Tensor, ...]]:
        start = torch_kf.GaussianState(mean.repeat(problem.batch, 1)[..., None], covariance.repeat(copies, 1, 1))
        states = model.filter(start, y, update_first=True, return_all=True)
        if work == "smoother":
            states = model.rts_smooth(states, inplace=True)
        return [(states.mean[..., 0].transpose(0, 1), states.covariance.transpose(0, 1))]

    return run


def _peers(work: str, problem: Problem) -> Iterator[Peer]:
    on_cpu, plain = problem.device.type == "cpu", work != "gradient" and problem.kind != PER_STEP
    yield Peer("dynamax", partial(_jax, _dynamax, work, problem), slow=True)
    if on_cpu and 1 < (threads := torch.get_num_threads()) <= problem.batch:
        yield Peer("dynamax on threads", partial(_jax, _dynamax, work, problem, threads), slow=True)
    if on_cpu and work != "gradient" and problem.batch <= ONE_BY_ONE:
        yield Peer("statsmodels", partial(_statsmodels, work, problem, False))
        if work == "filter" or problem.states < 9:  # from there its smoother is the slower by half, and soon by far
            yield Peer("statsmodels univariate", partial(_statsmodels, work, problem, True))
    size = problem.batch * problem.steps * problem.states**2
    if not on_cpu and size <= PARALLEL_PEER_NUMBERS:
        yield Peer("dynamax parallel", partial(_jax, partial(_dynamax, parallel=True), work, problem), slow=True)
        if plain:
            yield Peer("cuthbert", partial(_jax, _cuthbert, work, problem), slow=True)
    if plain and problem.steps <= PYTHON_STEPS and size <= PARALLEL_PEER_NUMBERS // 4:
        yield Peer("torch-kf", partial(_torch_kf, work, problem), slow=on_cpu)
        if on_cpu:
            yield Peer("simdkalman", partial(_simdkalman, work, problem), slow=True)
    if plain and on_cpu and problem.batch * problem.steps <= PYTHON_STEPS:
        yield Peer("filterpy", partial(_filterpy, work, problem))


def _check(work: str, ours: list[Any], theirs: list[Any]) -> None:
    """Each result is a list with one part for each thread or sequence."""
    for index, (mine, *parts) in enumerate(zip(*ours, *theirs, strict=True)):
        mine, *parts = (np.asarray(x.cpu() if isinstance(x, torch.Tensor) else x) for x in (mine, *parts))
        if work == "gradient" and mine.ndim == 2:
            other = sum(parts)
            if index >= 2:  # only a covariance's symmetric part has a gradient
                other = (other + other.T) / 2
        else:
            other = np.concatenate(parts) if parts[0].shape[:-2] != mine.shape[1:-2] or mine.ndim == 3 else parts[0]
        if mine.ndim == 4 and mine.strides[0] == 0 and other.ndim == 3:  # both hold one copy for the batch
            mine = mine[:1]
        error = max(np.abs(row - peer).max() for row, peer in zip(*np.broadcast_arrays(mine, other), strict=True))
        if not error <= 5e-3 * max(np.abs(mine[0]).max(), np.abs(mine[-1]).max()):
            raise AssertionError(f"output {index} is off by {error:.3g}")


def _case(work: str, problem: Problem, target: float) -> Case:
    steps, N = problem.batch * problem.steps, problem.states
    covariances = problem.steps if problem.shares_covariances else steps
    numbers = steps * N if work == "gradient" else 2 * steps * N + covariances * N**2
    if problem.kind == PER_STEP:
        numbers += steps * N * (N + problem.channels) * (2 if work == "gradient" else 1)
    details = [f"{problem.batch:,} × {problem.steps:,}", f"N={N}", f"M={problem.channels}", problem.kind, problem.dtype]
    return Case(
        "Kalman log-likelihood with gradient" if work == "gradient" else f"Kalman {work}",
        ", ".join(detail for detail in details if detail not in ("M=0", FIXED, "float32")),
        partial(_imunet, work, problem),
        list(_peers(work, problem)),
        partial(_check, work),
        target if problem.device.type == "cpu" else 2,
        np.dtype(problem.dtype).itemsize * numbers,
    )


def cases(suite: str, device: torch.device) -> Iterator[Case]:
    if suite == "sweeps":
        for size in SWEEP_SIZES:
            problem = Problem(*size, device)
            yield from (_case(work, problem, 2) for work in ("filter", "smoother"))
            if problem.steps <= GRADIENT_STEPS:
                yield _case("gradient", problem, 2)
        return
    problems = [
        *(Problem(*size, device, PER_STEP, channels) for *size, channels in PER_STEP_SIZES),
        *(Problem(*size, device) for size in TARGET_SIZES),
        *(Problem(*size, device, GAPS) for size in TARGET_SIZES),
        Problem(*TARGET_SIZES[0], device, UNSETTLED),
        Problem(*TARGET_SIZES[0], device, dtype="float64"),
    ]
    for problem in problems:
        for work in ("filter", "smoother"):
            yield _case(work, problem, {FIXED: 20, PER_STEP: 10}.get(problem.kind, 3) if problem.batch == 1 else 3)
        if problem.kind in (FIXED, PER_STEP) and problem.dtype == "float32":
            yield _case("gradient", problem, 5)
    yield _case("filter", Problem(1, 100, 9, device), 2)
    for size in GPU_SIZES:  # sized for a GPU, and timed on a CPU for comparison
        yield _case("filter", Problem(*size, device), 2)
