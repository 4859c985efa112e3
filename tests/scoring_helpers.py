"""Generated `Outcomes`, and the text of a page, for the tests of metrics and reports."""

import base64
import re

import numpy as np

from tumorscope.metrics.outcomes import Outcomes


def create_outcomes(truth, predicted=None, *, probabilities=None, groups=None, class_count=2):
    """Build outcomes in the classes a, b, ..., of which a is tumor-free."""
    truth = np.array(truth)
    predicted = truth if predicted is None else np.array(predicted)
    if probabilities is None:
        probabilities = np.eye(class_count)[predicted] * 0.8 + 0.2 / class_count
    probabilities = np.array(probabilities, float)
    return Outcomes(
        truth=truth,
        predicted=predicted,
        probabilities=probabilities,
        confident=np.ones(len(truth), bool),
        dice=np.full(len(truth), np.nan),
        duplicate_ids=np.arange(len(truth)),
        groups=np.arange(len(truth)) if groups is None else np.array(groups),
        classes=list("abcde"[: probabilities.shape[1]]),
        negative_class_index=0,
    )


def generate_outcomes(seed, class_count=4, count=300):
    """Generate imperfect answers with tied probabilities, copies and groups."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(class_count, size=count)
    votes = rng.integers(1, 6, (count, class_count)) + 2 * np.eye(class_count)[truth]
    probabilities = votes / votes.sum(1, keepdims=True)
    duplicate_ids = rng.integers(count // 2, size=count)
    outcomes = create_outcomes(
        truth, probabilities.argmax(1), probabilities=probabilities, groups=duplicate_ids // 3
    )
    outcomes.duplicate_ids[:] = duplicate_ids
    return outcomes


def read_page_texts(path):
    """Return the source of an HTML page, and that of each SVG figure in it."""
    page = path.read_text(encoding="utf-8")
    figures = re.findall(r"image/svg\+xml;base64,([^\"]+)", page)
    return [page, *(base64.b64decode(figure).decode() for figure in figures)]
