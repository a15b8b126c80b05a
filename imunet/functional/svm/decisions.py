"""From an SVM's decision values to class scores and probabilities."""

import torch
from torch import Tensor

WINNERS_LEAD = 1e-3  # logits; enough to survive a float32 softmax


def pairwise_margins(support: Tensor) -> Tensor:
    """By how much each class beats each opponent, given its `support` against that opponent.

    Both are (classes, classes - 1, rows), and a class's opponents are the other classes in order.
    """
    order = torch.arange(support.shape[0], device=support.device)
    own, place = order[:, None], order[:-1]
    later = (place >= own).long()
    opponent, own_place = place + later, own - 1 + later
    return support - support.flatten(0, 1)[opponent * len(place) + own_place]


def voted_scores(margins: Tensor, break_ties: bool) -> Tensor:
    """Scores (rows, classes) whose largest is the class that wins libsvm's vote on `pairwise_margins`.

    A score is the class's worst margin, so only a class that beats all others has a positive one. Where no class
    does, the vote's winner is lifted just above the rest. Tied votes go to the first class, or with `break_ties` to the
    largest sum of margins.
    """
    order = torch.arange(margins.shape[0], device=margins.device)
    wins_draws = order[:, None, None] > order[None, :-1, None]
    votes = ((margins > 0) | ((margins == 0) & wins_draws)).to(margins.dtype).sum(1)
    if break_ties:
        confidence = margins.sum(1)
        votes = votes + confidence / (3 * (confidence.abs() + 1))
    is_winner, worst = votes.argmax(0)[:, None] == order, margins.amin(1).T
    runner_up = worst.masked_fill(is_winner, -torch.inf).amax(1, keepdim=True)
    return torch.where(is_winner, torch.maximum(worst, runner_up + WINNERS_LEAD * (1 + runner_up.abs())), worst)


def sharpness(scores: Tensor, labels: Tensor, class_weights: Tensor) -> float:
    """The factor that makes `scores` (rows, classes) the likeliest logits for `labels` (rows,).

    As in Platt's scaling, each label is doubted by one part in the number of rows, which keeps the factor finite when
    the scores separate the classes.
    """
    scores = scores.double() - scores.double().amax(1, keepdim=True)
    row_weights = class_weights.double()[labels]
    wanted = torch.lerp(scores.gather(1, labels[:, None])[:, 0], scores.mean(1), 1 / (len(labels) + 1))
    spread = -float(scores.mean())
    if spread == 0:
        return 1.0
    # The expected score rises with the factor, and equals the wanted one at the optimum.
    low, high = 1e-2 / spread, 1e4 / spread
    for _ in range(12):
        middle = (low * high) ** 0.5
        expected = torch.linalg.vecdot((middle * scores).clamp_(min=-60).softmax(1), scores)
        low, high = (middle, high) if (wanted - expected) @ row_weights > 0 else (low, middle)
    return (low * high) ** 0.5
