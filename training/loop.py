"""The training loop: batches, logging, validation and checkpoints, on one process or several."""

from __future__ import annotations

import os
from pathlib import Path

import cv2
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader
from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from training import checkpoint
from training.data.sample_factory import Sample
from training.data.samples import Samples
from training.lineage import Lineage, create_lineage
from training.recipe import Recipe
from training.trainer import Trainer
from training.validation import validate_network

_LOG_INTERVAL_STEPS = 20
_CHANGEABLE_SETTINGS = ("steps", "save_every", "validate_every", "compiled", "card")


def train_model(
    recipe: Recipe,
    data_root: Path,
    run_directory: Path,
    start_path: Path | None = None,
    worker_count: int = 0,
    stop_step: int | None = None,
) -> None:
    """Train into `run_directory`, resuming from its checkpoint if it has one.

    Args:
        recipe: The settings.
        data_root: The directory that the recipe's sources are relative to.
        run_directory: Receives the checkpoint and the TensorBoard logs.
        start_path: The run or model that a new run starts from.
        worker_count: The number of processes that create batches. 0 uses this process.
        stop_step: Stop at this step, without changing the learning-rate schedule.

    Raises:
        ValueError: The checkpoint has different settings, or the data or a model is unusable.
    """
    device = _initialize_process()
    rank, process_count = 0, 1
    if dist.is_initialized():
        rank, process_count = dist.get_rank(), dist.get_world_size()
    cv2.setNumThreads(1)
    trainer = Trainer(recipe, device)
    if (run_directory / checkpoint.FILE_NAME).exists():
        stored_recipe, state = checkpoint.load_checkpoint(run_directory)
        _check_settings_unchanged(stored_recipe, recipe, run_directory)
        trainer.load_state_dict(state)
        lineage = Lineage.model_validate(state["lineage"])
    else:
        trainer.start_from(start_path)
        lineage = create_lineage(recipe, start_path)
    samples = Samples(recipe, data_root)

    last_step = stop_step or recipe.steps
    indices = range(trainer.step * process_count + rank, last_step * process_count, process_count)
    loader: DataLoader = DataLoader(
        indices,  # type: ignore[arg-type]
        batch_size=None,
        collate_fn=samples.create_batch,  # type: ignore[arg-type]
        num_workers=worker_count,
        pin_memory=device.type == "cuda",
    )
    if rank:
        for batch in loader:
            trainer.train_on(batch)
    else:
        validation_samples = samples.create_validation_samples()
        _run_primary_process(trainer, loader, validation_samples, run_directory, lineage, last_step)
    if dist.is_initialized():
        dist.destroy_process_group()


def _run_primary_process(
    trainer: Trainer,
    loader: DataLoader,
    validation_samples: dict[str, list[Sample]],
    run_directory: Path,
    lineage: Lineage,
    last_step: int,
) -> None:
    recipe = trainer.recipe
    progress = tqdm(loader, initial=trainer.step, total=recipe.steps, unit="step", mininterval=1)
    with SummaryWriter(str(run_directory), purge_step=trainer.step + 1) as writer:
        for batch in progress:
            losses = trainer.train_on(batch)
            step, is_last = trainer.step, trainer.step == last_step
            if is_last or step % _LOG_INTERVAL_STEPS == 0:
                progress.set_postfix(loss=f"{losses['total']:.4f}", refresh=False)
                for name, value in losses.items():
                    writer.add_scalar(f"loss/{name}", value, step)
            if is_last or step % recipe.save_every == 0:
                state = trainer.state_dict() | {"lineage": lineage.model_dump(mode="json")}
                checkpoint.save_checkpoint(run_directory, recipe, state)
            if validation_samples and (is_last or step % recipe.validate_every == 0):
                progress.write(_log_validation(trainer, validation_samples, writer))


def _log_validation(
    trainer: Trainer, samples_by_source: dict[str, list[Sample]], writer: SummaryWriter
) -> str:
    """Write each source's scores and preview to `writer`, and return the scores as text."""
    lines = [f"step {trainer.step}, validation PSNR:"]
    for name, samples in samples_by_source.items():
        scores, preview = validate_network(trainer.network, trainer.recipe.network, samples)
        for preset, psnr in scores.items():
            writer.add_scalar(f"psnr/{preset}/{name}", psnr, trainer.step)
        writer.add_image(name, preview, trainer.step, dataformats="HWC")
        summary = ", ".join(f"{preset} {psnr:.2f}" for preset, psnr in scores.items())
        lines.append(f"  {name}: {summary}")
    return "\n".join(lines)


def _initialize_process() -> torch.device:
    """Return this process's device. Under torchrun, also join the process group."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    if dist.is_torchelastic_launched():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return device


def _check_settings_unchanged(stored: Recipe, requested: Recipe, run_directory: Path) -> None:
    changed_names = [
        name
        for name, value in requested
        if name not in _CHANGEABLE_SETTINGS and value != getattr(stored, name)
    ]
    if changed_names:
        raise ValueError(
            f"{run_directory} was started with different settings ({', '.join(changed_names)}): "
            f"pass --resume to keep those, or start a new run with --start-from {run_directory}"
        )
