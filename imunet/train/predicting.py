"""`imunet predict`: each rank recognises its share of the logs, and rank 0 writes the fleet table."""

import sys
from pathlib import Path

from lightning.pytorch.utilities import rank_zero_info

from imunet.errors import InputError
from imunet.io.results.folders import claim_folder
from imunet.io.results.result import write_result
from imunet.models.base import Model
from imunet.recognition import recognize
from imunet.report.fleet import write_fleet
from imunet.report.wording import counted
from imunet.train.data.module import DriveData
from imunet.train.ranks import gathered


class Prediction:
    """One rank's pass over `data.predict`. The task calls `check` first, `step` for each batch, and `finish` last."""

    def __init__(self, results: str) -> None:
        self.results = Path(results)
        self.failures: dict[Path, str] = {}  # the logs that could not be recognised, and why

    def check(self, data: DriveData) -> None:
        """Fail before the work, not after it."""
        corrected = data.finder.corrected
        if corrected and corrected.resolve() == self.results.resolve():
            raise InputError(f"new results would replace your corrections in {corrected}; choose another model.results")

    def step(self, logs: list[str], model: Model, data: DriveData) -> None:
        for log in map(Path, filter(None, logs)):
            mount, options = data.reading(log)
            try:
                result = recognize(log, model, mount, options=options)
                write_result(result, claim_folder(self.results, log))
            except Exception as error:  # whatever is wrong with one log, the others go on
                expected = isinstance(error, InputError | OSError)
                self.failures[log] = str(error).removeprefix(f"{log}: ") if expected else f"unexpected {error!r}"
                print(f"{log}: {self.failures[log]}", file=sys.stderr, flush=True)

    def finish(self, data: DriveData, is_rank_zero: bool) -> None:
        """Every rank must call this. Afterwards, each knows all the failures."""
        self.failures = dict(sorted(failure for part in gathered(self.failures) for failure in part.items()))
        if is_rank_zero:
            total, fleet = len(data.to_predict), write_fleet(self.results, self.failures)
            rank_zero_info(f"Recognised {total - len(self.failures):,} of {counted(total, 'log')}.")
            rank_zero_info(f"Fleet table: {', '.join(map(str, fleet))}")
