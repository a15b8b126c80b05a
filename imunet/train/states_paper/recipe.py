"""The states paper's classic fit: EM for the filter, k-means, Baum–Welch, and a grid search for the SVM."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from sklearn.metrics import f1_score
from sklearn.svm import SVC
from torch import Tensor

from imunet.errors import InputError
from imunet.functional import Kernel, kernel_matrix
from imunet.functional.svm.rows import spread_over_classes
from imunet.functional.svm.solver import cluster
from imunet.models.states_paper.model import StatesPaper
from imunet.nn import KernelSVM
from imunet.nn.discriminant import discriminant_directions
from imunet.nn.memory import Memory
from imunet.train.task import Batch

FILTER_ITERATIONS, FILTER_STEPS = 8, 250
# A frame's process noise over its measurement noise. This much passes 2.5 Hz; EM alone would follow the vibration.
MAX_NOISE_RATIO = 0.1
CODEBOOK_ROWS, CODEBOOK_ROUNDS = 40_000, 10
BAUM_WELCH_ITERATIONS, BAUM_WELCH_TOLERANCE, PSEUDO_COUNT = 30, 1e-3, 0.05  # the tolerance is in nats a sample
SEARCH_FOLDS, SEARCH_ROWS = 5, 2000
PENALTIES = (1.0, 10.0, 100.0)  # the paper's C is 100
WIDTHS = (0.3, 1.0, 3.0)  # gamma, times the features' total variance


class Samples(NamedTuple):
    """Labelled rows for a classifier."""

    x: Tensor  # (N, features)
    y: Tensor  # (N,) class numbers
    drives: Tensor  # (N,) the same for the rows of one recording

    def subset(self, count: int, seed: int = 0) -> "Samples":
        """Up to `count` rows in their order, with the classes in their own proportions and none left out."""
        generator = torch.Generator().manual_seed(seed)
        some_of_each = spread_over_classes(self.y, count // 50 + int(self.y.max()) + 1, generator)
        order = torch.rand(len(self.y), generator=generator).index_fill(0, some_of_each, -1).argsort()
        return Samples(*(column[order[:count].sort().values] for column in self))


def labelled_samples(features: Sequence[Tensor], batches: Sequence[Batch], delay: int) -> Samples:
    """The labelled steps of each batch's `features` (batch, steps, F), which run `delay` steps late."""
    parts = []
    for x, batch in zip(features, batches, strict=True):
        steps = max(x.shape[1] - delay, 0)
        classes, drives = batch["classes"][:, :steps].long(), batch["drive"][:, :steps]
        parts.append([column[classes >= 0] for column in (x[:, delay:], classes, drives)])
    return Samples(*(torch.cat(column) for column in zip(*parts, strict=True)))


def fit_filter(model: StatesPaper, batches: Sequence[Batch]) -> None:
    """EM for both noises, on the start of each sequence. It needs no labels."""
    kalman = model.kalman
    pieces = [(batch["signals"][:, :FILTER_STEPS], batch["valid"][:, :FILTER_STEPS]) for batch in batches]
    readings = [torch.where(valid[..., None, None] > 0.5, x, torch.nan).flatten(1, 2) for x, valid in pieces]
    floors = kalman.process_noise() / 100, kalman.measurement_noise() / 100
    for _ in range(FILTER_ITERATIONS):
        statistics = [kalman.statistics(x) for x in readings]
        kalman.maximize(sum(statistics[1:], statistics[0]), *floors)
    process, measured = kalman.process_noise(), kalman.observation.argmax(1)
    limit = MAX_NOISE_RATIO * kalman.measurement_noise() / kalman.time_step
    kalman.process_noise.assign(process.index_put((measured,), process[measured].minimum(limit)))


def sample_labels(model: StatesPaper, column: Tensor) -> Tensor:
    """Labels by step (batch, steps) as labels by sample; -1 where there are none."""
    return model.by_sample(column.long() + 1, Memory()) - 1


