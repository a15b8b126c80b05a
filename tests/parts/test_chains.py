"""Heads that look ahead by different amounts, phases, and gradients."""

import numpy as np
import pytest
import torch

from imunet.models.feed import Clock, log_chunks
from imunet.models.files import read_model
from imunet.models.recognizer import Recognizer
from imunet.models.recognizer.settings import MODES
from imunet.nn.filter_bank import Taps
from imunet.nn.scorers import Scorer
from imunet.nn.track_head import TrackHead
from imunet.registry import register
from imunet.train.data import DriveData
from imunet.train.data.simulated import SimulatedDrive
from imunet.train.recognizer import RecognizerTask


@register("test_first_feature")
class FirstFeature(Scorer):
    def __init__(self, features, phases):
        super().__init__()

    def forward(self, features):
        return features[..., :1] * torch.tensor([0.0, 1.0])

    def rescale(self, factor, shift=0.0):
        raise NotImplementedError


def yaw_reader(ahead):
    """A head that reads the yaw rate at the very step that it decides, however long it waits to."""
    features = [{"signal": "yaw", "scale": 0.1}]
    return {"features": features, "context": [], "ahead": ahead, "phases": {}, "scorer": {"name": FirstFeature.kind}}


@pytest.fixture(scope="module")
def uneven():
    heads = {"still": {"ahead": 0.6}, "state": yaw_reader(1.0), "near": yaw_reader(0), "far": yaw_reader(3.0)}
    for track, name in {"near": "a", "far": "b"}.items():
        heads[track]["phases"] = {name: 1}
    model = Recognizer(["stationary", "straight"], {"near": ["a"], "far": ["b"]}, heads=heads, hmm=False, vectors=4)
    for chain in (model.causal, model.offline):
        for track in ("state", "near", "far"):
            bank = chain.head(track).bank
            span = bank.kernels.shape[-1]
            centre = span - 1 - chain.head(track).ahead
            bank.kernels.zero_()[..., centre] = 1
    return model.eval()


def assert_in_step(finder, drive, causal):
    """Each output, once its delay is taken off, must give the yaw rate of the same step."""
    layout = finder.layout(causal)
    ((samples, dt),) = log_chunks(drive.recording, Clock(), 10)
    edges = np.arange(777, len(dt), 777)
    outputs = finder.run(zip(np.split(samples, edges), np.split(dt, edges), strict=True), "auto", causal)
    assert (layout.state_delay, layout.event_delay) == (3 + 5, 3 + 15)
    yaw = outputs["motion"][layout.event_delay :][:1000, 2]
    assert np.abs(yaw).max() > 0.2
    expected = 1 / (1 + np.exp(-yaw / (1 + np.abs(yaw))))
    for track, delay in {"state": layout.state_delay, "near": layout.event_delay, "far": layout.event_delay}.items():
        np.testing.assert_allclose(outputs[f"{track}_probs"][delay:][:1000, 1], expected, atol=1e-4, err_msg=track)
    np.testing.assert_allclose(*outputs["finishing"][layout.event_delay :].T, atol=1e-4)


@pytest.mark.parametrize("causal", [True, False])
def test_heads_that_look_ahead_differently_answer_in_step(uneven, drive, causal):
    assert_in_step(uneven, drive, causal)


@pytest.mark.parametrize(
    ("count", "expected"),
    [(1, [1] * 6), (2, [1, 2, 2, 2, 2, 2]), (3, [1, 2, 2, 2, 2, 3]), (4, [1, 2, 2, 3, 3, 4]), (6, [1, 2, 3, 4, 5, 6])],
)
def test_phases_share_out_a_run(count, expected):
    head = TrackHead([Taps("yaw", 1)], [], 5, 0, [1, count], causal=True)
    through = torch.tensor([0.5, 0.125, 0.375, 0.625, 0.875, 0.5])
    assert head.phase_of(torch.ones(6).long(), torch.tensor([0, 1, 1, 1, 1, 2]), through).tolist() == expected


def batch_for(model):
    task = RecognizerTask()
    task.adopt(DriveData(), model)
    rows = task.prepare(SimulatedDrive((0,), 400).load())
    return task, {name: torch.tensor(column)[None] for name, column in rows.items()}


def test_every_phase_of_a_long_chain_gets_labels_in_order():
    task, batch = batch_for(Recognizer(vectors=4, heads={"longitudinal": {"phases": 5}}))
    phases = task.targets(batch, "offline", "longitudinal")[1][0]
    assert set(phases.tolist()) == {-1, *range(11)}
    braking = (phases[:-1] > 5) & (phases[1:] > 5)
    assert (phases.diff()[braking] >= 0).all()


@pytest.mark.parametrize("mode", MODES)
def test_every_learnt_tensor_gets_a_gradient_that_is_not_zero(mode):
    task, batch = batch_for(read_model().train())
    task.loss(
        {name: column[:, 300:1800].reshape(3, 500, *column.shape[2:]) for name, column in batch.items()}, "train"
    ).backward()
    gradients = {name: weight.grad for name, weight in getattr(task.model, mode).named_parameters()}
    assert len(gradients) >= 4 + 3 * 8
    assert [name for name, grad in gradients.items() if not (grad.isfinite().all() and grad.any())] == []
