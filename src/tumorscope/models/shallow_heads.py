"""scikit-learn classifiers at their defaults, restated as modules so that they export to ONNX."""

from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

HOLD_TRAINING_FEATURES = ("svm", "knn")
# Keeps the logarithm of a vote share finite.
_MIN_VOTE_SHARE = 0.01


def fit_head(
    kind: str, features: np.ndarray, labels: np.ndarray, seed: int
) -> tuple[Any, nn.Module]:
    """Return a fitted estimator, and a module whose highest score is its prediction.

    Args:
        kind: "svm", "lda", "knn", "tree", "bayes" or "logistic".
        features: The training features, as (samples, features).
        labels: The class index of each sample.
        seed: Breaks ties between a tree's splits.
    """
    from sklearn import discriminant_analysis, linear_model, naive_bayes, neighbors, svm, tree
    from sklearn.metrics.pairwise import rbf_kernel

    match kind:
        case "knn":
            estimator = neighbors.KNeighborsClassifier(min(5, len(labels))).fit(features, labels)
            return estimator, _Neighbors(features, labels, estimator.n_neighbors)
        case "svm":
            gamma = 1 / (features.shape[1] * float(features.var()) or 1)
            # The whole kernel as one matrix product is far faster, where it is no larger than this.
            is_wide = len(features) <= features.shape[1]
            kernel = partial(rbf_kernel, gamma=gamma) if is_wide else "rbf"
            estimator = svm.SVC(kernel=kernel, gamma=gamma, break_ties=True).fit(features, labels)
            return estimator, _SupportVectors(estimator, features[estimator.support_], gamma)
        case "tree":
            estimator = tree.DecisionTreeClassifier(random_state=seed).fit(features, labels)
            return estimator, _Tree(estimator.tree_)
        case "bayes":
            estimator = naive_bayes.GaussianNB().fit(features, labels)
            return estimator, _Bayes(estimator)
        case "lda":
            estimator = discriminant_analysis.LinearDiscriminantAnalysis().fit(features, labels)
        case _:
            estimator = linear_model.LogisticRegression(max_iter=1000).fit(features, labels)
    return estimator, _Linear(estimator)


def _create_buffer(values: Any, dtype: torch.dtype = torch.float32) -> Tensor:
    return nn.Buffer(torch.tensor(np.ascontiguousarray(values), dtype=dtype))


class _SquaredDistances(nn.Module):
    """From each input to each of `references`. Centering them keeps float32 precise enough."""

    def __init__(self, references: np.ndarray) -> None:
        super().__init__()
        center = references.mean(0)
        centered = references - center
        self.center = _create_buffer(center)
        self.references = _create_buffer(centered.T)
        # Computed in the graph, the exporter would store every squared value: twice the file.
        self.squared_norms = _create_buffer(np.einsum("ij,ij->i", centered, centered, dtype=float))

    def forward(self, features: Tensor) -> Tensor:
        centered = features - self.center
        products = centered @ self.references
        return centered.square().sum(1, keepdim=True) - 2 * products + self.squared_norms


class _Linear(nn.Module):
    def __init__(self, estimator: Any) -> None:
        super().__init__()
        # With two classes there is one row, for the second class against the first.
        padding = int(len(estimator.classes_) == 2)
        self.weight = _create_buffer(np.pad(estimator.coef_, ((padding, 0), (0, 0))).T)
        self.bias = _create_buffer(np.pad(estimator.intercept_, (padding, 0)))

    def forward(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias


class _Bayes(nn.Module):
    def __init__(self, estimator: Any) -> None:
        super().__init__()
        self.mean, self.deviation = (
            _create_buffer(estimator.theta_),
            _create_buffer(np.sqrt(estimator.var_)),
        )
        self.bias = _create_buffer(
            np.log(estimator.class_prior_) - np.log(estimator.var_).sum(1) / 2
        )

    def forward(self, features: Tensor) -> Tensor:
        return self.bias - ((features[:, None] - self.mean) / self.deviation).square().sum(2) / 2


class _Neighbors(nn.Module):
    def __init__(self, features: np.ndarray, labels: np.ndarray, neighbor_count: int) -> None:
        super().__init__()
        self.distances = _SquaredDistances(features)
        self.neighbor_count = neighbor_count
        self.votes = _create_buffer(np.eye(labels.max() + 1)[labels])

    def forward(self, features: Tensor) -> Tensor:
        closest = (-self.distances(features)).topk(self.neighbor_count).indices
        return (self.votes[closest].mean(1) + _MIN_VOTE_SHARE).log()


class _SupportVectors(nn.Module):
    def __init__(self, estimator: Any, vectors: np.ndarray, gamma: float) -> None:
        super().__init__()
        class_count = len(estimator.classes_)
        vector_classes = np.repeat(np.arange(class_count), estimator.n_support_)
        pairs = list(combinations(range(class_count), 2))
        dual = estimator.dual_coef_
        # One classifier per pair, positive for its first class. scikit-learn negates a lone one.
        sign = -1 if class_count == 2 else 1
        weights = [
            dual[b - 1] * (vector_classes == a) + dual[a] * (vector_classes == b) for a, b in pairs
        ]
        self.distances = _SquaredDistances(vectors)
        self.weight = _create_buffer(sign * np.transpose(weights))
        self.bias, self.gamma = _create_buffer(sign * estimator.intercept_), gamma
        self.first, self.second = (
            _create_buffer(np.eye(class_count)[side]) for side in np.transpose(pairs)
        )

    def forward(self, features: Tensor) -> Tensor:
        kernel = torch.exp(-self.gamma * self.distances(features))
        margins = kernel @ self.weight + self.bias
        wins = (margins > 0).float()
        totals = margins @ (self.first - self.second)
        # Votes decide; margins break ties and give a degree of confidence.
        return 3 * (wins @ self.first + (1 - wins) @ self.second) + totals / (totals.abs() + 1)


class _Tree(nn.Module):
    def __init__(self, tree: Any) -> None:
        super().__init__()
        leaf, nodes = tree.children_left < 0, np.arange(tree.node_count)
        self.left = _create_buffer(np.where(leaf, nodes, tree.children_left), torch.long)
        self.right = _create_buffer(np.where(leaf, nodes, tree.children_right), torch.long)
        self.feature = _create_buffer(np.where(leaf, 0, tree.feature), torch.long)
        self.threshold, self.depth = _create_buffer(tree.threshold), tree.max_depth
        self.scores = _create_buffer(np.log(tree.value[:, 0] + _MIN_VOTE_SHARE))

    def forward(self, features: Tensor) -> Tensor:
        node = torch.zeros_like(features[:, :1], dtype=torch.long)
        for _ in range(self.depth):
            goes_left = features.gather(1, self.feature[node]) <= self.threshold[node]
            node = torch.where(goes_left, self.left[node], self.right[node])
        return self.scores[node[:, 0]]
