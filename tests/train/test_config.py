"""Configs: where they are found, how they are read, and that no setting in one is ignored."""

import csv
import sys

import pytest
import torch
import yaml

from imunet.cli.main import main
from imunet.errors import InputError
from imunet.ops.devices import check_device
from imunet.train import config
from imunet.train.checkpoints import newest_checkpoint, read_checkpoint
from imunet.train.config import Run, choose_accelerator
from imunet.train.config_files import find_config, read_yaml
from imunet.train.data.module import DriveData
from imunet.train.folds import TrainingConfig
from imunet.train.optimization import Optimization, Progress

pytestmark = pytest.mark.filterwarnings("ignore:LightningCLI's args parameter")
TWO_EPOCHS = ["--trainer.max_epochs=2", "--trainer.limit_val_batches=1", "--model.crop_seconds=30"]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_shipped_configs_are_found_by_name_and_copied_without_loss(tmp_path, capsys, project):
    shipped = project.configs / "own_data.yaml"
    assert find_config("own_data") == find_config("configs/own_data.yaml") == shipped
    assert main(["config"]) == 0
    assert "own_data" in capsys.readouterr().out
    assert main(["config", "own_data", "--out", "configs/mine.yaml"]) == 0
    assert main(["config", "default", "--out", "configs/mine.yaml"]) == 1
    assert (tmp_path / "configs" / "mine.yaml").read_bytes() == shipped.read_bytes()
    for missing in ("configs/own_data.yaml", "own_data.yaml", "own_dta"):  # a user's own, which is not there
        with pytest.raises(InputError, match="no such config"):
            find_config(missing)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_config_reads_the_same_in_any_windows_encoding(tmp_path, encoding):
    text = "# für München – €\r\nmodel:\r\n  learning_rate: 1e-3\r\ndata:\r\n  logs: Fahrten/Köln\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    run = Run(["--config", "mine.yaml"])
    assert (run.datamodule.logs, run.model.learning_rate) == ("Fahrten/Köln", 0.001)
    assert read_yaml("mine.yaml") == {"model": {"learning_rate": 0.001}, "data": {"logs": "Fahrten/Köln"}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: {logs: a}\ntrainer: {}\ndata: {seed: 1}\n", "`data` is given twice, on lines 1 and 3"),
        ("model: {learning_rate: 0.1}\noptimizer: {class_path: SGD, init_args: {lr: 0.2}}\n", "they are one setting"),
        ("trainer: {plugins: [{class_path: TorchCheckpointIO}]}", "trainer.plugins cannot hold"),
        ("trainer: {accelerator: mps}", "lacks the float64"),
        ("data: [", "not valid YAML"),
    ],
)
def test_a_config_that_cannot_be_followed_gets_one_line(tmp_path, capsys, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    assert main(["fit", "--config", "mine.yaml"]) == 1
    error = capsys.readouterr().err
    assert message in error
    assert error.count("\n") == 1


@pytest.mark.parametrize(
    ("options", "rate"),
    [
        (["--optimizer", "AdamW"], 0.5),
        (["--optimizer", "AdamW", "--optimizer.lr", "0.001"], 0.001),
        (["--optimizer={class_path: SGD, init_args: {lr: 0.3}}"], 0.3),
        (["--optimizer=SGD", "--optimizer.lr=0.3", "--model.learning_rate=0.2"], 0.2),
    ],
)
def test_the_last_learning_rate_holds_under_either_name(tmp_path, options, rate):
    (tmp_path / "mine.yaml").write_text("model: {learning_rate: 0.5}")
    run = Run(["--config", "mine.yaml", *options])
    assert run.model.learning_rate == run.config.optimizer.init_args.lr == rate


def test_a_task_keeps_its_own_defaults_and_max_steps_is_not_cut_short():
    run = Run(["--config=events_paper", "--trainer.max_epochs=null", "--trainer.max_steps=9000"])
    assert run.model.crop == type(run.model)().crop
    assert (run.trainer.max_epochs, run.trainer.max_steps) == (-1, 9000)


def test_the_default_schedule_peaks_at_the_learning_rate_and_picks_up_where_it_was():
    def rates(done):
        made = Optimization().configure([torch.nn.Parameter(torch.zeros(2))], 0.5, 100, Progress(done))
        for _ in range(done, 100):
            yield from (group["lr"] for group in made["optimizer"].param_groups)
            made["optimizer"].step()
            made["lr_scheduler"]["scheduler"].step()

    whole = list(rates(0))
    assert (whole[0], max(whole), whole[50], whole[-1]) == pytest.approx((0.125, 0.5, 0.25, 0), abs=0.002)
    assert list(rates(60)) == whole[60:]


def test_an_optimiser_and_a_scheduler_are_followed_and_logged_even_on_resuming(project):
    def groups():
        return read_checkpoint(newest_checkpoint(project.runs / "checkpoints"))["optimizer_states"][0]["param_groups"]

    options = [*TWO_EPOCHS, "--optimizer=SGD", "--optimizer.momentum=0.5", "--optimizer.lr=0.008"]
    options += ["--lr_scheduler=ExponentialLR", "--lr_scheduler.gamma=0.5"]
    assert project.add([0], {"brake": "brake"}).run("fit", *options) == 0
    assert [(group["lr"], group["momentum"]) for group in groups()] == [(0.002, 0.5)]
    logs = project.runs / "lightning_logs" / "version_0"
    settings = yaml.safe_load((logs / "hparams.yaml").read_text("utf-8"))
    assert (settings["optimizer.momentum"], settings["model.learning_rate"]) == (0.5, 0.008)
    with (logs / "metrics.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    steps = {int(row["step"]): float(row["train_loss_step"]) for row in rows if row["train_loss_step"]}
    assert list(steps) == [0, 1, 2, 3]
    assert (steps[0] + steps[1]) / 2 == pytest.approx(next(float(r["train_loss"]) for r in rows if r["train_loss"]))

    again = [f"--config={logs / 'settings_used.yaml'}", "--trainer.max_epochs=3", "--model.learning_rate=0.016"]
    assert project.run("fit", *again, "--ckpt_path=last") == 0
    assert [group["lr"] for group in groups()] == [0.002]


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"simulated_hours": 1, "mount": "frd"}, "data.mount"),
        ({"simulated_hours": 1, "labels": "truth"}, "data.labels"),
        ({"simulated_hours": 1, "val_share": 0.5}, "data.val_share"),
        ({"logs": "drives", "val_logs": "drives", "val_share": 0.5}, "data.val_share"),
        ({"logs": "drives", "held_out_hours": 2}, "data.held_out_hours"),
        ({"logs": "drives", "scenario": "town"}, "data.scenario"),
        ({"logs": "drives", "ignore": ["Linkskruve"]}, "data.ignore"),
    ],
)
def test_a_data_setting_without_effect_is_named(project, monkeypatch, settings, name):
    monkeypatch.chdir(project.add([0]).folder)
    with pytest.raises(InputError, match=f"^{name}"):
        DriveData(**settings).drives  # noqa: B018


