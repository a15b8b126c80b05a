"""Accuracy and F1 over labelled steps, for each head and class."""

from collections.abc import Mapping, Sequence

import torch
from rich.cells import cell_len
from torch import Tensor, nn
from torchmetrics.classification import MulticlassConfusionMatrix

from imunet.train.data.targets import UNLABELLED

Modes = Mapping[str, Mapping[str, Sequence[str]]]  # mode: track: classes


class StepScores(nn.Module):
    """Counts over a pass, and over all its processes. A head or class without a labelled step gets no figure."""

    def __init__(self, modes: Modes) -> None:
        super().__init__()
        self.modes = modes
        self.heads = [(mode, track) for mode, tracks in modes.items() for track in tracks]
        self.matrices = nn.ModuleList(
            MulticlassConfusionMatrix(len(modes[mode][track]), UNLABELLED, validate_args=False)
            for mode, track in self.heads
        )

    def update(self, mode: str, track: str, probs: Tensor, classes: Tensor) -> None:
        """Takes (batch, time, classes) and (batch, time)."""
        self.matrices[self.heads.index((mode, track))].update(probs.argmax(-1), classes)  # type: ignore[operator]

    def take(self) -> dict[str, float]:
        """`MODE_TRACK_accuracy`, `MODE_TRACK_f1` and `MODE_TRACK_f1/CLASS`. The counts then start again."""
        scores = {}
        for (mode, track), matrix in zip(self.heads, self.matrices, strict=True):
            counts: Tensor = matrix.compute().cpu().double()  # type: ignore[operator]
            matrix.reset()  # type: ignore[operator]
            labelled = counts.sum(1) > 0
            if labelled.any():
                f1, head = 2 * counts.diag() / (counts.sum(0) + counts.sum(1)), f"{mode}_{track}"
                scores[f"{head}_accuracy"] = float(counts.trace() / counts.sum())
                scores[f"{head}_f1"] = float(f1[labelled].mean())
                for index in torch.where(labelled)[0].tolist():
                    scores[f"{head}_f1/{self.modes[mode][track][index]}"] = float(f1[index])
        return scores

    def table(self, scores: Mapping[str, float]) -> list[str]:
        """Each class's F1 in each mode."""
        rows = [["Track", "Class", *(f"F1, {mode}" for mode in self.modes)]]
        tracks = {track: names for heads in self.modes.values() for track, names in heads.items()}
        for track, name in ((track, name) for track, names in tracks.items() for name in names):
            figures = [scores.get(f"{mode}_{track}_f1/{name}") for mode in self.modes]
            if track != "still" and any(figure is not None for figure in figures):
                rows.append([track, name, *("–" if figure is None else f"{figure:.3f}" for figure in figures)])
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        padded = (
            [cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)] for row in rows
        )
        return ["  ".join(cells).rstrip() for cells in padded]
