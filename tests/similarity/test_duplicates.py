import numpy as np
from helpers import generate_head
from hypothesis import given
from hypothesis import strategies as st

from tumorscope.similarity.duplicates import label_components
from tumorscope.similarity.fingerprints import compute_fingerprint
from tumorscope.similarity.hashes import (
    HASH_MATCH_THRESHOLD,
    hash_images,
    is_volume_match,
    match_hashes,
)
from tumorscope.transforms.preprocessing import HeadCrop


def compute_spectra(images):
    return np.array([compute_fingerprint(HeadCrop(image, 1.0))["spectrum"] for image in images])


@given(st.lists(st.tuples(st.integers(0, 19), st.integers(0, 19)), max_size=300))
def test_components_are_numbered_in_order_of_first_appearance(pairs):
    """Released fold assignments depend on this order."""
    roots = list(range(20))
    for pair in pairs:
        kept, merged = sorted(roots[index] for index in pair)
        roots = [kept if root == merged else root for root in roots]
    expected = np.unique(roots, return_inverse=True)[1]
    assert (label_components(20, np.array(pairs, int)) == expected).all()


def test_a_hash_matches_mirrored_and_rotated_copies_and_no_other_image():
    images = [generate_head(seed=seed)[0] for seed in range(12)]
    hashes = hash_images(compute_spectra(images[:10]))
    queries = [np.fliplr(images[7]).copy(), np.rot90(images[2]).copy(), *images[10:]]
    closest, correlations = match_hashes(compute_spectra(queries), hashes)
    assert closest[:2].tolist() == [7, 2]
    assert (correlations >= HASH_MATCH_THRESHOLD).tolist() == [True, True, False, False]


def test_one_borderline_slice_does_not_identify_a_volume():
    unrelated = np.full(100, 0.6)
    assert not is_volume_match(np.append(unrelated, [0.83, 0.85]))
    assert is_volume_match(np.append(unrelated, 0.97))
    assert is_volume_match(np.append(unrelated, np.full(40, 0.85)))
