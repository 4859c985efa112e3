import pytest
import torch

from tumorscope.recipes.loading import load_recipe
from tumorscope.training.optimizers import compute_learning_rate, create_optimizer, should_stop


def test_schedules_and_early_stopping():
    history = [{"validation_loss": loss} for loss in (1, 0.5, 0.6, 0.7, 0.6)]
    settings = load_recipe(
        "tuned-resnet", {"training.patience": 2, "training.stop_after": 3}
    ).training
    assert [compute_learning_rate(settings, 0, history[:n]) for n in (4, 5)] == pytest.approx(
        [1e-2, 1e-3]
    )
    assert [should_stop(settings, history[:n]) for n in (4, 5)] == [False, True]
    stepped = load_recipe("optimized-cnn").training
    assert [compute_learning_rate(stepped, 0, history[:n]) for n in (4, 5)] == pytest.approx(
        [1e-4, 5e-5]
    )


@pytest.mark.parametrize(
    ("name", "expected_type", "options"),
    [
        ("sgd", torch.optim.SGD, {"momentum": 0.8, "nesterov": False}),
        ("rmsprop", torch.optim.RMSprop, {"momentum": 0.8, "alpha": 0.99}),
        ("adam", torch.optim.Adam, {"betas": (0.8, 0.999)}),
        ("adamw", torch.optim.AdamW, {"betas": (0.8, 0.99)}),
    ],
)
def test_each_optimizer_has_its_settings_and_descends(name, expected_type, options):
    changes = {"optimizer": name, "momentum": 0.8, "rate": 0.01, "head_rate_factor": 3}
    network = torch.nn.ModuleDict({key: torch.nn.Linear(4, 4) for key in ("encoder", "head")})
    optimizer = create_optimizer(network, load_recipe("default", {"training": changes}).training)
    assert type(optimizer) is expected_type
    assert [group["factor"] for group in optimizer.param_groups] == [1, 3]
    assert (options | {"weight_decay": 0.02}).items() <= optimizer.param_groups[0].items()
    before = network.head.bias.sum().item()
    network.head.bias.sum().backward()
    optimizer.step()
    assert network.head.bias.sum().item() < before
