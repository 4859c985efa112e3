"""The one training loop."""

import copy
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tumorscope.models.encoders import set_training_mode
from tumorscope.runs.errors import DivergenceError
from tumorscope.training.accelerator import Accelerator
from tumorscope.training.batch_loader import BatchLoader
from tumorscope.training.checkpoints import (
    Checkpoint,
    History,
    TrainingState,
    load_checkpoint,
    save_checkpoint,
)
from tumorscope.training.cpu_tuning import fuse_frozen_layers, run_strided_depthwise_in_float32
from tumorscope.training.distillation import Distiller
from tumorscope.training.optimizers import compute_learning_rate, create_optimizer, should_stop
from tumorscope.training.step import TrainingObjective, create_gradient_step, sum_outcomes
from tumorscope.utils.progress import log, track_progress

EpochCallback = Callable[[History], None]

_SECONDS_BETWEEN_CHECKPOINTS = 10
# A large network trains this many times as long as it takes to save.
_TRAINING_TIME_PER_SAVE = 20
_STEPS_BETWEEN_CHECKS = 20
_VALIDATION_BATCH_SIZES = {"cpu": 16, "cuda": 128, "mps": 16}


def fit_network(
    network: nn.Module,
    loader: BatchLoader,
    accelerator: Accelerator,
    *,
    checkpoint_path: Path | None = None,
    create_distiller: Callable[[], Distiller | None] = lambda: None,
    on_epoch: EpochCallback = lambda history: None,
    title: str = "Training",
) -> History:
    """Train `network` in place, and return a row per epoch.

    Args:
        network: Takes the inputs of the loader's batches.
        loader: The batches, and through its recipe the optimizer and the schedule.
        accelerator: The device and the processes.
        checkpoint_path: Where the state is saved, and restored from if it exists.
        create_distiller: Gives the teacher. It is called only if steps remain.
        on_epoch: Called with the history after every epoch.
        title: The label of the progress bar.
    """
    with _prepare_for_device(network, accelerator):
        checkpoint = load_checkpoint(checkpoint_path, network)
        state = checkpoint.state if checkpoint else TrainingState()
        if checkpoint:
            network.load_state_dict(checkpoint.network)
        if not _is_finished(state, loader):
            objective = _create_objective(network, loader, accelerator, create_distiller())
            optimizer = create_optimizer(objective, loader.recipe.training)
            distiller = objective.distiller or nn.Identity()
            if checkpoint:
                optimizer.load_state_dict(checkpoint.optimizer)
                distiller.load_state_dict(checkpoint.distiller)
            next_save = time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS
            for _ in _run_steps(objective, optimizer, loader, state, on_epoch, title):
                now = time.monotonic()
                is_due = now > next_save or _is_finished(state, loader)
                if checkpoint_path and is_due and accelerator.is_main_process:
                    parts = network.state_dict(), optimizer.state_dict(), distiller.state_dict()
                    save_checkpoint(checkpoint_path, Checkpoint(state, *parts))
                    delay = _TRAINING_TIME_PER_SAVE * (time.monotonic() - now)
                    next_save = now + max(_SECONDS_BETWEEN_CHECKPOINTS, delay)
        if state.best is not None:
            network.load_state_dict(state.best)
    network.zero_grad()
    network.eval()
    return state.history


def measure_seconds_per_step(
    network: nn.Module, loader: BatchLoader, accelerator: Accelerator, distiller: Distiller | None
) -> float:
    """Time a few steps on a copy of `network`, allowing for the cheaper steps at smaller sizes."""
    network = copy.deepcopy(network)
    settings = loader.recipe.training
    last_step = loader.steps - 1
    timings = []
    with _prepare_for_device(network, accelerator):
        objective = _create_objective(network, loader, accelerator, distiller)
        optimizer = create_optimizer(objective, settings)
        compute_gradients = create_gradient_step(objective, use_cuda_graph=settings.cuda_graph)
        started = time.monotonic()
        for batch in loader.iterate_batches([last_step] * 6, accelerator):
            sums = compute_gradients(batch)
            optimizer.step()
            sums.cpu()  # Waits for the device.
            timings.append(time.monotonic() - started)
            started = time.monotonic()
    costs = [loader.compute_relative_cost(step) for step in range(loader.steps)]
    return float(np.median(timings[1:]) * np.mean(costs) / costs[-1])


def _is_finished(state: TrainingState, loader: BatchLoader) -> bool:
    return state.step >= loader.steps or should_stop(loader.recipe.training, state.history)


