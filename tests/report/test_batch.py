import threading
import time
from concurrent.futures import ThreadPoolExecutor

from imunet.batch import Batch, Settings
from imunet.trip_loop import AHEAD_PER_JOB, Budget


def test_budget_is_never_overspent_and_an_oversized_job_runs_alone():
    budget, running, seen = Budget(10), [], []

    def work(amount):
        with budget.hold(amount):
            running.append(amount)
            time.sleep(0.001)
            seen.append(list(running))
            running.remove(amount)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, [3, 4, 25, 1, 6, 2] * 10))
    assert all(sum(amounts) <= 10 or amounts == [25] for amounts in seen)


def test_jobs_within_the_budget_run_together():
    budget, together = Budget(10), threading.Barrier(2, timeout=30)

    def work(amount):
        with budget.hold(amount):
            return together.wait()

    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(work, [5, 5])) == [0, 1]


def test_work_is_taken_only_a_little_ahead_and_comes_back_in_order(quick):
    logs, taken = [quick.log(f"{number}.csv", number) for number in range(12)], []
    batch = Batch(quick.out, Settings(jobs=2), lambda log: taken.append(log) or ("auto", None))
    outcomes = batch.run(logs, lambda: (quick.model, ""))
    assert (next(outcomes).title, len(taken)) == (str(logs[0]), 2 * AHEAD_PER_JOB)
    assert [outcome.stored.folder.name for outcome in outcomes] == [log.stem for log in logs[1:]]
