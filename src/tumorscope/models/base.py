"""What every network kind takes, returns and provides."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from tumorscope.core.class_labels import ANY_TUMOR


class NetworkOutput(NamedTuple):
    log_probabilities: Tensor
    map: Tensor
    """Lesion logits with a channel per compartment, or a heat map."""
    features: Tensor
    """Pooled features for the out-of-distribution detector."""
    evidence: Tensor | None = None
    """The map on the scale of the presence logit, with a channel per reading."""
    type_log_probabilities: Tensor | None = None
    """The tumor types, given that there is a tumor."""
    feature_map: Tensor | None = None
    """The encoder's last level, for distillation."""


class LesionTargets(NamedTuple):
    masks: Tensor
    """(batch, compartments, size, size). The last channel is the lesion's whole known extent."""
    is_outlined: Tensor
    """(batch, compartments): which channels of `masks` are complete."""
    detection_weights: Tensor
    type_weights: Tensor
    type_smoothing: Tensor
    """The fraction of each sample's type target that is spread over all types."""


class Batch(NamedTuple):
    inputs: Tensor
    labels: Tensor
    lesions: LesionTargets | None = None


class NetworkBody(nn.Module):
    """A network behind the intensity scaling. Each kind owns its loss and its export settings."""

    map_type: Literal["lesion", "heat", "none"] = "heat"
    max_gradient_norm: float | None = None
    accepts_any_size = False
    supports_cuda_graph = True
    exports_half_weights = True

    def compute_loss(
        self, output: NetworkOutput, batch: Batch, negative_class_index: int | None
    ) -> Tensor:
        """Return the loss of `output` for `batch`."""
        return compute_label_loss(output.log_probabilities, batch.labels, negative_class_index)


def match_labels(class_count: int, labels: Tensor, negative_class_index: int | None) -> Tensor:
    """Return which classes are right for each label. Any tumor class is right for `ANY_TUMOR`."""
    classes = torch.arange(class_count, device=labels.device)
    is_tumor_class = classes != (-1 if negative_class_index is None else negative_class_index)
    return (labels[:, None] == classes) | ((labels[:, None] == ANY_TUMOR) & is_tumor_class)


def compute_label_loss(
    log_probabilities: Tensor, labels: Tensor, negative_class_index: int | None
) -> Tensor:
    """Return the mean cross-entropy of `log_probabilities` for possibly partial `labels`."""
    matches = match_labels(log_probabilities.shape[1], labels, negative_class_index)
    return -log_probabilities.masked_fill(~matches, -torch.inf).logsumexp(1).mean()
