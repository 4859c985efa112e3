import pytest
import torch

from tumorscope.models.base import LesionTargets, NetworkOutput
from tumorscope.models.losses import compute_lesion_loss, compute_presence_logit

NEGATIVE = 2


def compute_gradients(is_outlined, label=0, type_weight=1.0):
    """Return the gradients of the map, the evidence and the types, for one square lesion."""
    channel_count = len(is_outlined)
    masks = torch.zeros(1, channel_count, 128, 128)
    masks[..., 16:48, 16:48] = 1
    lesion_map = torch.zeros(1, channel_count, 32, 32, requires_grad=True)
    evidence = torch.full((1, 1, 32, 32), -3.0)
    evidence[..., 24:, 24:] = 2
    evidence.requires_grad_()
    types = torch.zeros(1, 3, requires_grad=True)
    empty = torch.zeros(1, 0)
    output = NetworkOutput(empty, lesion_map, empty, evidence, types.log_softmax(1))
    weights = torch.tensor([[1.0], [type_weight], [0.0]])
    targets = LesionTargets(masks, torch.tensor([is_outlined]), *weights)
    compute_lesion_loss(output, torch.tensor([label]), targets, NEGATIVE).backward()
    return lesion_map.grad[0], evidence.grad[0], types.grad[0]


def test_evidence_away_from_the_outline_is_never_rewarded():
    _, evidence, _ = compute_gradients([True])
    assert evidence[:, :16, :16].sum() < 0 < evidence[:, 24:, 24:].sum()


def test_a_core_outline_says_nothing_about_the_edema_beside_it():
    (core, whole), _, _ = compute_gradients([True, False])
    assert whole[8, 8] < 0 and whole[8, 14] == 0 and whole[30, 30] > 0
    assert core[8, 8] < 0 and core[8, 14] > 0


def test_a_whole_tumor_outline_says_nothing_about_the_core_within_it():
    (core, whole), _, _ = compute_gradients([False, True])
    assert core[8, 8] == 0 and core[8, 14] > 0 and whole[8, 8] < 0


@pytest.mark.parametrize(("label", "expected"), [(0, 0), (1, 1), (3, 2)])
def test_a_class_index_skips_the_negative_class_among_the_types(label, expected):
    assert compute_gradients([True], label)[2].argmin() == expected
    assert not compute_gradients([True], label, type_weight=0)[2].any()


def test_a_wide_faint_lesion_outweighs_a_speck_only_with_the_wide_reading():
    maps = torch.full((2, 1, 48, 48), -9.0)
    maps[0, :, :2, :3], maps[1, :, :8, :8] = -1, -2
    speck, faint = compute_presence_logit(maps)
    assert speck > faint
    speck, faint = compute_presence_logit(torch.cat([maps, maps + 2], 1))
    assert speck < faint
