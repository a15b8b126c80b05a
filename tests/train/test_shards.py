import os
import time
import tracemalloc
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from imunet.errors import InputError
from imunet.models.files import read_model
from imunet.train.data import DriveData, cache, fingerprints, shards
from imunet.train.data.shards import ANCHOR, Crops, plan_shards, write_shards
from imunet.train.recognizer.task import RecognizerTask


@dataclass(frozen=True)
class Counted:
    """A drive whose rows count up from `first`."""

    first: int
    rows: int = 100
    seconds: float = 7200

    @property
    def key(self):
        return repr(self)

    def load(self):
        return np.arange(self.first, self.first + self.rows)


def prepare(numbers):
    anchors = np.select([numbers == 250, numbers % 10 == 5], [1, 0], -1).astype(np.int16)
    return {"number": numbers, "pair": np.stack([numbers, -numbers], 1).astype(np.float32), ANCHOR: anchors}


def written(folder, drives, recipe=""):
    plan = plan_shards(drives, recipe, folder)
    write_shards(plan, prepare)
    return list(plan)


def test_crops_hold_every_row_and_wrap_within_their_shard(tmp_path):
    crops = Crops(written(tmp_path, [Counted(0), Counted(100), Counted(200, 20)]), 30, 30)
    expected = [np.arange(start, start + 30) % 200 for start in range(0, 200, 30)] + [200 + np.arange(30) % 20]
    assert [crop["number"].tolist() for crop in crops] == [rows.tolist() for rows in expected]
    assert all(crop["pair"][:, 1].equal(-crop["number"].float()) for crop in crops)


def test_a_batch_holds_its_crops_in_the_order_asked_for(tmp_path):
    crops = Crops(written(tmp_path, [Counted(0), Counted(100), Counted(200, 20)]), 30, 30)
    batch = crops.batch([6, 7, 1, 6])
    assert batch["number"][:, [0, -1]].tolist() == [[180, 9], [200, 209], [30, 59], [180, 9]]
    assert batch["pair"].shape == (4, 30, 2) and batch["pair"][..., 1].equal(-batch["number"].float())


def test_only_what_changed_is_prepared_again(tmp_path):
    drives = [Counted(first) for first in (0, 100, 200)]
    before = written(tmp_path, drives)
    write_shards(plan_shards(drives, "", tmp_path), None)
    after = written(tmp_path, [*drives[:2], Counted(201)])
    assert before[0] == after[0]
    assert len({*before, *after, *written(tmp_path, drives, "another recipe")}) == 5


@pytest.mark.parametrize("threads", [1, 2])
def test_bad_input_leaves_no_shard_and_no_traceback(tmp_path, monkeypatch, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(Counted, "load", lambda self: (_ for _ in ()).throw(InputError("row 7")))
    with pytest.raises(InputError, match=r"^row 7$"):
        written(tmp_path, [Counted(first) for first in range(4)])
    assert not list(tmp_path.iterdir())


def test_a_damaged_shard_is_named(tmp_path):
    (path,) = written(tmp_path, [Counted(0)])
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match=f"{path.name} is damaged"):
        Crops([path], 10, 10)


def test_balance_gives_a_rare_class_its_share(tmp_path):
    crops = Crops(written(tmp_path, [Counted(first) for first in range(0, 800, 100)]), 10, 10, balance=0.5)
    assert len(crops) == 160
    rare = [crop["number"] for crop in crops if 250 in crop["number"]]
    assert len(rare) >= 41
    assert len({int(numbers[0]) for numbers in rare}) > 3


def test_little_data_is_cut_closer(tmp_path):
    crops = Crops(written(tmp_path, [Counted(0)]), 40, 10, fewest=30)
    assert len({int(crop["number"][0]) for crop in crops}) == len(crops) >= 30


def test_memory_does_not_grow_with_the_shards(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "MAX_ANCHORS", 100)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)

    def peak(count):
        tracemalloc.start()
        crops = Crops(written(tmp_path, [Counted(first, 20_000) for first in range(count)], str(count)), 500, 125, 0.5)
        for index in range(0, len(crops), 200):
            crops[index]
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(2)  # fills caches
    assert peak(40) < 1.2 * peak(4)


def test_idle_shards_beyond_a_budget_are_deleted_and_nothing_else(tmp_path, monkeypatch):
    oldest, older, old, used, fresh = (written(tmp_path, [Counted(first)])[0] for first in range(5))
    (users := tmp_path / "mine.npy").write_bytes(oldest.read_bytes())
    for days, path in enumerate((old, older, oldest, used, users), 2):
        os.utime(path, (time.time() - days * 86400,) * 2)
    monkeypatch.setattr(cache, "SPARE_BYTES", 1.5 * old.stat().st_size)
    written(tmp_path, [Counted(3)])
    cache.prune_shards(tmp_path)
    assert set(tmp_path.iterdir()) == {old, used, fresh, users}


def test_shards_follow_the_source_and_the_front_end_but_no_other_weight(tmp_path, monkeypatch):
    def key(change=lambda model: None):
        fingerprints._file_digest.cache_clear()  # as in a new process
        task = RecognizerTask()
        task.adopt(DriveData(), read_model())
        task.model.front_end.register_buffer("learnt", torch.ones(3))
        change(task.model)
        return task.shard_key

    source = tmp_path / "nn" / "step.py"
    source.parent.mkdir()
    source.write_text("LIMIT = 1")
    monkeypatch.setattr(fingerprints, "imunet", SimpleNamespace(__path__=[str(tmp_path)]))
    first = key()
    assert key(lambda model: next(model.causal.parameters()).data.add_(1)) == first
    assert key(lambda model: model.front_end.learnt.add_(1e-3)) != first
    source.write_text("LIMIT = 2")
    assert key() != first
