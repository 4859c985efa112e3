"""The lesion network's loss: outline, presence and type."""

import torch
from torch import Tensor
from torch.nn import functional

from tumorscope.models.base import LesionTargets, NetworkOutput

_LABEL_WEIGHT = 0.5
_PIXEL_WEIGHT = 5.0
_FALSE_ALARM_WEIGHT = 0.5
# Within this fraction of the image's side, tissue beside a lesion is not taught as healthy.
_LESION_MARGIN = 0.08
# A core outline says nothing about edema, which reaches further.
_EDEMA_MARGIN = 0.12
_DISTANT_TISSUE_WEIGHT = 0.3
_MASKED_LOGIT = -15.0
_NARROW_CELL_COUNT = 6
_WIDE_CELL_FRACTION = 0.02


def compute_presence_logit(evidence: Tensor) -> Tensor:
    """Return the tumor logit as a column, from a few strong cells or from many weaker ones.

    Args:
        evidence: (batch, readings, size, size). The second reading, if any, is the wide one.
    """
    layers = evidence.flatten(2).unbind(1)
    wide_cell_count = max(_NARROW_CELL_COUNT, round(_WIDE_CELL_FRACTION * int(layers[0].shape[1])))
    readings = [
        layer.topk(cell_count).values.mean(1)
        for layer, cell_count in zip(layers, (_NARROW_CELL_COUNT, wide_cell_count), strict=False)
    ]
    return torch.stack(readings, 1).logsumexp(1, keepdim=True)


def compute_lesion_loss(
    output: NetworkOutput, labels: Tensor, targets: LesionTargets, negative_class_index: int | None
) -> Tensor:
    """Return the sum of the outline, presence and type losses.

    Args:
        output: The lesion network's output.
        labels: A class index or `ANY_TUMOR` per sample.
        targets: The masks, and what is known of each sample.
        negative_class_index: The class that means no tumor, if there is one.
    """
    assert output.type_log_probabilities is not None
    label_loss = _compute_type_loss(
        output.type_log_probabilities, labels, targets, negative_class_index
    )
    if output.evidence is not None and negative_class_index is not None:
        is_tumor = labels != negative_class_index
        label_loss = label_loss + _compute_presence_loss(output.evidence, is_tumor, targets)
    return _LABEL_WEIGHT * label_loss + _compute_outline_loss(output.map, targets)


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Return the mean of `values` under `weights`, or 0 if all weights are 0."""
    return (values * weights).sum() / weights.sum().clamp(min=1)


def _compute_type_loss(
    log_probabilities: Tensor,
    labels: Tensor,
    targets: LesionTargets,
    negative_class_index: int | None,
) -> Tensor:
    if negative_class_index is not None:
        labels = labels - (labels > negative_class_index).long()
    indices = labels.clamp(0, log_probabilities.shape[1] - 1)
    of_label = log_probabilities.gather(1, indices[:, None])[:, 0]
    losses = -torch.lerp(of_label, log_probabilities.mean(1), targets.type_smoothing)
    return (losses * targets.type_weights).mean()


def _dilate_mask(mask: Tensor, radius: int) -> Tensor:
    return functional.max_pool2d(mask, 2 * radius + 1, 1, radius) > 0.1


def _compute_presence_loss(evidence: Tensor, is_tumor: Tensor, targets: LesionTargets) -> Tensor:
    """An outlined tumor must be found in its outline, and the rest of its slice is healthy.

    Otherwise a faint tumor would reward whatever else is bright, such as a vein.
    """
    size = evidence.shape[-1]
    extent = functional.adaptive_avg_pool2d(targets.masks[:, -1:], size)
    has_outline = extent.amax((1, 2, 3), keepdim=True) > 0.3
    margin = _LESION_MARGIN if targets.masks.shape[1] == 1 else _EDEMA_MARGIN
    inside = evidence.masked_fill(has_outline & ~_dilate_mask(extent, 1), _MASKED_LOGIT)
    outside = evidence.masked_fill(
        _dilate_mask(extent, max(1, round(margin * size))), _MASKED_LOGIT
    )
    detection_loss = functional.binary_cross_entropy_with_logits(
        compute_presence_logit(inside)[:, 0], is_tumor.float(), targets.detection_weights
    )
    false_alarms = functional.softplus(compute_presence_logit(outside)[:, 0])
    return detection_loss + _FALSE_ALARM_WEIGHT * (false_alarms * has_outline.flatten()).mean()


def _compute_outline_loss(logits: Tensor, targets: LesionTargets) -> Tensor:
    """Pixel cross-entropy where the truth is known, plus soft Dice where there is a lesion."""
    size = logits.shape[-1]
    truth = functional.adaptive_avg_pool2d(targets.masks, size)
    weights = targets.is_outlined[:, :, None, None].float().expand_as(truth)
    if truth.shape[1] == 2:
        # The core lies within the whole tumor, so either outline says something of the other.
        has_core, has_whole = weights.split(1, 1)
        extent = truth[:, 1:]
        is_lesion = (extent > 0.1).float()
        is_distant = ~_dilate_mask(extent, round(_EDEMA_MARGIN * size))
        implied_core = has_whole * (1 - is_lesion)
        implied_whole = has_core * ((extent > 0.9) + _DISTANT_TISSUE_WEIGHT * is_distant)
        weights = torch.maximum(weights, torch.cat([implied_core, implied_whole], 1))
    pixel_losses = functional.binary_cross_entropy_with_logits(
        logits, truth, weights, reduction="none"
    ).mean((1, 2, 3))
    predicted = logits.sigmoid() * weights
    truth = truth * weights
    areas = truth.sum((2, 3))
    dice = 2 * (predicted * truth).sum((2, 3)) / (predicted.sum((2, 3)) + areas + 1e-3)
    dice_weights = (areas > 0) * targets.detection_weights.clamp(min=0.3)[:, None]
    pixel_loss = compute_weighted_mean(pixel_losses, targets.is_outlined.any(1))
    return _PIXEL_WEIGHT * pixel_loss + compute_weighted_mean(1 - dice, dice_weights)
