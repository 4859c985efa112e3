"""Generated heads with and without lesions, for the demo and the tests."""

from pathlib import Path

import cv2
import numpy as np

from tumorscope.io.images import encode_png
from tumorscope.utils.files import write_bytes, write_csv

CLASSES = ("glioma", "meningioma", "notumor", "pituitary")


def generate_phantom(
    label: str, rng: np.random.Generator, size: int = 128
) -> tuple[np.ndarray, np.ndarray]:
    """Return an 8-bit slice and its lesion mask.

    Args:
        label: One of `CLASSES`. A glioma is a ring, a meningioma a bright disk at the rim, and a
            pituitary tumor a small central spot. Any other label has no lesion.
        rng: The source of all randomness.
        size: The side length, in pixels.
    """

    def generate_noise(cell_count: int) -> np.ndarray:
        coarse = rng.standard_normal((cell_count, cell_count))
        return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_CUBIC)

    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    width, height = rng.uniform(0.62, 0.74), rng.uniform(0.78, 0.9)
    radius = np.hypot(x / width, y / height) + 0.012 * generate_noise(5)
    tissue = 0.38 + 0.06 * np.tanh(2 * generate_noise(22)) + 0.02 * generate_noise(6)
    image = np.select([radius < 0.86, radius < 0.92, radius < 1], [tissue, 0.08, 0.85], 0.0)
    distance, angle, lesion_radius = {
        "glioma": (rng.uniform(0.25, 0.45), rng.uniform(0, 2 * np.pi), rng.uniform(0.17, 0.23)),
        "meningioma": (0.6, rng.uniform(0, 2 * np.pi), rng.uniform(0.14, 0.19)),
        "pituitary": (rng.uniform(0, 0.1), -np.pi / 2, rng.uniform(0.08, 0.1)),
    }.get(label, (9, 0, 0.1))
    lesion_distance = np.hypot(
        x - distance * width * np.cos(angle), y - distance * height * np.sin(angle)
    )
    mask = lesion_distance < lesion_radius
    image[mask] = 0.75
    if label == "glioma":
        image[lesion_distance < 0.65 * lesion_radius] = 0.18
    image = cv2.GaussianBlur(image, (0, 0), size / 160) + rng.normal(0, 0.008, image.shape)
    return (np.clip(image, 0, 1) * 255).astype(np.uint8), mask


def write_phantoms(directory: Path, patients: int = 20, slices: int = 2, seed: int = 0) -> Path:
    """Write class directories under `images`, masks under `masks`, and return their manifest.

    Args:
        directory: The output directory.
        patients: The number of patients per class.
        slices: The number of slices per patient.
        seed: Each seed gives other images, and other patient IDs.
    """
    rng = np.random.default_rng(seed)
    id_prefix = f"seed{seed}-" if seed else ""
    rows = []
    for label in CLASSES:
        for index in range(patients * slices):
            image, mask = generate_phantom(label, rng)
            name = f"{label}/{index:03d}.png"
            write_bytes(directory / "images" / name, encode_png(image))
            if mask.any():
                write_bytes(directory / "masks" / name, encode_png(mask.astype(np.uint8) * 255))
            rows.append(
                {
                    "path": f"images/{name}",
                    "label": label,
                    "patient": f"{id_prefix}{label}{index // slices}",
                    "mask": f"masks/{name}" if mask.any() else "",
                }
            )
    write_csv(directory / "manifest.csv", rows)
    return directory / "manifest.csv"
