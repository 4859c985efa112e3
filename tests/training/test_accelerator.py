import pytest
import torch

from tumorscope.recipes.loading import load_recipe
from tumorscope.training.accelerator import create_accelerator
from tumorscope.training.cpu_tuning import run_strided_depthwise_in_float32
from tumorscope.utils.errors import UsageError


@pytest.mark.parametrize(
    ("name", "native", "allowed", "expected"),
    [
        ("basic-cnn", True, True, "bf16"),
        ("basic-cnn", True, False, "no"),
        ("basic-cnn", False, True, "no"),
        ("default", True, True, "bf16"),
        ("vgg16-head", True, True, "no"),
    ],
)
def test_a_cpu_uses_bf16_only_where_it_gains(monkeypatch, name, native, allowed, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    recipe = load_recipe(name, {"training.device": "cpu", "training.mixed_precision": allowed})
    assert create_accelerator(recipe).uses_bf16 == (expected == "bf16")


def test_strided_depthwise_layers_run_in_32_bits_only_while_training():
    layer, images = torch.nn.Conv2d(4, 4, 3, 2, groups=4), torch.rand(1, 4, 9, 9)
    exact = layer(images)
    with torch.autocast("cpu"):
        with run_strided_depthwise_in_float32(layer):
            assert torch.equal(layer(images), exact)
            assert layer(images.bfloat16()).dtype == torch.bfloat16
        assert layer(images).dtype == torch.bfloat16


def test_several_processes_are_refused_on_mps(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UsageError, match="several processes on 'mps'"):
        create_accelerator(load_recipe("default", {"training.device": "mps"}))
