"""Cross-validates aeon's MiniRocket. A script for aeon's own environment, so it imports nothing from imunet.

Its arguments are an .npz file of `series` (N, axes, samples), `labels` (N,) and each row's `fold` (N,), and the .npy
file to write the predictions to.
"""

import sys

import numpy as np


def main(given: str, predictions: str) -> None:
    from aeon.classification.convolution_based import MiniRocketClassifier

    data = np.load(given)
    series, labels, folds = data["series"], data["labels"], data["fold"]
    predicted = np.empty_like(labels)
    for fold in np.unique(folds):
        test = folds == fold
        # MiniRocket adds axes together, so they need one scale.
        scaled = series / (series[~test].std((0, 2), keepdims=True) + 1e-9)
        classifier = MiniRocketClassifier(random_state=int(data["seed"])).fit(scaled[~test], labels[~test])
        predicted[test] = classifier.predict(scaled[test])
    np.save(predictions, predicted)


if __name__ == "__main__":
    main(*sys.argv[1:])
