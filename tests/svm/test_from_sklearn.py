import itertools

import numpy as np
import pytest
import torch

from imunet.errors import InputError
from imunet.nn import KernelSVM

svm = pytest.importorskip("sklearn.svm")


def assert_same_predictions(svc, x, device="cpu"):
    module = KernelSVM.from_sklearn(svc).to(device)
    for rows in x.astype("f4"), x.astype("f8"):
        indices = module.predict(torch.from_numpy(rows).to(device))
        np.testing.assert_array_equal(np.array(module.classes)[indices.cpu()], svc.predict(rows))
        assert torch.equal(module.predict_proba(rows).argmax(1), indices)


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
@pytest.mark.parametrize("classes", [2, 3, 7])
def test_predictions_are_identical(blobs, device, kernel, classes):
    svc = svm.SVC(kernel=kernel, coef0=0.3, degree=2).fit(*blobs(300, classes))
    assert_same_predictions(svc, 1.5 * blobs(1000, classes, seed=1)[0], device)


@pytest.mark.parametrize("break_ties", [False, True])
def test_tied_votes_go_the_same_way(break_ties):
    draws = np.random.default_rng(0)
    svc = svm.SVC(C=50, gamma=1, break_ties=break_ties).fit(draws.normal(size=(200, 3)), draws.integers(6, size=200))
    x = draws.normal(size=(2000, 3))
    votes = np.sort(svc.decision_function(x).round(), 1)
    assert (votes[:, -1] == votes[:, -2]).sum() > 100
    assert_same_predictions(svc, x)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_decision_of_exactly_zero_goes_the_same_way(classes):
    x = np.array([[-1.0], [1.0], [5.0]])[:classes]
    svc = svm.SVC(kernel="linear", decision_function_shape="ovo").fit(x, np.arange(classes))
    assert svc.decision_function([[0.0]]).flat[0] == 0
    assert_same_predictions(svc, np.zeros((1, 1)))


def test_rows_within_float32_rounding_of_a_boundary(blobs):
    x, y = blobs(400, 3)
    svc = svm.SVC(C=1000).fit(x, y)
    inside, outside = x[:200].astype("f8"), x[200:].astype("f8")
    labels = svc.predict(inside)
    for _ in range(24):
        middle = (inside + outside) / 2
        same = (svc.predict(middle) == labels)[:, None]
        inside, outside = np.where(same, middle, inside), np.where(same, outside, middle)
    assert_same_predictions(svc, np.concatenate([inside, outside]))


@pytest.mark.parametrize("names", [["turn", "brake", "stop"], [7, -2, 100], [True, False], [2.0, 1.0]])
def test_any_labels(blobs, names):
    x, y = blobs(150, len(names))
    assert_same_predictions(svm.SVC().fit(x, np.array(names)[y]), x)


@pytest.mark.parametrize(
    "svc", [svm.SVC(gamma="auto"), svm.SVC(gamma=30.0), svm.SVC(gamma=0), svm.SVC(class_weight="balanced"), svm.NuSVC()]
)
def test_other_settings(blobs, svc):
    assert_same_predictions(svc.fit(*blobs(200)), blobs(300, seed=1)[0])


def test_unscaled_and_sparse_features(blobs):
    from scipy.sparse import csr_matrix

    x, y = blobs(300)
    assert_same_predictions(svm.SVC().fit(1e3 * x + 1e6, y), 1e3 * x + 1e6)
    assert_same_predictions(svm.SVC().fit(csr_matrix(x.clip(0)), y), x)


def test_a_score_is_the_worst_pairwise_decision(blobs):
    x, y = blobs(200)
    svc = svm.SVC(decision_function_shape="ovo").fit(x, y)
    margins = np.full((len(x), 4, 4), np.inf)
    for (first, second), decision in zip(itertools.combinations(range(4), 2), svc.decision_function(x).T, strict=True):
        margins[:, first, second], margins[:, second, first] = decision, -decision
    worst = margins.min(2)
    clear = worst.max(1) > 1e-3
    scores = KernelSVM.from_sklearn(svc)(torch.from_numpy(x).double()).detach()
    np.testing.assert_allclose(scores[clear], worst[clear], atol=1e-10)


def test_calibration_improves_the_likelihood_and_keeps_the_predictions(blobs):
    module = KernelSVM.from_sklearn(svm.SVC().fit(*blobs(400)))
    x, y = blobs(2000, seed=2)
    before = module.predict_proba(x).detach()
    after = module.calibrate(*blobs(2000, seed=1)).predict_proba(x).detach()
    assert torch.equal(after.argmax(1), before.argmax(1))
    assert after[range(len(y)), y].log().mean() > before[range(len(y)), y].log().mean()
    assert after.amax(1).mean() == pytest.approx((after.argmax(1).numpy() == y).mean(), abs=0.03)


@pytest.mark.parametrize("with_rows", [True, False])
def test_reduction_keeps_most_predictions(blobs, device, with_rows):
    x, y = blobs(1000)
    full = KernelSVM.from_sklearn(svm.SVC().fit(x, y)).to(device)
    small, unseen = full.reduce(24, x if with_rows else None), blobs(2000, seed=1)[0]
    assert full.num_vectors > 10 * len(small.vectors) == 240
    assert (small.predict(unseen) == full.predict(unseen)).float().mean() > 0.96


def test_every_parameter_gets_a_gradient_and_leading_axes_are_kept(blobs):
    x, y = blobs(120)
    module, rows = KernelSVM.from_sklearn(svm.SVC().fit(x, y)), torch.from_numpy(x)
    torch.nn.functional.cross_entropy(module(rows), torch.from_numpy(y)).backward()
    assert all(parameter.grad.isfinite().all() and parameter.grad.any() for parameter in module.parameters())
    assert torch.equal(module.predict(rows.view(4, 30, 6)), module.predict(rows).view(4, 30))
    assert module.predict(rows[0]).shape == ()
    assert module.predict_proba(rows[:0]).shape == (0, 4)


def test_what_cannot_be_converted_is_refused(blobs):
    x, y = blobs(40)
    with pytest.raises(InputError, match="fitted SVC"):
        KernelSVM.from_sklearn(svm.SVC())
    with pytest.raises(InputError, match="precomputed"):
        KernelSVM.from_sklearn(svm.SVC(kernel="precomputed").fit(x @ x.T, y))
    with pytest.raises(InputError, match="reduce"):
        KernelSVM.from_sklearn(svm.SVC().fit(x, y)).fit(x, y)
