"""Training a lesion network to agree with a teacher."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from tumorscope.models.base import Batch, NetworkOutput
from tumorscope.models.losses import compute_presence_logit, compute_weighted_mean
from tumorscope.models.registry import Network

_TEMPERATURE = 2.0
_PIXEL_WEIGHT = 10.0
_PRESENCE_WEIGHT = 0.8
_TYPE_WEIGHT = 1.0
_FEATURE_WEIGHT = 2.0


class Distiller(nn.Module):
    """The loss between a student's output and a frozen teacher's, on the same augmented images.

    Args:
        teacher: A lesion network with the student's compartments.
        student: The network in training.
        weight: Scales the loss.
        is_anchor: The teacher is the model that is being fine-tuned. It then only keeps the
            student from drifting where the batch's labels say nothing.
        matches_types: Whether the teacher has the student's tumor types.
    """

    def __init__(
        self,
        teacher: Network,
        student: Network,
        weight: float,
        *,
        is_anchor: bool = False,
        matches_types: bool = True,
    ) -> None:
        super().__init__()
        # In a tuple, the teacher stays out of the state dict, the optimizer and `train()`.
        self._teacher = (teacher.requires_grad_(False).eval(),)
        self.weight = weight
        self.is_anchor = is_anchor
        self.matches_types = matches_types
        self.projector: nn.Module = nn.Identity()
        if not is_anchor:
            channels = [int(each.body.feature_channels) for each in (student, teacher)]  # type: ignore[arg-type]
            self.projector = nn.Conv2d(channels[0], channels[1], 1)

    @property
    def teacher(self) -> Network:
        return self._teacher[0]

    def forward(self, output: NetworkOutput, batch: Batch) -> Tensor:
        with torch.no_grad():
            target: NetworkOutput = self.teacher(batch.inputs)
        assert output.feature_map is not None and target.feature_map is not None
        loss = _FEATURE_WEIGHT * self._compare_features(output.feature_map, target.feature_map)
        pixel_losses = _compute_soft_loss(output.map, _resize_map(target.map, output.map))
        type_weights = torch.ones_like(batch.labels, dtype=torch.float32)
        if self.is_anchor and batch.lesions is not None:
            pixel_losses = pixel_losses * ~batch.lesions.is_outlined[:, :, None, None]
            type_weights = 1 - batch.lesions.type_weights
        elif not self.is_anchor and output.evidence is not None and target.evidence is not None:
            logits, target_logits = (
                compute_presence_logit(each) for each in (output.evidence, target.evidence)
            )
            loss = loss + _PRESENCE_WEIGHT * _compute_soft_loss(logits, target_logits).mean()
            type_weights = (target_logits[:, 0] / _TEMPERATURE).sigmoid()
        assert output.type_log_probabilities is not None
        assert target.type_log_probabilities is not None
        if self.matches_types:
            type_losses = functional.cross_entropy(
                output.type_log_probabilities, target.type_log_probabilities.exp(), reduction="none"
            )
            loss = loss + _TYPE_WEIGHT * compute_weighted_mean(type_losses, type_weights)
        return self.weight * (loss + _PIXEL_WEIGHT * pixel_losses.mean())

    def _compare_features(self, features: Tensor, target: Tensor) -> Tensor:
        """Return the mean cosine distance. Channels are standardized, so that none dominates."""
        features = self.projector(features).float()
        target = _resize_map(target.float(), features)
        deviation, mean = torch.std_mean(target, (0, 2, 3), keepdim=True)
        deviation = deviation + 0.1 * deviation.mean()
        if self.is_anchor:
            features = (features - mean) / deviation
        return 1 - functional.cosine_similarity(features, (target - mean) / deviation).mean()


def _compute_soft_loss(logits: Tensor, target_logits: Tensor) -> Tensor:
    targets = (target_logits / _TEMPERATURE).sigmoid()
    return functional.binary_cross_entropy_with_logits(
        logits / _TEMPERATURE, targets, reduction="none"
    )


def _resize_map(values: Tensor, like: Tensor) -> Tensor:
    size = like.shape[-1]
    if values.shape[-1] >= size:
        return functional.adaptive_avg_pool2d(values, size)
    return functional.interpolate(values, (size, size), mode="bilinear")
