"""The default network: it can call a slice a tumor only by pointing at a lesion."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tumorscope.models.base import Batch, NetworkBody, NetworkOutput
from tumorscope.models.losses import compute_lesion_loss, compute_presence_logit
from tumorscope.recipes.schema import Network

_DECODER_STRIDE = 4
_STEM_CHANNELS = (24, 48)


class LesionNetwork(NetworkBody):
    """An encoder, a top-down decoder to a lesion map, and heads that read that map.

    Presence comes from the map's strongest cells. Type comes from features pooled under the
    map, and over the whole slice. The attribute names are state-dict keys of released weights.

    Args:
        encoder: A timm feature extractor.
        settings: The recipe's `network` section.
        class_count: The number of classes, including the negative one.
        negative_class_index: The class that means no tumor, if there is one.
        compartment_count: 1, or 2 for the core and the whole tumor.
    """

    map_type = "lesion"
    max_gradient_norm = 2.0

    def __init__(
        self,
        encoder: Any,
        settings: Network,
        class_count: int,
        negative_class_index: int | None,
        compartment_count: int = 1,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.negative_class_index = negative_class_index
        self.accepts_any_size = not encoder.pretrained_cfg.get("fixed_input_size", False)
        self.is_channels_last = getattr(encoder, "output_fmt", "") == "NHWC"
        channels = encoder.feature_info.channels()[-4:]
        self.stem = None
        if encoder.feature_info.reduction()[-4:][0] > _DECODER_STRIDE:
            # A plain transformer has one coarse stride, so a stem supplies the fine level.
            self.stem = _build_stem()
            channels = [_STEM_CHANNELS[-1], *channels]
        self.level_count = len(channels) - (self.stem is not None)
        self.feature_channels = channels[-1]
        width = settings.decoder_channels
        self.lateral = nn.ModuleList(_build_pointwise(count, width) for count in channels)
        self.smooth = nn.ModuleList(_build_separable(width) for _ in channels[:-1])
        self.upscale = _DECODER_STRIDE // settings.outline_stride
        self.outline = nn.Conv2d(width, compartment_count * self.upscale**2, 1)
        self.outline.bias = nn.Parameter(torch.full((self.outline.out_channels,), -4.0))
        # A scale and a shift for the narrow reading, then for the wide one.
        has_wide_reading = settings.wide_reading or compartment_count == 2
        presence = [1.0, 0.0, 1.0, 2.0 if compartment_count == 1 else 0.0]
        self.presence = nn.Parameter(torch.tensor(presence[: 4 if has_wide_reading else 2]))
        pooled_count = channels[-2] + 2 * channels[-1]
        self.kind = nn.Sequential(
            nn.BatchNorm1d(pooled_count),
            nn.Dropout(settings.dropout),
            nn.Linear(pooled_count, class_count - (negative_class_index is not None)),
        )

    def forward(self, images: Tensor, masks: Tensor | None = None) -> NetworkOutput:
        """In training, `masks` guide the pooling, so types are learned before the map is right."""
        levels = self._encode(images)
        merged = self.lateral[-1](levels[-1])
        for index in reversed(range(len(levels) - 1)):
            level = levels[index]
            upsampled = _upsample(merged, level)
            merged = self.smooth[index](self.lateral[index](level) + upsampled)
        lesion_map = coarse_map = self.outline(merged).float()
        if self.upscale > 1:
            lesion_map = functional.pixel_shuffle(lesion_map, self.upscale)
            coarse_map = functional.avg_pool2d(lesion_map, self.upscale)
        attention = coarse_map.detach().sigmoid().mean(1, keepdim=True) + 1e-4
        if masks is not None:
            truth = functional.adaptive_avg_pool2d(masks, attention.shape[-1])
            attention = 0.3 * attention + truth.mean(1, keepdim=True)
        means = [level.mean((2, 3)) for level in levels]
        pooled = [_pool_with_attention(level, attention) for level in levels[-2:]]
        type_scores = self.kind(torch.cat([*pooled, means[-1]], 1)).float().log_softmax(1)
        scores = type_scores
        evidence = None
        if (negative_index := self.negative_class_index) is not None:
            scale, shift = self.presence.view(-1, 2, 1, 1).unbind(1)
            evidence = scale * coarse_map + shift
            presence = compute_presence_logit(evidence)
            absent, present = torch.cat([0 * presence, presence], 1).log_softmax(1).split(1, 1)
            scores = scores + present
            scores = torch.cat([scores[:, :negative_index], absent, scores[:, negative_index:]], 1)
        features = torch.cat(means, 1)
        return NetworkOutput(scores, lesion_map, features, evidence, type_scores, levels[-1])

    def compute_loss(
        self, output: NetworkOutput, batch: Batch, negative_class_index: int | None
    ) -> Tensor:
        if batch.lesions is None:
            return super().compute_loss(output, batch, negative_class_index)
        return compute_lesion_loss(output, batch.labels, batch.lesions, negative_class_index)

    def _encode(self, images: Tensor) -> list[Tensor]:
        levels = self.encoder(images)[-self.level_count :]
        if self.is_channels_last:
            levels = [level.permute(0, 3, 1, 2) for level in levels]
        return levels if self.stem is None else [self.stem(images), *levels]


def _upsample(coarse: Tensor, like: Tensor) -> Tensor:
    # CUDA's autocast would interpolate in 32 bits, which doubles the decoder's memory traffic.
    with torch.autocast("cuda", enabled=False):
        size = int(like.shape[2]), int(like.shape[3])
        return functional.interpolate(coarse, size, mode="bilinear")


def _pool_with_attention(level: Tensor, attention: Tensor) -> Tensor:
    level_size = int(level.shape[2])
    if int(attention.shape[2]) % level_size:
        attention = functional.interpolate(attention, (4 * level_size,) * 2, mode="bilinear")
    weights = functional.avg_pool2d(attention, int(attention.shape[2]) // level_size)
    return (level * weights).sum((2, 3)) / weights.sum((2, 3))


def _build_pointwise(input_channels: int, output_channels: int) -> nn.Sequential:
    convolution = nn.Conv2d(input_channels, output_channels, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(output_channels))


def _build_separable(width: int) -> nn.Sequential:
    depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False)
    pointwise = _build_pointwise(width, width)
    return nn.Sequential(nn.ReLU(inplace=True), depthwise, *pointwise, nn.ReLU(inplace=True))


def _build_stem() -> nn.Sequential:
    layers: list[nn.Module] = []
    input_channels = 1
    for channels in _STEM_CHANNELS:
        convolution = nn.Conv2d(input_channels, channels, 3, 2, 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
        input_channels = channels
    return nn.Sequential(*layers)
