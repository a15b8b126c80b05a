"""An own class's size follows its labels, and brief ones come out one by one."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from imunet import recognize
from imunet.errors import InputError
from imunet.io import Label, write_labels, write_log
from imunet.models.files import read_model
from imunet.models.recognizer.model import Recognizer
from imunet.models.recognizer.own_classes import BRIEF_PERIOD_STEPS, breaks
from imunet.nn.memory import Memory
from imunet.train.data import DriveData
from imunet.train.recognizer.task import RecognizerTask

KNOCK_G = 1.2


def knocked(recording, times):
    up = recording.accel.mean(0) / np.linalg.norm(recording.accel.mean(0))
    offsets = recording.time[:, None] - times
    knocks = (KNOCK_G * 9.81 * np.cos(12 * offsets) * (np.abs(offsets) < 0.4)).sum(1)
    return replace(recording, accel=(recording.accel + knocks[:, None] * up).astype(np.float32), mag=None)


def test_instants_are_learnt_and_sized_by_their_vertical_peak(project):
    times, unseen = np.arange(20.0, 400, 23), np.array([60.0, 170, 280, 282, 390])
    write_log(project.folder / "drives" / "one.parquet", knocked(project.drive(0).recording, times))
    (project.folder / "drives" / "one.labels.csv").write_text("time,label\n" + "".join(f"{t},hole\n" for t in times))
    assert project.run("fit", "--trainer.max_epochs=0") == 0
    assert read_model(project.model).config["own_classes"] == {"hole": {"size": "vertical", "brief": True}}
    for causal in (False, True):
        events = recognize(knocked(project.drive(0).recording, unseen), project.model, causal=causal).events.to_pydict()
        assert np.add(events["start"], events["end"]) / 2 == pytest.approx(unseen, abs=0.7)
        assert events["peak_g"] == pytest.approx([KNOCK_G] * len(unseen), abs=0.25)


def test_turns_under_another_name_stay_horizontal_unless_the_settings_say_otherwise(project):
    drive = project.drive(0)
    write_log(project.folder / "one.parquet", replace(drive.recording, mag=None))
    turns = [Label(*label[:2], "corner") for label in drive.labels if label.label.endswith("_turn")]
    write_labels(project.folder / "one.labels.csv", turns)
    for given, size in ((None, "horizontal"), ({"corner.size": "vertical"}, "vertical")):
        task = RecognizerTask(own_classes=given)
        task.assemble(DriveData(str(project.folder)), "fit")
        assert task.model.config["own_classes"] == {"corner": {"size": size, "brief": False}}


@pytest.mark.parametrize(
    ("given", "message"),
    [({"brake": {"brief": True}}, "no 'brake' here"), ({"hole": {"size": "up"}}, "horizontal or vertical")],
)
def test_mistaken_traits_are_named(given, message):
    with pytest.raises(InputError, match=message):
        Recognizer([], {"own": ["hole", "brake"]}, own_classes=given)


def test_breaks_fall_in_the_same_places_however_a_stream_is_cut():
    is_brief, expected, length = np.random.default_rng(0).random(400) < 0.93, [], 0
    for inside in is_brief:
        length = (length + 1) * inside
        expected.append(bool(inside and length % BRIEF_PERIOD_STEPS == 0))
    for size in (1, 7, 400):
        memory, chunks = Memory(), torch.tensor(is_brief)[None, :, None].split(size, 1)
        assert torch.cat([breaks(chunk, memory) for chunk in chunks], 1).flatten().tolist() == expected
