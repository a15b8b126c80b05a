"""`imunet predict`: each rank recognises its share of the logs, and rank 0 writes the fleet table."""

import sys
from pathlib import Path

from lightning.pytorch.utilities import rank_zero_info
from torch import distributed

from imunet.batch import Batch, Settings, model_id, tally
from imunet.io.trips import has_keys, join_partitions
from imunet.models.base import Model
from imunet.report.wording import kept_in_words
from imunet.train.data.module import DriveData
from imunet.train.ranks import gathered


class Prediction:
    """One rank's pass over `data.predict`. The task calls `check` first, `step` for each batch, and `finish` last.

    A table of many trips waits for `finish`, where every rank takes a share of its trips.
    """

    def __init__(self, results: str) -> None:
        self.results = Path(results)
        self.failures: list[str] = []  # the logs that could not be recognised

    def check(self, data: DriveData) -> None:
        """Fail before the work, not after it."""
        self._batch = Batch(self.results, Settings(data.by), data.reading)
        self._batch.is_fleet = True
        self._whole = set(logs := join_partitions(data.to_predict, data.by))
        self._tables = set(logs) - set(data.to_predict)
        self._model: tuple[Model, str] | None = None

    def step(self, logs: list[str], model: Model, data: DriveData) -> None:
        self._model = self._model or (model, model_id(model))
        for log in (log for log in map(Path, filter(None, logs)) if log in self._whole):
            if data.by or has_keys(log, data.reading(log)[1]):
                self._tables.add(log)
            else:
                self._run(log)

    def finish(self, data: DriveData, is_rank_zero: bool) -> None:
        """Every rank must call this. Afterwards, each knows all the failures."""
        tables = gathered(self._tables)
        rank, ranks = distributed.get_rank() if len(tables) > 1 else 0, len(tables)
        for number, table in enumerate(sorted(set().union(*tables))):
            self._run(table, slice((rank - number) % ranks, None, ranks))
        parts = gathered((self._batch.total, self._batch.failed))
        self.failures = sorted(log for _, failed in parts for log in failed)
        if is_rank_zero:
            for line in (tally(sum(total for total, _ in parts), self.failures), *self._batch.write_fleet()):
                rank_zero_info(line)

    def _run(self, log: Path, share: slice = slice(None)) -> None:
        model = self._model
        assert model is not None, "every rank has a step, if only of blanks"
        for title, _, stored, error in self._batch.run([log], lambda: model, share):
            if stored is None:
                print(f"{title}: {error}", file=sys.stderr, flush=True)
            elif stored.kept:
                print(f"{title} -> {stored.folder}; {kept_in_words(stored.kept)}", flush=True)
