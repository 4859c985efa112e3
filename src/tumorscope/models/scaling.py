"""Intensity scaling. As the first layer, it follows augmentation and is part of the model file."""

import torch
from torch import Tensor, nn

IMAGENET_STATISTICS = (0.449, 0.226)
"""The mean and the deviation of gray ImageNet images."""


class IntensityScaling(nn.Module):
    """Scale images from [0, 1].

    Args:
        method: A value of `preprocess.scaling`.
        statistics: For `imagenet`: the mean and the deviation that the encoder was trained with.
        inference_gain: Outside training, inputs are first multiplied by this.
    """

    def __init__(
        self,
        method: str,
        statistics: tuple[float, float] = IMAGENET_STATISTICS,
        inference_gain: float = 1.0,
    ) -> None:
        super().__init__()
        self.method = method
        self.inference_gain = inference_gain
        self.statistics = nn.Buffer(torch.tensor(statistics))

    def extra_repr(self) -> str:
        return f"{self.method}, {self.statistics.tolist()}"

    def forward(self, images: Tensor) -> Tensor:
        if not self.training and self.inference_gain != 1:
            images = images * self.inference_gain
        if self.method == "tissue":
            # The middle of the head is brain, with or without a bright scalp around it.
            edge = int(images.shape[-1]) // 4
            level = images[:, :, edge:-edge, edge:-edge].mean((2, 3), keepdim=True)
            return 1.5 * images / (level + 0.02) - 1.2
        if self.method == "zscore":
            centered = images - images.mean((2, 3), keepdim=True)
            return centered / (centered.square().mean((2, 3), keepdim=True) + 1e-6).sqrt()
        if self.method == "imagenet":
            return (images - self.statistics[0]) / self.statistics[1]
        return images
