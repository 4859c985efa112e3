"""The edits that turn an image into a copy that an audit should still find."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

EDITS = ("flip", "turn", "rescale", "jpeg", "contrast", "margins", "crop", "rotate", "shear")


def apply_edit(image: Image.Image, edit: str, rng: np.random.Generator) -> Image.Image:
    """Return a copy of `image` with `edit`, one of `EDITS`, at a strength drawn from `rng`."""
    width, height = image.size
    sign = rng.choice([-1, 1])
    match edit:
        case "flip":
            return ImageOps.mirror(image) if sign > 0 else ImageOps.flip(image)
        case "turn":
            return image.rotate(90 * rng.integers(1, 4), expand=True)
        case "rescale":
            scale = rng.uniform(0.4, 1.5)
            return image.resize((int(width * scale), int(height * scale)))
        case "jpeg":
            image.save(buffer := io.BytesIO(), "JPEG", quality=50)
            return Image.open(buffer)
        case "contrast":
            return ImageEnhance.Contrast(image).enhance(1 + sign * rng.uniform(0.2, 0.4))
        case "margins":
            return ImageOps.expand(image, int(width * rng.uniform(0.05, 0.3)), 255 * int(sign > 0))
        case "crop":
            return ImageOps.crop(image, (width // 20, height // 20))
        case "rotate":
            return image.rotate(sign * rng.uniform(3, 15), Image.Resampling.BILINEAR)
        case _:
            shear = sign * rng.uniform(0.04, 0.12)
            matrix = (1, shear, -shear * height / 2, 0, 1, 0)
            return image.transform(
                image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR
            )
