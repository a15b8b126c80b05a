import threading
import time
from concurrent.futures import ThreadPoolExecutor

from imunet.cli.batch import Budget, submit_ahead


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


def test_work_is_submitted_only_a_little_ahead_and_comes_back_in_order():
    taken = []
    items = (taken.append(item) or item for item in range(20))
    with ThreadPoolExecutor(2) as pool:
        futures = submit_ahead(pool, lambda item: -item, items, ahead=3)
        assert taken == [0, 1, 2]
        assert (next(futures).result(), len(taken)) == (0, 4)
        assert [future.result() for future in futures] == [-item for item in range(1, 20)]