@pytest.mark.parametrize(
    ("paper", "option"),
    [
        ("states_paper", "model.symbols=64"),
        ("states_paper", "model.classic_hours=1"),
        ("states_paper", "data.unlabelled=background"),
        ("events_paper", "model.selected=false"),
        ("events_paper", "model.C=3"),
    ],
)
def test_a_papers_setting_without_effect_is_named(shared, capsys, paper, option):
    start = shared / "released" / f"{paper}.safetensors"
    assert main(["fit", f"--config={paper}", f"--model.start_from={start}", f"--{option}"]) == 1
    assert capsys.readouterr().err.startswith(f"imunet fit: {option.partition('=')[0]} ")


def test_a_fold_follows_the_seed_and_refuses_changes_that_it_would_override():
    def first_weights(seed):
        task = TrainingConfig("default", {"seed_everything": seed, "model.vectors": 8}).task()
        task.assemble(DriveData(simulated_hours=0.01), "fit")
        return torch.nn.utils.parameters_to_vector(task.trainable())

    first, again, other = map(first_weights, (1, 1, 2))
    assert first.equal(again)
    assert not first.equal(other)
    with pytest.raises(InputError, match=r"data\.logs would have no effect"):
        TrainingConfig("default", {"data.logs": "drives"})


def test_auto_is_cuda_only_with_triton(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setitem(sys.modules, "triton.runtime", None)
    assert choose_accelerator("auto") == "cpu"
    for asking in (lambda: choose_accelerator("gpu"), lambda: check_device("cuda:0")):
        with pytest.raises(InputError, match="need Triton, which is not installed"):
            asking()
    monkeypatch.setattr(config, "cuda_problem", lambda: "")
    assert choose_accelerator("auto") == "cuda"
