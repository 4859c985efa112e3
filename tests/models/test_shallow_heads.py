import numpy as np
import pytest
import torch

from tumorscope.models.shallow_heads import fit_head


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kind", ["svm", "lda", "knn", "tree", "bayes", "logistic"])
def test_shallow_heads_answer_as_scikit_learn_does(kind, classes, tmp_path):
    import onnxruntime

    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=500)
    features = np.float32(rng.normal(size=(500, 12)) + np.eye(12)[labels] + 3)
    fitted, module = fit_head(kind, features[:300], labels[:300], 0)
    with pytest.warns((DeprecationWarning, FutureWarning)):
        torch.onnx.export(
            module,
            (torch.from_numpy(features[300:]),),
            tmp_path / "a.onnx",
            input_names=["x"],
            dynamo=False,
        )
    (scores,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"x": features[300:]})
    assert (scores.argmax(1) == fitted.predict(features[300:])).all()


def test_an_svm_on_wide_features_is_the_ordinary_one():
    from sklearn.svm import SVC

    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=200)
    features = np.float32(rng.normal(size=(200, 150)) + 2 * np.eye(150)[labels] + 3)
    _, module = fit_head("svm", features[:100], labels[:100], 0)
    expected = SVC(break_ties=True).fit(features[:100], labels[:100]).predict(features[100:])
    assert len(set(expected)) == 3
    assert (module(torch.from_numpy(features[100:])).argmax(1).numpy() == expected).all()
