import numpy as np
from helpers import read_rows

from tumorscope.datasets.baselines import score_baselines
from tumorscope.datasets.dataset import load_dataset
from tumorscope.datasets.manifest import read_manifest
from tumorscope.utils.files import write_csv


def test_the_majority_comes_from_training_and_is_correct_for_untyped_tumors(outside, tmp_path):
    train = ["glioma"] * 3 + ["pituitary"] * 2 + ["notumor"] * 4 + ["yes"] * 2
    test = ["glioma", "yes", "pituitary", "notumor", "notumor"]
    rows = [
        {"path": outside.parent / row["path"], "label": label}
        for row, label in zip(read_rows(outside), train + test, strict=False)
    ]
    write_csv(tmp_path / "data.csv", rows)
    dataset = load_dataset(read_manifest(tmp_path / "data.csv"))
    split = np.split(np.arange(len(rows)), [len(train)])
    scores = score_baselines(dataset, [split], dataset.classes.index("notumor"))
    assert scores["majority"] == {"accuracy": 0.4, "tumor_or_not": 0.6}
    assert list(scores) == ["majority", "metadata", "thumbnails"]
