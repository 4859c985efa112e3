"""One forward and backward pass, run eagerly or replayed as a CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tumorscope.models.base import Batch, NetworkBody, compute_label_loss, match_labels
from tumorscope.training.accelerator import Accelerator
from tumorscope.training.distillation import Distiller
from tumorscope.utils.errors import TumorscopeError

_WARM_UP_PASSES = 2

GradientStep = Callable[[Batch], Tensor]
"""Leaves gradients in the parameters, and returns the sums that `sum_outcomes` gives."""


class TrainingObjective(nn.Module):
    """A network with its loss, and with a `distiller` if it has a teacher."""

    def __init__(
        self,
        network: nn.Module,
        negative_class_index: int | None,
        accelerator: Accelerator,
        distiller: Distiller | None = None,
    ) -> None:
        super().__init__()
        self.network = network
        self.distiller = distiller
        self.negative_class_index = negative_class_index
        self.accelerator = accelerator

    @property
    def body(self) -> NetworkBody:
        return next(module for module in self.network.modules() if isinstance(module, NetworkBody))

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        masks = [] if batch.lesions is None else [batch.lesions.masks]
        with self.accelerator.autocast():
            output = self.network(batch.inputs, *masks)
            distillation_loss = self.distiller(output, batch) if self.distiller else 0
        loss = self.body.compute_loss(output, batch, self.negative_class_index)
        scores = output.log_probabilities.detach()
        return loss + distillation_loss, sum_outcomes(
            scores, batch.labels, self.negative_class_index
        )


def sum_outcomes(scores: Tensor, labels: Tensor, negative_class_index: int | None) -> Tensor:
    """Return the summed label loss, the number of right answers and the number of samples."""
    matches = match_labels(scores.shape[1], labels, negative_class_index)
    accuracy = matches.gather(1, scores.argmax(1, keepdim=True)).float().mean()
    loss = compute_label_loss(scores, labels, negative_class_index)
    return torch.stack([loss, accuracy, torch.ones_like(loss)]) * len(labels)


def create_gradient_step(objective: TrainingObjective, *, use_cuda_graph: bool) -> GradientStep:
    """Return the function that computes the gradients of `objective` for a batch.

    Args:
        objective: The network and its loss, on their device.
        use_cuda_graph: Replay the step as a CUDA graph where one process trains on CUDA.
    """
    accelerator = objective.accelerator
    max_norm = objective.body.max_gradient_norm
    parameters = [parameter for parameter in objective.parameters() if parameter.requires_grad]
    module: nn.Module = objective
    if accelerator.process_count > 1:
        module = nn.parallel.DistributedDataParallel(objective, find_unused_parameters=True)

    def compute_gradients(batch: Batch) -> Tensor:
        for parameter in parameters:
            parameter.grad = None
        loss, sums = module(batch)
        loss.backward()
        if max_norm is not None:
            nn.utils.clip_grad_norm_(parameters, max_norm)
        return sums

    can_capture = accelerator.device.type == "cuda" and accelerator.process_count == 1
    if use_cuda_graph and can_capture and objective.body.supports_cuda_graph:
        return _CapturedStep(compute_gradients, objective)
    return compute_gradients


class _CapturedStep:
    """Replays `step` with one kernel launch. It is captured again when the input size changes."""

    def __init__(self, step: GradientStep, module: nn.Module) -> None:
        self._step = step
        self._module = module
        self._captured: tuple[torch.cuda.CUDAGraph, Batch, Tensor] | None = None

    def __call__(self, batch: Batch) -> Tensor:
        if self._captured is None or self._captured[1].inputs.shape != batch.inputs.shape:
            self._captured = None
            try:
                self._captured = self._capture_graph(batch)
            except RuntimeError as error:
                raise TumorscopeError(
                    f"The training step could not be captured as a CUDA graph ({error}). "
                    "Run again with --set training.cuda_graph=false."
                ) from error
        graph, static_batch, sums = self._captured
        for target, source in zip(_list_tensors(static_batch), _list_tensors(batch), strict=True):
            target.copy_(source)
        graph.replay()
        return sums

    def _capture_graph(self, batch: Batch) -> tuple[torch.cuda.CUDAGraph, Batch, Tensor]:
        saved_buffers = [(buffer, buffer.clone()) for buffer in self._module.buffers()]
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_WARM_UP_PASSES):
                self._step(batch)
        torch.cuda.current_stream().wait_stream(stream)
        for buffer, saved in saved_buffers:
            buffer.copy_(saved)
        graph = torch.cuda.CUDAGraph()
        # The loader's thread goes on pinning memory during the capture.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            sums = self._step(batch)
        return graph, batch, sums


def _list_tensors(batch: Batch) -> list[Tensor]:
    return [batch.inputs, batch.labels, *(batch.lesions or ())]
