"""One process of `test_ddp.py`. It runs commands, and saves what this rank saw. Alone, it is the reference."""

import json
import os
import sys
import time
from datetime import timedelta

import torch
from torch.distributed.distributed_c10d import _set_pg_timeout

from imunet.cli.main import main
from imunet.train import predicting
from imunet.train.recognizer.task import RecognizerTask

TIMEOUT_SECONDS = 4


def watch(set_attribute):
    """Records the weights, buffers, labels and gradients of the first step, and the logs that are recognised."""
    seen, recognize = {"logs": [], "codes": []}, predicting.Prediction._run

    def before_batch(task, batch, index):
        named = (*task.named_parameters(), *task.named_buffers())
        seen.setdefault("start", {name: value.detach().clone() for name, value in named})
        seen.setdefault("labelled", int((batch["classes"] >= 0).sum()))

    def after_backward(task):
        named = task.named_parameters()
        seen.setdefault("gradients", {name: value.grad.clone() for name, value in named if value.requires_grad})

    def recording(prediction, log, *args, **kwargs):
        seen["logs"].append(log.name)
        return recognize(prediction, log, *args, **kwargs)

    set_attribute(RecognizerTask, "on_train_batch_start", before_batch)
    set_attribute(RecognizerTask, "on_after_backward", after_backward)
    set_attribute(predicting.Prediction, "_run", recording)
    return seen


def outlast_the_timeout():
    """Rank 0's classic fit takes longer than collectives may, until the model is set up."""
    initialize, prepare_data = RecognizerTask.initialize, RecognizerTask.prepare_data

    def slowly(task, crops):
        time.sleep(TIMEOUT_SECONDS + 0.5)
        initialize(task, crops)

    def impatiently(task):
        _set_pg_timeout(timedelta(seconds=TIMEOUT_SECONDS))
        prepare_data(task)

    RecognizerTask.initialize, RecognizerTask.prepare_data = slowly, impatiently
    RecognizerTask.configure_model = lambda task: _set_pg_timeout(timedelta(minutes=5))


if __name__ == "__main__":
    rank = int(os.environ["LOCAL_RANK"])
    torch.distributed.init_process_group("gloo", store=torch.distributed.FileStore("store", 2), rank=rank, world_size=2)
    seen = watch(setattr)
    outlast_the_timeout()
    for arguments in json.loads(sys.argv[1]):
        try:
            seen["codes"].append(main(arguments))
        except SystemExit as stop:
            seen["codes"].append(stop.code)
    torch.save(seen, f"rank{rank}.pt")
