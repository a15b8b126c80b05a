"""The HMM filter, smoother, Viterbi, gradient and Baum–Welch step, against hmmlearn, dynamax, pomegranate and cuthbert.

The peers get every advantage that they can use. hmmlearn's compiled routines are called directly, on float64 (its only
precision) whose exponentials are ready. JAX compiles only the outputs that are compared. Both are also run on threads.
pomegranate loops over time in Python, and runs only on short sequences.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from benchmarks.harness import Case, Peer, compiled_by_jax, on_threads
from imunet.functional import hmm_filter, hmm_smooth, viterbi
from imunet.nn import HMM, GaussianEmissions

TARGET_SIZES = [(1, 180_000, 8), (1, 171_113, 7), (64, 16_384, 8), (67, 15_013, 9), (64, 16_384, 24), (71, 14_009, 23)]
SHIPPED_SIZE = (1, 18_000, 16)  # one track of an hour
GPU_SIZES = [(1, 1_800_000, 8), (4096, 440, 8)]
BAUM_WELCH_SIZES = [(180_000, 16, 9), (163_841, 13, 7)]
SWEEP_SIZES = [
    *((batch, 131_072 // batch, states) for batch in (1, 64) for states in (4, 8, 16, 32, 64)),
    *((batch, 1000, 8) for batch in (1, 8, 64, 512, 4096)),
    *((1, steps, 8) for steps in (100, 1800, 18_000, 180_000, 1_800_000)),
]
PYTHON_STEPS = 2048
PARALLEL_PEER_NUMBERS = 2**30  # the parallel peers hold several K × K matrices for each step


@dataclass
class Problem:
    """Inputs are made on first use, so that rows which are filtered out cost nothing."""

    batch: int
    steps: int
    states: int
    device: torch.device
    ring: bool = False  # each state leads only to itself and the next

    @cached_property
    def arrays(self) -> tuple[np.ndarray, ...]:
        random = np.random.default_rng(0)
        stay = np.eye(self.states)
        moves = np.roll(stay, 1, 1) if self.ring else random.dirichlet(np.ones(self.states), self.states)
        transition = 0.9 * stay + 0.1 * moves
        # The stationary distribution, because cuthbert takes a transition before the first step.
        initial = np.linalg.matrix_power(transition, 2**20)[0]
        log_likelihoods = random.standard_normal((self.batch, self.steps, self.states), np.float32)
        return log_likelihoods, transition.astype(np.float32), initial.astype(np.float32)

    @cached_property
    def tensors(self) -> list[torch.Tensor]:
        return [torch.from_numpy(x).to(self.device) for x in self.arrays]


def _hmmlearn(work: str, problem: Problem) -> Callable[[], Any]:
    from hmmlearn import _hmmc

    log_likelihoods, transition, initial = (x.astype(np.float64) for x in problem.arrays)

    def one(rows: np.ndarray) -> tuple[np.ndarray, float]:
        if work == "Viterbi":
            return _hmmc.viterbi(initial, transition, rows)[::-1]
        total, probs, scaling = _hmmc.forward_scaling(initial, transition, rows)
        if work == "smoother":
            probs *= _hmmc.backward_scaling(initial, transition, rows, scaling)
            probs /= scaling[:, None]
        return probs, total

    inputs = log_likelihoods if work == "Viterbi" else np.exp(log_likelihoods)
    parts = np.array_split(inputs, min(problem.batch, torch.get_num_threads()))
    run = on_threads([lambda part=part: [one(rows) for rows in part] for part in parts])
    return lambda: [result for part in run() for result in part]


def _dynamax(work: str, parallel: bool = False) -> Callable[..., tuple[Any, ...]]:
    from dynamax.hidden_markov_model import inference, parallel_inference

    module = parallel_inference if parallel else inference

    def one(log_likelihoods: Any, transition: Any, initial: Any) -> tuple[Any, ...]:
        if work == "Viterbi":
            return (module.hmm_posterior_mode(initial, transition, log_likelihoods),)
        if work == "smoother":
            smooth = module.hmm_smoother if parallel else module.hmm_two_filter_smoother
            posterior = smooth(initial, transition, log_likelihoods)
            return posterior.smoothed_probs, posterior.marginal_loglik
        posterior = module.hmm_filter(initial, transition, log_likelihoods)
        return posterior.filtered_probs, posterior.marginal_loglik

    return one


def _cuthbert(work: str) -> Callable[..., tuple[Any, ...]]:
    import cuthbert
    from cuthbert.discrete import build_filter, build_smoother

    def one(log_likelihoods: Any, transition: Any, initial: Any) -> tuple[Any, ...]:
        method = build_filter(initial, lambda _: transition, lambda row: row)
        states = cuthbert.filter(method, log_likelihoods, method.init_prepare(), parallel=True)
        total = states.log_normalizing_constant[-1]
        if work == "smoother":
            states = cuthbert.smoother(build_smoother(lambda _: transition), states, parallel=True)
        return states.dist[1:], total

    return one


def _jax(library: Callable[[str], Any], work: str, problem: Problem, threads: int = 1) -> Callable[[], Any]:
    import jax

    one = library(work)
    log_likelihoods, *model = problem.arrays

    def whole(part: Any, *model: Any) -> tuple[Any, ...]:
        if len(part) == 1:
            return tuple(result[None] for result in one(part[0], *model))
        return jax.vmap(one, (0, None, None))(part, *model)

    def with_gradient(*inputs: Any) -> tuple[Any, ...]:
        totals, pull_back = jax.vjp(lambda *inputs: whole(*inputs)[1], *inputs)
        by_input, *by_model = pull_back(jax.numpy.ones_like(totals))
        return by_input, totals, *by_model

    parts = [[part, *model] for part in np.array_split(log_likelihoods, threads)]
    return compiled_by_jax(with_gradient if work == "gradient" else whole, parts)


def _pomegranate(work: str, problem: Problem) -> Callable[[], Any]:
    from pomegranate.distributions import Normal
    from pomegranate.hmm import DenseHMM

    transition, initial = map(torch.from_numpy, problem.arrays[1:])
    unused = [Normal([0.0], [[1.0]]) for _ in initial]
    model = DenseHMM(unused, transition, initial, torch.ones_like(initial) / len(initial)).to(problem.device)
    log_likelihoods = problem.tensors[0]

    def run() -> list[tuple[torch.Tensor, ...]]:
        if work == "Viterbi":
            return [(model.viterbi(emissions=log_likelihoods).cpu(),)]
        scores = model.forward(emissions=log_likelihoods)
        totals = scores[:, -1].logsumexp(1)
        if work == "smoother":  # its `forward_backward` would count the transitions too
            scores += model.backward(emissions=log_likelihoods)
        return [(scores.softmax(2).cpu(), totals.cpu())]

    return run


def _with_gradient(*model: torch.Tensor) -> tuple[torch.Tensor, ...]:
    inputs = [x.detach().requires_grad_() for x in model]
    totals = hmm_filter(*inputs).log_likelihood
    return torch.autograd.grad(totals.sum(), inputs)[0], totals.detach()


WORKS = {"filter": hmm_filter, "smoother": hmm_smooth, "Viterbi": viterbi, "gradient": _with_gradient}


def _agree(problem: Problem, ours: tuple[torch.Tensor, ...], parts: list[tuple[Any, ...]]) -> None:
    per_step, totals = (x.cpu().numpy() for x in ours)
    theirs = np.concatenate([np.ravel(part[0]) for part in parts]).reshape(per_step.shape)
    if per_step.dtype == np.int64:
        # dynamax lets float32 scores grow, and so misses near ties. Compare what the paths are worth instead.
        log_likelihoods, transition, initial = problem.arrays
        emitted = np.take_along_axis(log_likelihoods, np.stack([per_step, theirs], 2), 2).sum(1, np.float64).T
        moved = [np.log(transition[p[:, :-1], p[:, 1:]]).sum(1, np.float64) for p in (per_step, theirs)]
        our_worth, their_worth = emitted + moved + np.log(initial[[per_step[:, 0], theirs[:, 0]]])
        np.testing.assert_allclose(totals, our_worth, rtol=1e-5, atol=1e-3)
        np.testing.assert_array_less(their_worth, our_worth + 1e-3)
        np.testing.assert_allclose(their_worth, our_worth, atol=1e-3 * problem.steps)
        return
    np.testing.assert_array_less(np.abs(per_step - theirs).max(), 2e-3)
    their_totals = np.concatenate([np.ravel(part[1]) for part in parts])
    np.testing.assert_allclose(their_totals, totals, atol=1e-3 * problem.steps)  # JAX sums in float32


def _peers(work: str, problem: Problem) -> Iterator[Peer]:
    yield Peer("dynamax", partial(_jax, _dynamax, work, problem), slow=True)
    if work != "gradient" and problem.steps <= PYTHON_STEPS:
        yield Peer("pomegranate", partial(_pomegranate, work, problem))
    if problem.device.type == "cpu":
        if (threads := min(problem.batch, torch.get_num_threads())) > 1:
            yield Peer("dynamax on threads", partial(_jax, _dynamax, work, problem, threads))
        if work != "gradient":
            yield Peer("hmmlearn", partial(_hmmlearn, work, problem))
    elif work != "Viterbi" and problem.batch * problem.steps * problem.states**2 <= PARALLEL_PEER_NUMBERS:
        yield Peer("dynamax parallel", partial(_jax, partial(_dynamax, parallel=True), work, problem))
        yield Peer("cuthbert", partial(_jax, _cuthbert, work, problem))


def _inference_cases(problem: Problem, binding: bool) -> Iterator[Case]:
    size = f"{problem.batch:,} × {problem.steps:,}, K={problem.states}" + (", ring" if problem.ring else "")
    for work, function in WORKS.items():
        on_cpu = 5 if problem.batch >= 64 or work == "gradient" else 2
        output_bytes = 8 if work == "Viterbi" else 4 * problem.states
        yield Case(
            "HMM log-likelihood with gradient" if work == "gradient" else f"HMM {work}",
            size,
            lambda function=function: function(*problem.tensors),
            list(_peers(work, problem)),
            partial(_agree, problem),
            target=(on_cpu if problem.device.type == "cpu" else 2) if binding else None,
            bytes_moved=problem.batch * problem.steps * (4 * problem.states + output_bytes),
        )


@dataclass
class BaumWelch:
    """One E and M step with diagonal Gaussians. Each library gives its new transition matrix and means."""

    steps: int
    states: int
    channels: int
    device: torch.device

    @cached_property
    def data(self) -> tuple[np.ndarray, np.ndarray]:
        """Observations, and the means to start from."""
        random = np.random.default_rng(0)
        means = random.standard_normal((self.states, self.channels), np.float32)
        path = random.integers(self.states, size=self.steps // 20 + 1).repeat(20)[: self.steps]
        return means[path] + random.standard_normal((self.steps, self.channels), np.float32), means + 0.3

    @cached_property
    def start(self) -> tuple[HMM, torch.Tensor, dict[str, torch.Tensor]]:
        x, means = map(torch.from_numpy, self.data)
        emissions = GaussianEmissions(self.states, self.channels).assign(means, torch.ones_like(means))
        hmm = HMM(self.states, emissions).to(self.device)
        return hmm, x[None].to(self.device), copy.deepcopy(hmm.state_dict())

    def ours(self) -> tuple[np.ndarray, ...]:
        hmm, x, parameters = self.start
        hmm.load_state_dict(parameters)
        hmm.fit(x, iterations=1, pseudo_count=0)
        return hmm.transition.numpy(force=True), hmm.emissions.means.numpy(force=True).copy()

    def hmmlearn(self) -> Callable[[], Any]:
        from hmmlearn.hmm import GaussianHMM

        x, means = (array.astype(np.float64) for array in self.data)

        def run() -> tuple[np.ndarray, ...]:
            model = GaussianHMM(self.states, "diag", n_iter=1, init_params="", implementation="scaling")
            model.startprob_ = np.full(self.states, 1 / self.states)
            model.transmat_ = np.tile(model.startprob_, (self.states, 1))
            model.means_, model.covars_ = means, np.ones_like(means)
            return model.fit(x).transmat_, model.means_

        return run

    def dynamax(self) -> Callable[[], Any]:
        import jax
        from dynamax.hidden_markov_model import DiagonalGaussianHMM

        jax.config.update("jax_enable_x64", False)
        x, means = jax.device_put(self.data)
        model, uniform = DiagonalGaussianHMM(self.states, self.channels), jax.numpy.full(self.states, 1 / self.states)
        start, properties = model.initialize(
            initial_probs=uniform,
            transition_matrix=jax.numpy.tile(uniform, (self.states, 1)),
            emission_means=means,
            emission_scale_diags=jax.numpy.ones_like(means),
        )

        @jax.jit
        def step(parameters: Any, x: Any) -> Any:
            statistics = jax.tree.map(lambda leaf: leaf[None], model.e_step(parameters, x)[0])
            state = model.initialize_m_step_state(parameters, properties)
            fitted, _ = model.m_step(parameters, properties, statistics, state)
            return fitted.transitions.transition_matrix, fitted.emissions.means, fitted.emissions.scale_diags

        return lambda: jax.block_until_ready(step(start, x))[:2]

    def case(self) -> Case:
        on_cpu = self.device.type == "cpu"
        return Case(
            "HMM Baum–Welch step",
            f"1 × {self.steps:,}, K={self.states}, {self.channels} channels",
            self.ours,
            [Peer("dynamax", self.dynamax), *([Peer("hmmlearn", self.hmmlearn)] if on_cpu else [])],
            lambda ours, theirs: np.testing.assert_allclose(np.hstack(ours), np.hstack(theirs), atol=2e-3),
            target=5 if on_cpu else 2,
            bytes_moved=4 * self.steps * self.channels,
        )


def cases(suite: str, device: torch.device) -> Iterator[Case]:
    if suite == "sweeps":
        for size in SWEEP_SIZES:
            yield from _inference_cases(Problem(*size, device), binding=False)
        yield from _inference_cases(Problem(1, 180_000, 8, device, ring=True), binding=False)
        return
    for size in SHIPPED_SIZE, *TARGET_SIZES, *GPU_SIZES:
        yield from _inference_cases(Problem(*size, device), binding=True)
    for size in BAUM_WELCH_SIZES:
        yield BaumWelch(*size, device).case()
    yield from _inference_cases(Problem(1, 100, 8, device), binding=False)
