"""The kernel SVM beside scikit-learn and scikit-learn-intelex."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch

from benchmarks.harness import Case, Peer
from imunet.functional import kernel_sum
from imunet.nn import KernelSVM

PEERS = {"scikit-learn-intelex": "sklearnex.svm", "scikit-learn": "sklearn.svm"}
PEER_SETTINGS = {"C": 10.0, "cache_size": 2000}
ACCURACY_SLACK = 0.003
ONE_THREAD_ROWS = 100_000  # beyond these, scikit-learn's fit is slower than its extension's, and takes minutes
TEST_ROWS = 26_100

_latest_fits: dict[tuple[str, int, int, int], Any] = {}  # so that a prediction reuses the fit that was just timed


def manoeuvres(rows: int, features: int, classes: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Standardised float32 rows and their labels, shaped like features of sensor windows.

    Classes are of unequal size. Each is three overlapping, stretched clusters in 12 hidden dimensions, which are seen
    through a saturating mix and noise.
    """
    hidden, clusters = 12, 3 * classes
    world, draws = np.random.default_rng(0), np.random.default_rng(seed + 1)
    centres = 1.45 * world.normal(size=(clusters, hidden))
    shapes = world.normal(size=(clusters, hidden, hidden)) / np.sqrt(hidden)
    mix = world.normal(size=(hidden, features)) / np.sqrt(2 * hidden)
    shares = 1 / (1 + np.arange(clusters) % classes)
    cluster = draws.choice(clusters, rows, p=shares / shares.sum())
    points = draws.normal(size=(rows, hidden))
    for index in range(clusters):
        points[cluster == index] = centres[index] + points[cluster == index] @ shapes[index]
    x = np.tanh(points @ mix) + 0.3 * draws.normal(size=(rows, features))
    return ((x - x.mean(0)) / x.std(0)).astype(np.float32), cluster % classes


def _peer_fit(library: str, rows: int, features: int, classes: int) -> Callable[[], Any]:
    svc, (x, y) = import_module(library).SVC, manoeuvres(rows, features, classes)
    svc().fit(x[:200], y[:200])  # loads the library's native code

    def run() -> Any:
        fitted = _latest_fits[library, rows, features, classes] = svc(**PEER_SETTINGS).fit(x, y)
        return fitted

    return run


def _fitted(library: str, *size: int) -> Any:
    return _latest_fits.get((library, *size)) or _peer_fit(library, *size)()


def _fit(rows: int, features: int, classes: int, vectors: int, target: float, device: torch.device) -> Case:
    x, y = manoeuvres(rows, features, classes)
    unseen, truth = manoeuvres(TEST_ROWS, features, classes, seed=1)
    KernelSVM(features, classes, 8).to(device).fit(x[:200], y[:200], epochs=1)  # compiles the kernels

    def check(ours: KernelSVM, theirs: Any) -> None:
        # `from_sklearn` predicts what the peer does, as the prediction rows check, and in a fraction of the time.
        models = ours, KernelSVM.from_sklearn(theirs)
        accuracy, wanted = ((model.predict(unseen).cpu().numpy() == truth).mean() for model in models)
        if accuracy < wanted - ACCURACY_SLACK:
            raise AssertionError(f"accuracy {accuracy:.2%} against {wanted:.2%}")

    return Case(
        "SVM fit",
        f"{rows:,} × {features}, {classes} classes, budget {vectors}",
        lambda: KernelSVM(features, classes, vectors).to(device).fit(x, y, held_out=0),  # peers use every row too
        [
            Peer(name, partial(_peer_fit, library, rows, features, classes), slow=True)
            for name, library in PEERS.items()
            if rows <= ONE_THREAD_ROWS or name != "scikit-learn"
        ],
        check,
        target,
        slow=device.type == "cpu",
    )


def _predict(rows: int, fitted_rows: int, features: int, classes: int, device: torch.device) -> Case:
    size = fitted_rows, features, classes
    svm = KernelSVM.from_sklearn(_fitted(PEERS["scikit-learn"], *size)).to(device)
    x = manoeuvres(rows, features, classes, seed=1)[0]
    on_device = torch.from_numpy(x).to(device)

    def peer(library: str) -> Callable[[], Any]:
        return partial(_fitted(library, *size).predict, x)

    def check(ours: torch.Tensor, theirs: np.ndarray) -> None:
        # Not exact, because scikit-learn-intelex solves the same problem itself, in float32.
        if (differing := (ours.cpu().numpy() != theirs).sum()) > rows // 2000:
            raise AssertionError(f"{differing} predictions differ")

    return Case(
        "SVM predict",
        f"{rows:,} × {features}, {classes} classes, {svm.num_vectors:,} vectors",
        partial(svm.predict, on_device),
        [Peer(name, partial(peer, library), name == "scikit-learn" and rows > 1000) for name, library in PEERS.items()],
        check,
        target=2 if rows >= 10_000 else None,
        bytes_moved=4 * (x.size + svm.vectors.numel() + svm.weights.numel()) + 8 * rows,
    )


def _scores(rows: int, features: int, vectors: int, classes: int, device: torch.device, gradient: bool = False) -> Case:
    generator = torch.Generator().manual_seed(0)
    shapes = (rows, features), (vectors, features), (vectors, classes), (rows, classes)
    *inputs, grad = (torch.randn(shape, generator=generator).to(device) for shape in shapes)
    inputs = [tensor.requires_grad_(gradient) for tensor in (*inputs, torch.tensor(1 / features, device=device))]

    def unfused(x: torch.Tensor, centres: torch.Tensor, weights: torch.Tensor, gamma: torch.Tensor) -> torch.Tensor:
        distances = torch.addmm(centres.square().sum(1), x, centres.T, alpha=-2) + x.square().sum(1, keepdim=True)
        return (-gamma * distances).exp() @ weights

    def work(function: Callable[..., torch.Tensor]) -> Callable[[], Any]:
        return lambda: torch.autograd.grad(function(*inputs), inputs, grad) if gradient else [function(*inputs)]

    def check(ours: list[torch.Tensor], theirs: list[torch.Tensor]) -> None:
        for our, their in zip(ours, theirs, strict=True):
            torch.testing.assert_close(our, their, rtol=0, atol=1e-3 * float(their.abs().max()))

    return Case(
        "RBF scores with gradient" if gradient else "RBF scores",
        f"{rows:,} × {features}, {classes} classes, {vectors:,} vectors",
        work(kernel_sum),
        [Peer("plain torch", partial(work, unfused))],
        check,
        bytes_moved=4 * ((1 + 2 * gradient) * sum(x.numel() for x in inputs) + (1 + gradient) * grad.numel()),
    )


def cases(suite: str, device: torch.device) -> Iterator[Case]:
    if suite == "targets":
        yield _scores(18_000, 32, 160, 16, device)  # one track of an hour
        yield _scores(40_000, 32, 256, 15, device, gradient=True)
        yield _fit(24_299, 80, 14, 256, 2, device)
        yield _predict(26_100, 24_299, 80, 14, device)
        yield _predict(19_997, 9_001, 61, 5, device)
        return
    for rows in 100, 10_000, 180_000:
        yield _scores(rows, 32, 256, 15, device, gradient=True)
    for vectors in 32, 2048:
        yield _scores(40_000, 32, vectors, 15, device, gradient=True)
    for rows in 100, 1000, 10_000, 100_000:
        yield _predict(rows, 9_001, 61, 5, device)
    for classes in 2, 24:
        yield _predict(10_000, 9_001, 61, classes, device)
    yield _fit(240_000, 80, 14, 384, 10, device)  # a target, but the peer takes minutes over it
