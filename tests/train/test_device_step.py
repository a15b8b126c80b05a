"""A training step never waits for its device, and has no Python loop over time."""

import traceback
from pathlib import Path

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from imunet.models.files import read_model
from imunet.nn.memory import Memory
from imunet.train.data.module import DriveData
from imunet.train.data.simulated import SimulatedDrive
from imunet.train.optimizer import Soap
from imunet.train.recognizer.task import RecognizerTask

# These run on the meta device, but on CUDA read a status or a size back.
WAITING = ("linalg_eig", "linalg_svd", "linalg_check_errors", "nonzero", "masked_select", "unique", "bincount")
MOST_KERNELS = 1700


@pytest.fixture(scope="module")
def rows():
    task = RecognizerTask()
    task.adopt(DriveData(), read_model())
    return {name: torch.tensor(column) for name, column in task.prepare(SimulatedDrive((0,), 200).load()).items()}


def stepper(rows, device, steps):
    """The task, and a function that takes one step, with new bases for the optimiser in each."""
    task = RecognizerTask()
    task.adopt(DriveData(), read_model().train())
    optimizer = Soap(task.to(device).trainable(), 1e-4, refresh=1)
    batch = {name: torch.stack([column[:steps], column[-steps:]]).to(device) for name, column in rows.items()}

    def step():
        optimizer.zero_grad()
        task.loss(batch, "train").backward()
        torch.nn.utils.clip_grad_norm_(task.parameters(), 1.0)
        optimizer.step()

    return task, step


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names, self.from_host, self.kernels = [], [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(str(func))
        self.kernels += not (func.is_view or "_unsafe_view" in str(func))
        tensors = [value for value in torch.utils._pytree.tree_leaves(args) if isinstance(value, torch.Tensor)]
        if any(tensor.is_cpu and tensor.ndim for tensor in tensors):
            self.from_host.append(str(func))
        return func(*args, **(kwargs or {}))


class Uploads(TorchFunctionMode):
    """The functions that make a tensor of Python values, which on CUDA is a copy that waits."""

    def __init__(self):
        super().__init__()
        self.callers = set()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in (torch.tensor, torch.Tensor.new_tensor):
            caller = traceback.extract_stack(limit=2)[0]
            self.callers.add(f"{Path(caller.filename).name}:{caller.name}")
        return func(*args, **(kwargs or {}))


def test_a_step_reads_nothing_back_and_its_operators_do_not_depend_on_the_length(rows):
    """Meta tensors have no values, so any read raises."""
    seen = []
    for steps in (100, 900):
        _, step = stepper(rows, "meta", steps)
        with Operators() as operators, Uploads() as uploads:
            step()
        assert not [name for name in operators.names if any(word in name for word in WAITING)]
        assert not operators.from_host
        assert not uploads.callers
        seen.append([name for name in operators.names if "slice" not in name and "alias" not in name])
    assert seen[0] == seen[1]
    assert "imunet.kalman_backward.default" in seen[0]


def test_a_step_launches_few_kernels(rows):
    """On a GPU each costs microseconds whatever its size. New bases for the optimiser are rare, and left out."""
    task, _ = stepper(rows, "meta", 100)
    optimizer, batch = Soap(task.trainable()), {name: column[None, :100].to("meta") for name, column in rows.items()}
    for _ in range(2):
        optimizer.zero_grad()
        with Operators() as operators:
            task.loss(batch, "train").backward()
            optimizer.step()
    assert operators.kernels < MOST_KERNELS


def test_no_convolution_is_left_for_cudnn_to_round_to_tf32(rows):
    chain = read_model().causal.to("meta")
    with Operators() as operators:
        _, signals = chain(rows["causal"][None, :100].to("meta"), Memory())
        chain.measures(signals, Memory())
    assert not [name for name in operators.names if "convolution" in name]


def test_every_parameter_gets_a_gradient_even_from_a_batch_without_labels(rows):
    blank = rows | {"classes": torch.full_like(rows["classes"], -1), "speed": rows["speed"] * torch.nan}
    task, step = stepper(blank, "cpu", 100)
    step()
    assert all(
        weight.grad is not None and not weight.grad.any() for weight in task.parameters() if weight.requires_grad
    )


@pytest.mark.cuda
def test_a_step_on_cuda_does_not_synchronise(rows):
    _, step = stepper(rows, "cuda", 500)
    step()  # compiles the kernels
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.cuda
def test_cuda_gives_the_gradients_of_the_cpu(rows):
    gradients = []
    for device in ("cpu", "cuda"):
        task, step = stepper(rows, device, 500)
        step()
        gradients.append(
            torch.cat([weight.grad.cpu().flatten() for weight in task.parameters() if weight.requires_grad])
        )
    assert (gradients[0] - gradients[1]).norm() < 0.01 * gradients[0].norm()


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_the_commands_run_on_cuda(project, precision):
    options = ["--trainer.accelerator=gpu", f"--trainer.precision={precision}"]
    project.add(range(3))
    assert [project.run(command, *options) for command in ("fit", "validate")] == [0, 0]
    assert project.run("predict", "--trainer.accelerator=gpu") == 0
