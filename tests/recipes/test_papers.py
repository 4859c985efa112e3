import pytest

from tumorscope.recipes.experiments import Budget, build_experiment
from tumorscope.recipes.loading import load_recipe
from tumorscope.recipes.papers import Column, list_papers, load_paper
from tumorscope.utils.errors import UsageError


def select_names(paper, patterns, dataset_name="nickparvar"):
    return [row.name for row in load_paper(paper).select_rows(patterns, dataset_name)]


def build_recipe(paper_name, row_name, column=Column.PROTOCOL):
    paper = load_paper(paper_name)
    return build_experiment(paper, paper.get_row(row_name), column, Budget()).recipe


@pytest.mark.parametrize("name", list_papers())
def test_every_row_has_the_papers_split_and_a_grouped_one(name):
    paper = load_paper(name)
    assert len({row.name for row in paper.rows}) == len(paper.rows)
    for row in paper.rows:
        protocol, grouped = (build_experiment(paper, row, column, Budget()) for column in Column)
        assert protocol.recipe.split.method != "grouped" == grouped.recipe.split.method
        assert protocol.recipe.training == grouped.recipe.training
        assert protocol.describe_budget(row.folds) == ""
        assert "resnet50.a1" not in protocol.recipe.network.encoder
        training = protocol.recipe.training
        assert training.optimizer != "adam" or (training.beta1 or training.momentum) == 0.9


def test_seven_cnns_scales_by_255_and_has_both_momentum_readings():
    for row in load_paper("seven-cnns").rows:
        recipe = build_recipe("seven-cnns", row.name)
        assert recipe.preprocess.scaling == "unit"
        assert recipe.training.momentum == (0 if row.name.endswith("no-momentum") else 0.9)


@pytest.mark.parametrize("dataset_name", ["nickparvar", "navoneel", "br35h"])
def test_the_row_alias_optimized_cnn_follows_the_data(dataset_name):
    assert select_names("optimized-cnn", ["optimized-cnn"], dataset_name) == [dataset_name]
    assert select_names("optimized-cnn", [], dataset_name) == [dataset_name]
    assert select_names("optimized-cnn", ["br35h"], dataset_name) == ["br35h"]


def test_a_vote_selects_its_members_and_optional_rows_need_a_name():
    assert "vote-of-three" not in select_names("classifier-optimization", [])
    assert select_names("classifier-optimization", ["vote-of-three"]) == [
        "tuned-densenet",
        "tuned-resnet",
        "tuned-vgg",
        "vote-of-three",
    ]
    assert select_names("dense-cnn", ["basic*"]) == ["basic-cnn"]
    assert select_names("dense-cnn", ["*-sgd"]) == ["basic-cnn-sgd", "dense-cnn-sgd"]
    with pytest.raises(UsageError, match=r"No row is called 'basic'.*basic-cnn"):
        select_names("dense-cnn", ["basic"])


def test_a_budget_lists_each_departure_and_never_raises_a_setting():
    paper = load_paper("seven-cnns")
    settings = {"training.device": "cpu", "training.batch_size": 64}
    budget = Budget(epochs=2, folds=9, size=512, settings=settings)
    experiment = build_experiment(paper, paper.get_row("resnet50"), Column.PROTOCOL, budget)
    assert experiment.fold_count == 5
    assert experiment.recipe.preprocess == load_recipe("resnet50").preprocess
    assert experiment.describe_budget(3) == "training.batch_size=64, 2 of 10 epochs, 3 of 5 folds"
