"""`imunet inspect MODEL`, against what the files hold."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from imunet.cli.main import main
from imunet.models.files import save_model
from imunet.models.recognizer import Recognizer


def parts_of(path, capsys):
    assert main(["inspect", str(path), "--json"]) == 0
    return json.loads(capsys.readouterr().out)["parts"]


def test_transitions_noises_and_widths_have_the_right_names(shared, capsys):
    path = shared / "released/tuned.safetensors"
    parts, stored = parts_of(path, capsys), load_file(path)
    head = parts["offline head longitudinal"]
    # After `none` and the three phases of `accelerate`, the core of `brake` can only stay or go on.
    stay, go_on = np.exp(stored["offline.heads.2.hmm.transition_logits"][5, 5:])
    leaving = go_on / (stay + go_on)
    assert head["transitions"]["brake core"] == pytest.approx({"brake core": 1 - leaving, "brake exit": leaving})
    assert head["mean_seconds"]["brake core"] == pytest.approx(0.2 / leaving)
    gamma = np.exp(stored["offline.heads.2.svm.log_gamma"])
    assert np.exp(-gamma * head["scorer"]["kernel_width"] ** 2) == pytest.approx(np.exp(-0.5))
    noise = np.exp(stored["causal.motion.kalman.process_noise.log_scale"][2])
    assert parts["causal motion filter"]["process_sd_per_step"]["pitch bias (rad/s)"] == pytest.approx(noise)


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("own.ckpt", ["causal head events", "corner core", "forward leak", "kernel_width"]),
        ("states_paper.safetensors", ["turning 6", "rate about up", "kernel width"]),
        ("events_paper.safetensors", ["window lateral", "u_turn aggressive", "wz: ", "kernel width"]),
    ],
)
def test_every_kind_is_shown(name, facts, shared, capsys):
    assert main(["inspect", str(shared / "released" / name)]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert [fact for fact in facts if fact not in shown] == []


def test_what_is_left_out_of_a_model_is_not_shown_as_learnt(examples, tmp_path, capsys):
    save_model(Recognizer(scorer={"name": "network"}, hmm=False, kalman=False), tmp_path / "m.safetensors")
    parts = parts_of(tmp_path / "m.safetensors", capsys)
    assert parts["causal head state"]["scorer"]["settings"] == {"hidden": 64}
    assert "transitions" not in parts["causal head state"]
    assert "measurement_sd" not in parts["causal motion filter"]


def test_the_shipped_model_has_a_name(capsys):
    assert "left_turn entry" in parts_of("default", capsys)["causal head lateral"]["transitions"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["default", "--rate", "3"], "--rate is for a log"), (["a.onnx"], "exported"), (["a.safetensors"], "no such")],
)
def test_a_failure_names_its_cause(arguments, cause, capsys):
    assert main(["inspect", *arguments]) == 1
    assert cause in capsys.readouterr().err
