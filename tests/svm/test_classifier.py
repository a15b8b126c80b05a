"""The scikit-learn classifier, seeds, and arrays as input."""

import numpy as np
import pytest
import torch
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator
from torch.testing import assert_close

from imunet.functional import kernel_matrix, kernel_sum
from imunet.nn.svm import KernelSVM, KernelSVMClassifier


def test_it_passes_scikit_learns_checks():
    results = check_estimator(KernelSVMClassifier(16, epochs=20), on_skip=None, on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) > 40


def test_it_is_about_as_accurate_as_an_svc_of_the_same_c_on_named_classes(blobs):
    names = np.array(["d", "b", "c", "a"])
    (x, y), (unseen, truth) = blobs(600), blobs(2000, seed=1)
    ours, theirs = (
        model.fit(x, names[y]).score(unseen, names[truth]) for model in (KernelSVMClassifier(32), SVC(C=10))
    )
    assert ours > theirs - 0.03


def test_every_draw_follows_its_seed(blobs):
    x, y = blobs(200)

    def draws(seed):
        svm = KernelSVM(6, 4, 8, seed=seed())
        stages = [
            lambda: svm,
            lambda: svm.fit(x, y, epochs=2, seed=seed()),
            lambda: svm.refine(x, y, epochs=2, batch_size=50, seed=seed()),
        ]
        return torch.stack([stage().vectors.clone() for stage in stages])

    states = torch.get_rng_state(), np.random.get_state()[1:3]  # noqa: NPY002
    by_number = draws(lambda: 3)
    assert_close((torch.get_rng_state(), np.random.get_state()[1:3]), states)  # noqa: NPY002
    assert_close(draws(lambda: torch.Generator().manual_seed(3)), by_number)
    assert_close(draws(lambda: torch.manual_seed(3) and None), by_number)
    assert (draws(lambda: 4) != by_number).flatten(1).any(1).all()


def test_arrays_stand_for_tensors_and_masked_values_are_never_read(problem):
    _, *inputs = problem(5, 3, 4, 2)
    x, vectors, weights = (tensor.numpy() for tensor in inputs)
    assert_close(kernel_sum(x[::-1], vectors, weights, np.float64(0.5)), kernel_sum(*inputs, 0.5).flip(0))
    assert_close(kernel_matrix(x, vectors, 0.5), kernel_matrix(*inputs[:2], 0.5))
    svm, masked, y = KernelSVM(3, 2, 4), np.ma.masked_equal(x, x[1, 2]), np.arange(5) % 2
    assert_close(svm(x), svm(inputs[0]))
    assert svm(masked.astype("f4")).dtype == torch.float32
    assert svm(masked).isnan().any(1).tolist() == [False, True, False, False, False]
    for attempt in (
        lambda: svm.predict(masked),
        lambda: svm.fit(masked, y),
        lambda: svm.fit(x, np.ma.masked_equal(y, 0)),
        lambda: KernelSVMClassifier().fit(masked, y),
    ):
        with pytest.raises(ValueError, match="masked"):
            attempt()
