"""The example's network and the docs' motion filter, from a config to ONNX, and the docs' settings."""

import re
import subprocess
import sys

import pytest
import yaml

import imunet
from imunet.cli.main import main
from imunet.nn import KernelSVM
from imunet.scoring.figures import figures
from imunet.scoring.tallies import tally
from imunet.train.data import DriveData
from imunet.train.recognizer import RecognizerTask

BRIEF = ["--data.simulated_hours=1", "--data.held_out_hours=0.1", "--data.scenario=town", "--data.batch_size=2"]
BRIEF += ["--trainer.max_epochs=1", "--trainer.limit_train_batches=2", "--trainer.accelerator=cpu"]
UNEVEN = ["--model.heads.still.causal.ahead=0.2", "--model.heads.longitudinal.causal.ahead=1"]


def file_in_docs(examples, name):
    page = (examples.parent / "docs/extending.md").read_text(encoding="utf-8")
    return re.search(rf"# {name}\n(.*?)```", page, re.DOTALL)[1]


@pytest.fixture(scope="module")
def high_pass(examples, tmp_path_factory):
    file = tmp_path_factory.mktemp("parts") / "own_filter.py"
    file.write_text(file_in_docs(examples, "high_pass.py").replace("high_pass", "own_filter"))
    return file


@pytest.fixture(scope="module")
def trained(examples, high_pass, tmp_path_factory):
    folder = tmp_path_factory.mktemp("network")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        motion = ["--parts", str(high_pass), "--model.motion=own_filter.HighPass"]
        assert main(["fit", "--config", str(examples / "network.yaml"), *motion, *BRIEF, *UNEVEN]) == 0
    return folder / "runs/network/model.safetensors"


@pytest.mark.parametrize("causal", [True, False])
def test_the_reloaded_network_has_learnt(trained, drive, causal):
    model = imunet.load_model(trained)
    assert not any(isinstance(part, KernelSVM) for chain in (model.causal, model.offline) for part in chain.modules())
    scores = figures(tally(model.find(drive.recording, "auto", causal, {}), drive.labels, drive.recording.time))
    assert scores["state error"] < 0.25
    assert scores["event F1"] > 0.6


def streamed(model, recording, size):
    stream, columns = imunet.Stream(model), (recording.time, recording.accel, recording.gyro, recording.speed)
    starts = range(0, len(recording.time), size)
    updates = [stream.push(*(x if x is None else x[start : start + size] for x in columns)) for start in starts]
    return sorted(event[:3] for update in [*updates, stream.finish()] for event in update.events)


def test_python_a_stream_and_onnx_agree_though_the_heads_look_ahead_differently(trained, drive, tmp_path):
    assert main(["export", "--model", str(trained), "--out", str(tmp_path / "network.onnx")]) == 0
    layout = imunet.Stream(tmp_path / "network.onnx").layout
    assert (layout.state_delay, layout.event_delay) == (1 + 2, 1 + 11)
    whole = imunet.recognize(drive.recording, trained, causal=True).events.to_pylist()
    events = streamed(trained, drive.recording, 333)
    assert {"accelerate", "brake"} <= {label for _, _, label in events}
    assert [label for _, _, label in events] == [event["label"] for event in whole]
    assert [start for start, _, _ in events] == pytest.approx([event["start"] for event in whole], abs=0.2)
    assert streamed(tmp_path / "network.onnx", drive.recording, 50) == events


def test_a_new_process_opens_the_files_only_when_given_the_parts(trained, examples, high_pass):
    script = (
        "import sys; from imunet.cli.main import main; _, model, checkpoint, *parts = sys.argv;"
        "print(main(['inspect', model]), main(['inspect', model, *parts]), main(['inspect', checkpoint, *parts]))"
    )
    parts = ["--parts", examples / "network.py", "--parts", high_pass]
    command = [sys.executable, "-c", script, trained, next(trained.parent.rglob("*.ckpt")), *parts]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "needs the Scorer 'network'" in done.stderr
    assert done.stdout.splitlines()[-1] == "1 0 0"


def test_the_settings_in_the_docs_take_effect(examples, tmp_path):
    settings = yaml.safe_load(file_in_docs(examples, "heads.yaml"))["model"]["init_args"]
    task = RecognizerTask(**settings, output=str(tmp_path / "model.safetensors"))
    task.assemble(DriveData(simulated_hours=0.5), "fit")
    head = task.model.causal.head("longitudinal")
    assert (head.ahead, head.scorer.svm.num_vectors, head.scorer.svm.kernel.name) == (5, 64, "poly")
    assert (head.bank.signals, head.hmm.num_states) == (["pedal", "velocity"], 9)
