"""Copying arrays to the training device."""

import numpy as np
import torch
from torch import Tensor


def copy_to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """Return `values` on `device`. On CUDA the copy does not wait for work that is queued."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def copy_images_to_device(images: np.ndarray, device: torch.device) -> Tensor:
    """Return uint8 `images` as network input on `device`. They are transferred as bytes."""
    return copy_to_device(images, device)[:, None] / 255
