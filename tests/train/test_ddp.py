"""Two processes on the CPU against one."""

import csv
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from imunet.io import Label, read_labels, write_labels

RANK = Path(__file__).with_name("ddp_rank.py")
TWO = ["--trainer.devices=2", "--trainer.strategy=ddp"]


@pytest.fixture(scope="module")
def runs(new_project):
    """The project, what one process saw, what each of two saw, and what they printed as errors."""
    project = new_project().add(range(3), {"brake": "brake", "accelerate": "accelerate", "none": "none"}, tracks=True)
    for file in project.folder.glob("drives/*.labels.csv"):  # sparse, so that the ranks' counts differ
        write_labels(file, [label for label in read_labels(file) if label.track == "longitudinal"][::3])
    shutil.copytree(project.folder / "drives", project.folder / "bad")
    write_labels(project.folder / "bad" / "d1.labels.csv", [Label(900, 905, "brake")])
    shutil.copytree(project.folder / "drives", project.folder / "fleet")
    for name in ("d0b.csv", "z.csv"):  # second and fifth, so one for each rank
        (project.folder / "fleet" / name).write_text("time,ax\n0,1\n")

    fit = ["fit", *project.tiny, "--model.crop_seconds=60"]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as in the ranks: the order of sums changes the classic fit
    with pytest.MonkeyPatch.context() as patch:
        alone = runpy.run_path(str(RANK))["watch"](patch.setattr)
        assert project.run(*fit, "--data.batch_size=6", "--model.output=one/model.safetensors") == 0
    torch.set_num_threads(threads)
    commands = [
        project.arguments(*fit, *TWO, "--data.cache=fresh"),
        project.arguments("predict", *TWO, "--data.predict_logs=fleet"),
        project.arguments("predict", *TWO, "--data.predict_logs=[fleet/d0.parquet,fleet/d0b.csv]", "--model.results=b"),
        project.arguments(*fit, *TWO, "--data.logs=bad"),
    ]
    local = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}
    local |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    processes = [
        subprocess.Popen(
            [sys.executable, RANK, json.dumps(commands)],
            cwd=project.folder,
            env=os.environ | local | {"LOCAL_RANK": str(rank)},
            stderr=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        errors = "".join(process.communicate(timeout=600)[1] for process in processes)
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0], errors
    return project, alone, [torch.load(project.folder / f"rank{rank}.pt") for rank in range(2)], errors


def flat(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors.values()])


def test_two_processes_start_where_one_does(runs):
    _, alone, ranks, _ = runs
    torch.testing.assert_close(ranks[0]["start"], ranks[1]["start"], rtol=0, atol=0)
    torch.testing.assert_close(ranks[0]["start"], alone["start"], rtol=0, atol=0)


def test_two_processes_get_the_gradients_of_one(runs):
    _, alone, ranks, _ = runs
    assert ranks[0]["labelled"] != ranks[1]["labelled"]
    assert ranks[0]["labelled"] + ranks[1]["labelled"] == alone["labelled"]
    for rank in ranks:
        error = (flat(rank["gradients"]) - flat(alone["gradients"])).norm() / flat(alone["gradients"]).norm()
        print(f"relative error {error:.1e}")
        assert error < 1e-4


def test_each_log_is_recognised_once_and_any_failure_fails_the_run(runs):
    project, _, ranks, _ = runs
    assert ranks[0]["logs"] == ["d0.parquet", "d1.parquet", "z.csv", "d0.parquet"]
    assert ranks[1]["logs"] == ["d0b.csv", "d2.parquet", "d0b.csv"]
    assert ranks[0]["codes"][:3] == [0, 1, 1]
    with (project.runs / "results" / "fleet.csv").open(encoding="utf-8-sig") as file:
        assert [row["status"] for row in csv.DictReader(file)] == ["failed"] * 2 + ["ok"] * 3


def test_a_bad_label_stops_every_rank_with_one_line(runs):
    _, _, ranks, errors = runs
    assert ranks[0]["codes"][3] == 1
    assert errors.count("d1.labels.csv, row 2") == 1
    assert "Traceback" not in errors
