"""Images that are not brain scans, of kinds that no model is fitted on."""

import io
from collections.abc import Iterator
from pathlib import Path

import matplotlib.figure
import numpy as np
import skimage
from PIL import Image, ImageDraw, ImageFont


def generate_non_brain_images(seed: int = 0) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(seed)
    for file in sorted(Path(skimage.__file__).with_name("data").iterdir()):
        if file.suffix in (".png", ".jpg"):
            whole = np.asarray(Image.open(file).convert("L"))
            yield whole
            for _ in range(11):
                height, width = (whole.shape * rng.uniform(0.4, 0.9, 2)).astype(int)
                top, left = rng.integers(0, np.subtract(whole.shape, (height, width)))
                yield whole[top : top + height, left : left + width]
    for index in range(40):
        paper = 255 * (index % 2)
        page = Image.new("L", (480, 400), paper)
        words = "".join(rng.choice(list("etaoin shrdlu ETA 12\n"), rng.integers(20, 900)))
        font = ImageFont.load_default(rng.integers(12, 48))
        ImageDraw.Draw(page).text((10, 10), words, 255 - paper, font)
        yield np.asarray(page)
        side = rng.integers(64, 512)
        yield rng.integers(0, 256, (side, side), np.uint8)
        figure = matplotlib.figure.Figure(figsize=(4, 3))
        axes, values = figure.subplots(), rng.random(8)
        (axes.plot, axes.pie, axes.hist, axes.boxplot)[index % 4](values)
        figure.savefig(buffer := io.BytesIO(), format="png")
        yield np.asarray(Image.open(buffer).convert("L"))
    for level in (0, 40, 128, 255):
        yield np.full((256, 256), level, np.uint8)


def read_photos(directory: Path) -> Iterator[np.ndarray]:
    """Yield every JPEG and PNG below `directory`, which must hold no brain scans."""
    for file in sorted(directory.rglob("*")):
        if file.suffix in (".png", ".jpg"):
            yield np.asarray(Image.open(file).convert("L"))
