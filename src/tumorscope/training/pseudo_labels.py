"""Outlines for training slices that have none, drawn by the shipped model."""

import numpy as np

from tumorscope.inference.model_file import ModelFile, resolve_model_path
from tumorscope.inference.slice_predictor import outline_lesions
from tumorscope.training.data import TrainingData
from tumorscope.utils.concurrency import map_items_threaded
from tumorscope.utils.progress import track_progress

_MIN_TUMOR_PROBABILITY = 0.25


def draw_outlines(training_data: TrainingData) -> dict[int, np.ndarray]:
    """Return a mask for one copy of each training image of a tumor, if most of them lack one.

    Without masks a network learns the scanner sequence. If the shipped model finds no lesion in
    most of the images, they are not the kind of data that it knows, and nothing is drawn.
    """
    dataset = training_data.dataset
    duplicate_ids = training_data.duplicate_ids
    train = training_data.train
    tumors = train[dataset.labels[train] != training_data.negative_class_index]
    outlined_ids = np.unique(duplicate_ids[tumors[training_data.has_lesion_mask[tumors]]])
    unmasked = training_data.drop_duplicates(tumors[~np.isin(duplicate_ids[tumors], outlined_ids)])
    if len(unmasked) <= len(outlined_ids):
        return {}
    model = ModelFile(resolve_model_path(None))
    metadata = model.metadata

    def outline_slice(index: int) -> np.ndarray | None:
        image = dataset.records[index]["image"]
        output = model.run_slice(image)
        tumor_probability = 1 - output.probabilities[metadata.negative_class_index]
        is_rejected = output.ood_score > metadata.ood_rejection_threshold
        if is_rejected or tumor_probability < _MIN_TUMOR_PROBABILITY:
            return None
        return outline_lesions(metadata, output, image.shape).astype(np.uint8) * 255

    outlines = {}
    masks = map_items_threaded(outline_slice, unmasked, chunk=8)
    with track_progress("Outlining", len(unmasked)) as advance:
        for index, mask in zip(unmasked.tolist(), masks, strict=True):
            advance()
            if mask is not None:
                outlines[index] = mask
    return outlines if 2 * len(outlines) > len(unmasked) else {}