@contextmanager
def _prepare_for_device(network: nn.Module, accelerator: Accelerator) -> Iterator[None]:
    is_bf16_on_cpu = accelerator.device.type == "cpu" and accelerator.uses_bf16
    with (
        fuse_frozen_layers(network),
        run_strided_depthwise_in_float32(network) if is_bf16_on_cpu else nullcontext(),
    ):
        _move_to_device(network, accelerator)
        yield


def _move_to_device(module: nn.Module, accelerator: Accelerator) -> None:
    module.to(accelerator.device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def _create_objective(
    network: nn.Module, loader: BatchLoader, accelerator: Accelerator, distiller: Distiller | None
) -> TrainingObjective:
    if distiller:
        _move_to_device(distiller, accelerator)
        _move_to_device(distiller.teacher, accelerator)
    set_training_mode(network)
    negative_class_index = loader.training_data.negative_class_index
    return TrainingObjective(network, negative_class_index, accelerator, distiller)


def _run_steps(
    objective: TrainingObjective,
    optimizer: torch.optim.Optimizer,
    loader: BatchLoader,
    state: TrainingState,
    on_epoch: EpochCallback,
    title: str,
) -> Iterator[None]:
    """Advance `state` to the end of training, and yield after every step."""
    settings = loader.recipe.training
    accelerator = objective.accelerator
    compute_gradients = create_gradient_step(objective, use_cuda_graph=settings.cuda_graph)
    state.totals = state.totals.to(accelerator.device)
    started = time.monotonic() - state.seconds
    with (
        closing(loader.iterate_batches(range(state.step, loader.steps), accelerator)) as batches,
        track_progress(title, loader.steps, state.step, loader.compute_relative_cost) as advance,
    ):
        for batch in batches:
            rate = compute_learning_rate(settings, state.step / loader.steps, state.history)
            for group in optimizer.param_groups:
                group["lr"] = rate * group["factor"]
            _seed_device(accelerator.device, (settings.seed << 24) + state.step)
            state.totals += compute_gradients(batch)
            optimizer.step()
            state.step += 1
            state.seconds = time.monotonic() - started
            advance()
            is_epoch_end = state.step % loader.epoch_steps == 0 or state.step == loader.steps
            # Reading the loss makes a GPU wait, so it is not done at every step.
            if is_epoch_end or state.step % _STEPS_BETWEEN_CHECKS == 0:
                _require_finite(accelerator.sum_over_processes(state.totals[0]))
            if is_epoch_end:
                _finish_epoch(objective, loader, state, rate)
                on_epoch(state.history)
            yield
            if _is_finished(state, loader):
                return


def _seed_device(device: torch.device, seed: int) -> None:
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)  # Seeding every backend takes as long as a small step.
    else:
        torch.manual_seed(seed)


def _require_finite(loss: Tensor) -> None:
    if not loss.isfinite():
        raise DivergenceError("Training diverged: the loss is not finite. Lower training.rate.")


@torch.no_grad()
def _finish_epoch(
    objective: TrainingObjective, loader: BatchLoader, state: TrainingState, rate: float
) -> None:
    network = objective.network.eval()
    accelerator = objective.accelerator
    indices = loader.training_data.validation_samples[accelerator.rank :: accelerator.process_count]
    batch_size = _VALIDATION_BATCH_SIZES[accelerator.device.type]
    sums = torch.zeros(3, device=accelerator.device)
    for start in range(0, len(indices), batch_size):
        batch = loader.load_unaugmented(indices[start : start + batch_size], accelerator.device)
        with accelerator.autocast():
            scores = network(batch.inputs).log_probabilities
        sums += sum_outcomes(scores, batch.labels, objective.negative_class_index)
    set_training_mode(network)
    train_loss, train_correct, train_count = accelerator.sum_over_processes(state.totals).tolist()
    loss, correct, count = accelerator.sum_over_processes(sums).tolist()
    row = {
        "epoch": len(state.history) + 1,
        "step": state.step,
        "samples": int(train_count),
        "rate": rate,
        "train_loss": train_loss / train_count,
        "train_accuracy": train_correct / train_count,
        "validation_loss": loss / count,
        "validation_accuracy": correct / count,
        "seconds": round(state.seconds, 1),
    }
    best_accuracy = max((epoch["validation_accuracy"] for epoch in state.history), default=-1)
    if loader.recipe.training.keep == "best" and row["validation_accuracy"] > best_accuracy:
        state.best = copy.deepcopy(network.state_dict())
    state.history.append(row)
    state.totals = torch.zeros_like(state.totals)
    log.info(f"Epoch {row['epoch']}: validation accuracy {row['validation_accuracy']:.1%}")
