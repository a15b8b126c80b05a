"""A file gives back the model that was saved, or says why not."""

import json
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

import imunet
from imunet import InputError, registry
from imunet.functional.kernels import Kernel
from imunet.models.events_paper import EventsPaper
from imunet.models.files import read_model, save_model
from imunet.models.recognizer import Recognizer
from imunet.models.states_paper import StatesPaper
from imunet.models.stored import describe
from imunet.nn import KernelSVM
from imunet.nn.frontend import FrontEnd
from imunet.nn.scorers import Scorer, SvmScorer

SMALL = {"states": [], "events": {"own": ["corner"]}, "width": 4, "vectors": 8}


def write(path, description, tensors):
    save_file(tensors, path, {"imunet": description})
    return path


@pytest.mark.parametrize("kernel", ["linear", "poly", "sigmoid"])
def test_a_kernel_survives_saving(kernel, drive, tmp_path):
    model = Recognizer(**SMALL, kernel=kernel).eval()
    save_model(model, tmp_path / "model.safetensors")
    reread = read_model(tmp_path / "model.safetensors")
    assert {
        part.kernel.name
        for chain in (reread.causal, reread.offline)
        for part in chain.modules()
        if isinstance(part, KernelSVM)
    } == {kernel}
    assert imunet.recognize(drive.recording, reread).events == imunet.recognize(drive.recording, model).events


def other_kernels(model):
    for part in model.modules():
        if isinstance(part, KernelSVM):
            part.kernel = Kernel("poly")


def other_window(model):
    model.offline.head("own").bank.kernels.mul_(2)


@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: Recognizer(**SMALL), other_kernels),
        (lambda: Recognizer(**SMALL), other_window),
        (lambda: StatesPaper(vectors=8), other_kernels),
        (lambda: EventsPaper(vectors=8), other_kernels),
    ],
)
def test_a_model_that_its_config_does_not_describe_is_refused_and_nothing_is_lost(make, change, tmp_path):
    model, path = make(), tmp_path / "model.safetensors"
    path.write_bytes(b"earlier")
    change(model)
    with pytest.raises(InputError, match=r"was not written.*model\.unchecked_1\.safetensors"):
        save_model(model, path)
    assert path.read_bytes() == b"earlier"
    torch.testing.assert_close(load_file(tmp_path / "model.unchecked_1.safetensors"), model.state_dict())
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("name", ["absent", "this.Scorer"])
def test_a_file_that_needs_an_absent_part_says_so_and_imports_nothing(name, tmp_path):
    model = Recognizer(**SMALL)
    path = write(tmp_path / "m.safetensors", describe(model).replace('"svm"', f'"{name}"'), model.state_dict())
    with pytest.raises(InputError, match=f"m.safetensors: .*Scorer '{name}'.*--parts"):
        imunet.load_model(path)
    assert "this" not in sys.modules


def test_a_file_of_an_absent_kind_says_so(tmp_path):
    description = json.dumps({"format_version": 2, "kind": "mine", "config": {}})
    with pytest.raises(InputError, match=r"Model 'mine'.*states_paper.*--parts"):
        imunet.load_model(write(tmp_path / "m.safetensors", description, {}))


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_weights_that_are_not_numbers_are_refused(value, tmp_path):
    model = Recognizer(**SMALL)
    model.state_dict()["offline.heads.1.scorer.svm.bias"][0] = value
    with pytest.raises(InputError, match=r"damaged: offline\.heads\.1\.scorer\.svm\.bias"):
        imunet.load_model(write(tmp_path / "m.safetensors", describe(model), model.state_dict()))


def test_a_checkpoint_that_holds_objects_or_no_model_is_refused(tmp_path):
    torch.save({"imunet": torch.nn.ReLU()}, tmp_path / "object.ckpt")
    torch.save({"state_dict": {}}, tmp_path / "foreign.ckpt")
    (tmp_path / "empty.ckpt").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="not an imunet checkpoint"):
            imunet.load_model(path)


def test_loading_leaves_the_random_state_alone():
    before = torch.get_rng_state()
    read_model()
    assert torch.equal(torch.get_rng_state(), before)


def test_only_a_format_1_file_takes_the_front_ends_tensors_from_a_fresh_model(shared, tmp_path, monkeypatch):
    current = read_model()
    path = write(tmp_path / "m.safetensors", describe(current), current.state_dict())
    plain = FrontEnd.__init__

    def with_a_tensor(self):
        plain(self)
        self.register_buffer("added", torch.tensor(7.0))

    monkeypatch.setattr(FrontEnd, "__init__", with_a_tensor)
    assert read_model(shared / "released/own.safetensors").front_end.added == 7
    assert read_model(shared / "released/events_paper.safetensors").segmenter.front_end.added == 7
    with pytest.raises(InputError, match="damaged"):
        read_model(path)


def test_a_name_belongs_to_one_class():
    class Own(SvmScorer):
        pass

    with pytest.raises(InputError, match="could not be saved"):
        registry.name_of(Own, Scorer)
    with pytest.raises(InputError, match="cannot be registered as 'svm'"):
        registry.register("svm")(Own)


def test_a_file_of_parts_that_another_module_hides_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "json.py").touch()
    with pytest.raises(InputError, match="another module is called json"):
        registry.import_parts(str(tmp_path / "json.py"))
