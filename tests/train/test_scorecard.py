"""Whole states and events before and after training, and the model that is kept."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from imunet.io import Label
from imunet.models.base import Event, Findings, State
from imunet.models.files import read_model
from imunet.train.data.examples import Example
from imunet.train.data.module import DriveData
from imunet.train.recognizer.implied import ALLOWED
from imunet.train.recognizer.task import RecognizerTask
from imunet.train.scorecard import Scorecard, score_models


def test_only_labelled_or_background_time_is_scored():
    found = [Event(start, start + 1.4, "bump", "", 1, 0, 0) for start in (9.4, 30, 51, 71)]
    model = SimpleNamespace(
        always_causal=True, aggressive={}, config={"states": ["on", "off"], "events": {"road": ["bump"]}}
    )
    model.find = lambda *_: Findings([State(0, 25, "on", 1), State(25, 100, "off", 1)], found)
    labels = [
        Label(0, 20, "on", track="state"),
        Label(20, 40, "off", track="state"),
        Label(40, 60, "odd", track="state"),
    ]
    labels += [Label(10, 10.1, "bump", track="road"), Label(50, 55, "stranger", track="road")]
    recording = SimpleNamespace(time=np.linspace(0, 100, 1001))
    drive = SimpleNamespace(load=lambda: Example(recording, labels, unknown=[Label(70, 75, "unknown", track="road")]))
    sparse, complete = (score_models([model], [drive], tracks)[0].modes["causal"] for tracks in ([], ["road"]))
    assert sparse["state_error"] == pytest.approx(5 / 40)
    assert (sparse["event_f1"], complete["event_f1"]) == pytest.approx((1, 2 / 3))


def card(*modes):
    """For offline and causal: wrong seconds of 1,000, and false events beside 100 that were found."""
    sums = [
        {("state", "a", "a"): 1000 - wrong, ("state", "a", "b"): wrong, ("kind", "predicted", "e"): 100 + false}
        | {("kind", "hit", "e"): 100, ("kind", "true", "e"): 100}
        for wrong, false in modes
    ]
    return Scorecard(dict(zip(("offline", "causal"), sums, strict=True)), 1, 1000)


def test_a_gain_live_does_not_pay_for_a_loss_offline():
    start = card((2, 2), (25, 8))
    assert card((8, 1), (0, 0)).is_worse_than(start)
    assert card((2, 2), (90, 30)).is_worse_than(start)
    assert not card((1, 2), (26, 8)).is_worse_than(start)
    assert card((1, 2), (26, 8)).worse_figures(start) == ["causal state error"]
    assert card((2, 3), (25, 8)).is_worse_than(start)
    assert not card((2, 3), (25, 8)).is_worse_than(start, slack=1)


def test_a_model_that_is_worse_than_its_start_is_set_aside(project, capsys):
    options = ["--trainer.num_sanity_val_steps=0", "--trainer.limit_val_batches=0", "--trainer.callbacks=null"]
    assert project.add([0], None).run("fit", *options, "--model.learning_rate=1", "--model.crop_seconds=30") == 0
    assert "so the start is kept" in capsys.readouterr().out
    shipped = read_model().state_dict()
    torch.testing.assert_close(read_model(project.model).state_dict(), shipped)
    rejected = read_model(project.runs / "model.rejected.safetensors").state_dict()
    assert any(not value.equal(shipped[name]) for name, value in rejected.items())


def test_a_state_label_teaches_the_chain_that_has_no_state_head(project):
    task = RecognizerTask(start_from="default")
    task.assemble(DriveData(str(project.add([0], None).folder / "drives")), "fit")
    straight = max((x for x in project.drive(0).labels if x.label == "straight"), key=lambda x: x.end - x.start)
    steps = slice(round(straight.start * 5) + 1, round(straight.end * 5) - 1)

    def rows_and_gradient(state):
        rows = task.prepare(Example(project.drive(0).recording, [straight._replace(label=state)]))
        batch = {name: torch.tensor(column)[None] for name, column in rows.items()}
        batch["classes"][:] = -1
        head = task.model.offline.head("lateral")
        gradients = torch.autograd.grad(task.loss(batch, "train"), list(head.parameters()))
        return rows, torch.cat([gradient.flatten() for gradient in gradients]).norm()

    (agreed, small), (disputed, large) = map(rows_and_gradient, ("straight", "turning"))
    lateral = list(task.model.causal.classes).index("lateral")
    assert (agreed["classes"][steps, lateral] == 0).any()
    assert (disputed["classes"][steps, lateral] != 0).all()
    assert disputed[ALLOWED][steps].tolist()[0] == [False, True, True, False, False]
    assert large > 3 * small
