"""Patches that make training faster on a CPU."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tumorscope.models.encoders import is_frozen_batch_norm

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


def retain_freed_memory() -> None:
    """Keep glibc from unmapping large tensors, since faulting them in again slows every step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


@contextmanager
def fuse_frozen_layers(network: nn.Module) -> Iterator[None]:
    """Fold each frozen normalization of `network` into its convolution, which saves a pass."""
    replaced: list[tuple[nn.Module, str, nn.Module]] = []
    for parent in list(network.modules()):
        # Only in these blocks is a convolution known to feed the layer declared after it.
        if not any(family in type(parent).__module__ for family in ("efficientnet", "mobilenet")):
            continue
        children: list[tuple[str, Any]] = list(parent.named_children())
        for (conv_name, conv), (norm_name, norm) in pairwise(children):
            if type(conv) is nn.Conv2d and is_frozen_batch_norm(norm):
                fused = fuse_conv_bn_eval(conv.eval(), norm.eval()).requires_grad_(False)
                replaced += [(parent, conv_name, conv), (parent, norm_name, norm)]
                setattr(parent, conv_name, fused)
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))
    try:
        yield
    finally:
        for parent, name, module in replaced:
            setattr(parent, name, module)


@contextmanager
def run_strided_depthwise_in_float32(network: nn.Module) -> Iterator[None]:
    """Exempt those layers of `network` from bf16, whose slow backward pass cancels every gain."""

    def forward_in_float32(forward: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return forward(inputs.float()).to(inputs.dtype)

    layers: list[Any] = [
        layer
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d) and layer.groups > 1 and max(layer.stride) > 1
    ]
    for layer in layers:
        layer.forward = partial(forward_in_float32, layer.forward)
    try:
        yield
    finally:
        for layer in layers:
            del layer.forward
