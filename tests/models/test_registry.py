import pytest
import torch
from helpers import TINY

from tumorscope.models.registry import build_network
from tumorscope.recipes.loading import load_recipe
from tumorscope.runs.planning import create_plan
from tumorscope.utils.errors import TumorscopeError, UsageError


def test_missing_weights_are_an_error_and_a_local_file_is_the_way_out(tmp_path):
    import timm
    from safetensors.torch import save_file

    settings = TINY | {"network.pretrained": True}
    with pytest.raises(TumorscopeError, match=r"network\.weights=FILE"):
        build_network(load_recipe("default", settings), 4, 2)
    source = timm.create_model("test_efficientnet")
    save_file(source.state_dict(), path := tmp_path / "weights.safetensors")
    encoder = build_network(
        load_recipe("default", settings | {"network.weights": str(path)}), 4, 2
    ).body.encoder
    assert torch.allclose(encoder.conv_stem.weight[:, 0], source.conv_stem.weight.sum(1))
    assert [all(p.requires_grad for p in stage.parameters()) for stage in encoder.blocks] == [
        False
    ] * 2 + [True] * 3


def test_features_are_computed_once_per_image(outside, tmp_path, monkeypatch):
    monkeypatch.setenv("TUMORSCOPE_CACHE", str(tmp_path))
    recipe = load_recipe("frozen-features", TINY | {"network.encoder": "test_resnet"})
    dataset, network = create_plan(outside, recipe).dataset, build_network(recipe, 4, None)
    seen = []
    network.body.encoder[0].conv1.register_forward_pre_hook(lambda _, args: seen.extend(args[0]))
    first = network.body.load_features(dataset, torch.device("cpu"))
    lost, damaged, *others = sorted((tmp_path / "features").rglob("*.npz"))
    assert len(seen) == 2 + len(others)
    lost.unlink()
    damaged.write_bytes(damaged.read_bytes()[:-40])
    seen.clear()
    again = network.body.load_features(dataset, torch.device("cpu"))
    assert len(seen) == 2 and again == pytest.approx(first, abs=1e-5)


def build_untrained(recipe_name, settings):
    return build_network(load_recipe(recipe_name, {"network.pretrained": False} | settings), 4, 2)


@pytest.mark.parametrize(
    ("recipe_name", "encoder", "size"),
    [
        ("plain", "test_vit", 96),
        ("plain", "swin_tiny_patch4_window7_224", 64),
        ("default", "vit_tiny_patch16_224", 64),
        ("default", "swin_tiny_patch4_window7_224", 64),
    ],
)
def test_transformers_run_at_the_size_of_the_recipe(recipe_name, encoder, size):
    network = build_untrained(recipe_name, {"network.encoder": encoder, "preprocess.size": size})
    output = network(torch.rand(2, 1, size, size))
    assert output.log_probabilities.shape == (2, 4)
    assert output.map.shape[:2] == (2, 1)
    assert not network.body.accepts_any_size


@pytest.mark.parametrize(
    ("recipe_name", "encoder", "cause"),
    [
        ("plain", "inception_v3", "preprocess.size of 64"),
        ("default", "eva02_tiny_patch14_224", "multiple of 14"),
        ("default", "squeezenet1_1", "--recipe plain"),
    ],
)
def test_an_encoder_that_cannot_run_is_refused_with_the_cause(recipe_name, encoder, cause):
    with pytest.raises(UsageError, match=cause):
        build_untrained(recipe_name, {"network.encoder": encoder, "preprocess.size": 64})


@pytest.mark.parametrize(
    ("encoder", "expected"), [("test_vit", [0.5, 0.5]), ("resnet10t", [0.449, 0.226])]
)
def test_inputs_are_scaled_as_the_encoder_was_pretrained(encoder, expected):
    network = build_untrained("plain", {"network.encoder": encoder, "preprocess.size": 64})
    assert network.scale.statistics.tolist() == pytest.approx(expected)


def test_a_network_trained_on_darkened_images_darkens_ordinary_ones():
    scaling = build_untrained("generic-cnn", {"preprocess.size": 32}).scale
    white = torch.ones(1, 1, 4, 4)
    assert scaling.train()(white).max() == 1
    assert scaling.eval()(white).max().item() == pytest.approx(0.35)


@pytest.mark.parametrize(
    ("settings", "side"),
    [({}, 16), ({"cnn.stride": 2}, 4), ({"cnn.padding": "valid"}, 14)],
)
def test_cnn_stride_and_padding_set_the_size_of_the_last_map(settings, side):
    network = build_untrained(
        "basic-cnn", {"preprocess.size": 64, "cnn.filters": [4, 4]} | settings
    )
    assert network(torch.rand(1, 1, 64, 64)).map.shape == (1, 1, side, side)


@pytest.mark.parametrize(
    ("activation", "low", "high"), [("relu", 0, 50), ("sigmoid", 0, 1), ("tanh", -1, 1)]
)
def test_cnn_activation_bounds_the_features(activation, low, high):
    settings = {"preprocess.size": 32, "cnn.activation": activation, "cnn.pooling": "average"}
    features = build_untrained("basic-cnn", settings).body.encoder(torch.full((1, 1, 32, 32), 5.0))
    assert features.min().item() == pytest.approx(low, abs=0.05)
    assert 0.9 < features.max() <= high


@pytest.mark.parametrize(("size", "token_count"), [(64, 4), (192, 16), (224, 16)])
def test_a_vision_transformer_s_patches_tile_any_size(size, token_count):
    settings = {"network.encoder": "vit_small_patch14_dinov2", "preprocess.size": size}
    output = build_untrained("default", settings).eval()(torch.rand(1, 1, size, size))
    assert output.feature_map.shape[-2:] == (token_count, token_count)
