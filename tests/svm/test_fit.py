import numpy as np
import pytest
import torch

from imunet.errors import InputError
from imunet.functional.svm.rows import FeatureRows
from imunet.nn import KernelSVM

svm = pytest.importorskip("sklearn.svm")


def accuracy(module, x, y):
    return (module.predict(x).cpu().numpy() == y).mean()


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "sigmoid"])
def test_a_small_budget_is_about_as_accurate_as_a_classic_fit(blobs, device, kernel):
    (x, y), unseen = blobs(2000), blobs(3000, seed=1)
    module = KernelSVM(6, 4, 32, kernel, coef0=0.5).to(device).fit(x, y, subsample=300)
    # One plane for each pair of classes can draw more than one linear score for each class, which is what `fit` has.
    classic = (
        svm.LinearSVC(multi_class="crammer_singer", C=0.1) if kernel == "linear" else svm.SVC(kernel=kernel, coef0=0.5)
    )
    assert accuracy(module, *unseen) > classic.fit(x, y).score(*unseen) - 0.015


def test_the_solver_learns_what_the_subsample_cannot_show():
    x = np.random.default_rng(0).uniform(0, 4, (8000, 2))
    y = x.astype(int).sum(1) % 2
    assert svm.SVC(C=10).fit(x[:60], y[:60]).score(x[6000:], y[6000:]) < 0.7
    assert accuracy(KernelSVM(2, 2, 48).fit(x[:6000], y[:6000], subsample=60), x[6000:], y[6000:]) > 0.9


def test_probabilities_are_calibrated(blobs):
    module, (x, y) = KernelSVM(6, 4, 64).fit(*blobs(10_000), subsample=300), blobs(20_000, seed=1)
    confidence, predicted = (values.numpy() for values in module.predict_proba(x).detach().max(1))
    for rows in np.array_split(confidence.argsort(), 5):
        assert confidence[rows].mean() == pytest.approx((predicted == y)[rows].mean(), abs=0.05)


def test_refine_improves_a_reduced_classic_fit(blobs):
    (x, y), unseen = blobs(4000), blobs(3000, seed=1)
    module = KernelSVM.from_sklearn(svm.SVC().fit(x[:60], y[:60])).reduce(24)
    before = accuracy(module, *unseen)
    assert accuracy(module.refine(x, y), *unseen) > before + 0.05


def test_a_memory_map_read_in_chunks_gives_the_same_fit(blobs, tmp_path, monkeypatch):
    x, y = blobs(1500)
    wanted = KernelSVM(6, 4, 16).fit(torch.from_numpy(x), torch.from_numpy(y), subsample=200, epochs=3, batch_size=64)
    np.save(tmp_path / "x.npy", x)
    monkeypatch.setattr("imunet.functional.svm.rows.CHUNK_VALUES", 6 * 200)
    reads, read = [], FeatureRows.read
    monkeypatch.setattr(FeatureRows, "read", lambda rows, indices: reads.append(indices) or read(rows, indices))
    mapped = KernelSVM(6, 4, 16).fit(np.load(tmp_path / "x.npy", "r"), y, subsample=200, epochs=3, batch_size=64)
    torch.testing.assert_close(mapped.state_dict(), wanted.state_dict(), rtol=0, atol=0)
    assert max(map(len, reads)) <= 200
    assert len(torch.cat(reads).unique()) == len(x)


def test_fit_depends_on_its_seed_alone_and_keeps_the_parameters(blobs):
    x, y = blobs(300)
    first, second, other = (KernelSVM(6, list("abcd"), 16) for _ in range(3))
    parameters, random_state = list(first.parameters()), torch.get_rng_state()
    for module, seed in (first, 0), (second, 0), (other, 1):
        module.fit(x, y, epochs=5, seed=seed)
    assert torch.equal(random_state, torch.get_rng_state())
    assert all(old is new and new.grad is None for old, new in zip(parameters, first.parameters(), strict=True))
    assert torch.equal(first.vectors, second.vectors)
    assert not torch.equal(first.vectors, other.vectors)
    other.load_state_dict(first.state_dict())
    assert torch.equal(other.predict_proba(x), first.predict_proba(x))


def test_class_weights_raise_a_small_classes_recall(blobs):
    (x, y), (unseen, truth) = blobs(3000, 2, 2, shares=[0.97, 0.03]), blobs(2000, 2, 2, seed=1)
    plain, balanced = (KernelSVM(2, 2, 16).fit(x, y, class_weight=weight) for weight in (None, "balanced"))
    assert accuracy(balanced, unseen[truth == 1], 1) > accuracy(plain, unseen[truth == 1], 1) + 0.2


def test_a_rare_class_is_learned_and_an_absent_one_is_never_predicted(blobs):
    x, y = blobs(3000, 2)
    x[:3], y[:3] = 8 + 0.1 * x[:3], 3
    module = KernelSVM(6, 4, 16).fit(x, y, subsample=100)
    assert module.predict(x[:3]).tolist() == [3, 3, 3]
    assert module.predict_proba(x)[:, 2].max() < 0.2
    assert 2 not in module.predict(x)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ([[0.0, 1.0]], [1]),
        ([[0.0, 1.0], [1.0, 0.0]], [0, 1]),
        ([[3.0, 3.0]] * 9, [1] * 9),
        ([[1, 5], [9, 5]] * 40, [1, 0] * 40),
    ],
    ids=["one row", "fewer rows than vectors", "one point", "integers and a constant feature"],
)
def test_degenerate_rows_are_fitted(x, y):
    module = KernelSVM(2, 2, 8).fit(np.array(x), np.array(y), epochs=30)
    assert all(parameter.isfinite().all() for parameter in module.parameters())
    assert module.predict(np.array(x)).tolist() == y


@pytest.mark.parametrize(("scale", "offset"), [(1e-4, 0), (1e4, 1e6)])
def test_units_do_not_matter(blobs, scale, offset):
    x, y = blobs(600)
    plain, moved = (KernelSVM(6, 4, 16).fit(rows, y, epochs=40) for rows in (x, scale * x + offset))
    assert accuracy(moved, scale * x + offset, plain.predict(x).numpy()) > 0.97


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"y": np.full(50, 4)}, "integers from 0 to 3"),
        ({"y": np.full(50, "a")}, "integers from 0 to 3"),
        ({"y": np.zeros(49, int)}, "y must be"),
        ({"x": np.zeros((50, 5))}, "6 features"),
        ({"x": np.where(np.arange(300).reshape(50, 6) == 45, np.nan, 1)}, "row 7 of x"),
        ({"class_weight": [1, 2]}, "4 positive numbers"),
        ({"C": 0}, "C must be"),
        ({"epochs": -1}, "epochs must be"),
    ],
)
def test_mistakes_are_named_and_leave_the_module_alone(blobs, change, cause):
    module = KernelSVM(6, 4, 8)
    before = module.vectors.detach().clone()
    with pytest.raises(ValueError, match=cause):
        module.fit(**dict(zip("xy", blobs(50), strict=True)) | change)
    assert torch.equal(module.vectors, before)


def test_a_row_with_nan_gets_no_label():
    with pytest.raises(InputError, match="NaN"):
        KernelSVM(2, 3, 8).predict(torch.tensor([[0.0, 1.0], [torch.nan, 1.0]]))


@pytest.mark.parametrize("arguments", [(6, 1, 8), (6, 4, 0), (6, 4, 8, "cubic")])
def test_impossible_modules_are_refused(arguments):
    with pytest.raises(InputError):
        KernelSVM(*arguments)
