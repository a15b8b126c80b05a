"""Which checkpoint a command starts from: the one that it names, or that of the same run, interrupted."""

import json
from hashlib import sha256
from pathlib import Path

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.utilities import rank_zero_info

from imunet.errors import InputError
from imunet.models.checkpoints import OURS
from imunet.train import checkpoints
from imunet.train.callbacks import Shelver
from imunet.train.config import Run

# The trainer's settings that change what is learnt.
LEARNING = (
    *("max_epochs", "max_steps", "limit_train_batches", "overfit_batches", "accumulate_grad_batches"),
    *("gradient_clip_val", "gradient_clip_algorithm", "precision", "devices", "num_nodes"),
)


def prepare_run(run: Run, command: str) -> str | None:
    """Assemble the run's model, and give the `ckpt_path` for its trainer."""
    task, folder, checkpoint = run.model, _checkpoint_folder(run.trainer), run.config.ckpt_path
    if checkpoint == "last":
        checkpoint = folder and checkpoints.newest_checkpoint(folder)
        if not checkpoint and command != "fit":
            raise InputError("there is no last checkpoint; leave --ckpt_path out to use the model file")
    stored = checkpoints.read_checkpoint(checkpoint) if checkpoint else None
    task.resuming = bool(checkpoint)
    task.resumed_config = json.loads(stored[OURS]["model"])["config"] if stored else None
    task.assemble(run.datamodule, command)
    if stored:  # Lightning loads it only after the shards are made, and they need its front end
        task.check_checkpoint(stored, checkpoint)
        task.load_state_dict(stored["state_dict"])
    if command == "fit":
        task.fingerprint = _fingerprint(run)
        if folder and not checkpoint:
            checkpoint = checkpoints.unfinished_checkpoint(folder, Path(task.output), task.fingerprint)
        if folder and not (checkpoint and Path(checkpoint).resolve().parent == folder.resolve()):
            run.trainer.callbacks.append(Shelver(folder))  # type: ignore[attr-defined]
        if checkpoint:
            task.resuming = True
            rank_zero_info(f"Going on from {checkpoint}")
    return str(checkpoint) if checkpoint else None


def _checkpoint_folder(trainer: Trainer) -> Path | None:
    """Lightning's default is a new folder for each run, where the next would not find it."""
    saver = trainer.checkpoint_callback
    if not isinstance(saver, ModelCheckpoint):
        return None
    if saver.dirpath is None:
        saver.dirpath = str(Path(trainer.default_root_dir, "checkpoints").resolve())
    return Path(saver.dirpath)


def _fingerprint(run: Run) -> str:
    """Equal for two runs that would train the same model."""
    task, data = run.model, run.datamodule
    shards = [path.name for split in ("train", "val") for path in data.plan(task, split)]
    batches = data.seed, data.batch_size, data.balance, data.min_batches
    trainer = [run.config.trainer[name] for name in LEARNING]
    settings = [sorted(run.config.model.items()), task.seed, task.optimization, shards, batches, trainer]
    return sha256(repr(settings).encode()).hexdigest()