def fit_hmm(model: StatesPaper, statistics: Sequence[Tensor], batches: Sequence[Batch], seed: int = 0) -> list[float]:
    """Fit the codebook and the HMM to each batch's window `statistics`. Returns Baum–Welch's log-likelihoods."""
    hidden = [sample_labels(model, batch["hidden"]) for batch in batches]
    x, y = (torch.cat([rows[h >= 0] for rows, h in zip(part, hidden, strict=True)]) for part in (statistics, hidden))
    if len(model.membership[y].argmax(1).unique()) < 2:
        raise InputError("the states paper needs labelled time in two states or more")
    generator, codebook = torch.Generator().manual_seed(seed), model.codebook
    chosen = spread_over_classes(y, CODEBOOK_ROWS, generator)
    x, y = x[chosen], y[chosen]
    directions = discriminant_directions(x, y, codebook.projection.out_features)
    codebook.projection.weight.copy_(directions)
    codebook.projection.bias.copy_(-directions @ x.mean(0))
    points, first = codebook.projection(x), spread_over_classes(y, len(codebook.centres), generator)
    codebook.centres.copy_(
        cluster(points, points[first[torch.arange(len(codebook.centres)) % len(first)]], CODEBOOK_ROUNDS)
    )

    hmm, history = model.hmm, []
    symbols = [model.observe(rows, batch["valid"], Memory()) for rows, batch in zip(statistics, batches, strict=True)]
    # Counts of the labels' phases are the start. Baum–Welch then runs without labels.
    counts = [hmm.statistics(observed, labels=labels) for observed, labels in zip(symbols, hidden, strict=True)]
    hmm.maximize(sum(counts[1:], counts[0]), PSEUDO_COUNT)
    for _ in range(BAUM_WELCH_ITERATIONS):
        counts = [hmm.statistics(observed) for observed in symbols]
        total = sum(counts[1:], counts[0])
        hmm.maximize(total, PSEUDO_COUNT)
        history.append(float(total.log_likelihood))
        if len(history) > 1 and history[-1] - history[-2] < BAUM_WELCH_TOLERANCE * int(total.steps):
            break
    return history


def decoded_features(model: StatesPaper, statistics: Tensor, valid: Tensor) -> Tensor:
    """Window statistics to the SVM's input (batch, steps, features), by way of Viterbi's path."""
    path = model.hmm.viterbi(model.observe(statistics, valid, Memory())).path
    return model.path_features(model.one_hot(path), Memory())


def search_folds(samples: Samples) -> list[tuple[np.ndarray, np.ndarray]]:
    """Five folds of whole recordings; of unbroken stretches of each class where there are too few recordings."""
    y, drives = samples.y.numpy(), samples.drives.numpy()
    if len(np.unique(drives)) >= SEARCH_FOLDS:
        fold = np.unique(drives, return_inverse=True)[1] % SEARCH_FOLDS
    else:
        fold = np.zeros(len(y), int)
        for label in np.unique(y):
            fold[y == label] = np.arange((y == label).sum()) * SEARCH_FOLDS // (y == label).sum()
    folds = [(np.flatnonzero(fold != index), np.flatnonzero(fold == index)) for index in np.unique(fold)]
    return [(train, test) for train, test in folds if len(np.unique(y[train])) > 1]


def search_svm(samples: Samples, kernel: Kernel = Kernel("rbf"), seed: int = 0) -> dict[str, float]:
    """`C` and `gamma` with the best macro F1 under five-fold cross-validation."""
    samples = samples.subset(SEARCH_ROWS, seed)
    x, y, folds = samples.x.double(), samples.y.numpy(), search_folds(samples)
    variance, scores = float(x.var(0, correction=0).sum()) or 1.0, {}
    for width in WIDTHS:
        gram = kernel_matrix(x, x, x.new_tensor(width / variance), kernel).numpy()
        predicted = np.full((len(PENALTIES), len(y)), y[0])
        for train, test in folds:
            fitted, tested = gram[train][:, train], gram[test][:, train]
            for row, penalty in zip(predicted, PENALTIES, strict=True):
                row[test] = SVC(C=penalty, kernel="precomputed").fit(fitted, y[train]).predict(tested)
        for row, penalty in zip(predicted, PENALTIES, strict=True):
            scores[penalty, width / variance] = f1_score(y, row, average="macro")
    return dict(zip(("C", "gamma"), max(scores, key=scores.__getitem__), strict=True))


def fit_svm(svm: KernelSVM, samples: Samples, seed: int = 0) -> dict[str, float]:
    """Search the grid, then fit `svm` on all the samples. Returns the settings that won."""
    best = search_svm(samples, seed=seed)
    svm.fit(samples.x, samples.y, C=best["C"], gamma=best["gamma"], seed=seed)
    return best
