"""From a trained network to the one-file model."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from tumorscope.inference.backend import INPUT_NAME, OUTPUT_NAMES
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.inference.model_file import CHECKSUM_KEY, CHECKSUM_LENGTH, compute_checksum
from tumorscope.models.ood_detector import OodDetector, combine_ood_scores, extract_ood_features
from tumorscope.models.registry import Network
from tumorscope.recipes.schema import Recipe
from tumorscope.training.weights import fits_half_precision
from tumorscope.utils.errors import UsageError
from tumorscope.utils.files import write_bytes

OPSET = 17
BATCH_AXIS = "batch"


class ExportWrapper(nn.Module):
    """The network as `predict` runs it: with its mirrored second pass and its `detectors`."""

    def __init__(self, network: Network, detectors: Sequence[OodDetector], *, mirror: bool) -> None:
        super().__init__()
        self.network = network
        self.detectors = nn.ModuleList(detectors)
        self.mirror = mirror

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        if self.mirror:
            images = torch.cat([images, images.flip(3)])
        output = self.network(images)
        scores = output.log_probabilities
        maps = output.map
        ood_scores = scores[:, 0]
        if self.detectors:
            features = extract_ood_features(images, output.features)
            ood_scores = combine_ood_scores(list(self.detectors), features)  # type: ignore[arg-type]
        if self.mirror:
            scores = torch.stack(scores.chunk(2)).mean(0).log_softmax(1)
            ood_scores = torch.stack(ood_scores.chunk(2)).mean(0)
            original_maps, mirrored_maps = maps.chunk(2)
            maps = (original_maps + mirrored_maps.flip(3)) / 2
        return scores, maps, ood_scores


def export_onnx(
    network: Network, detectors: Sequence[OodDetector], recipe: Recipe
) -> onnx.ModelProto:
    """Return the graph of `network` and its `detectors`, with a batch axis, as `recipe` runs it."""
    size = recipe.preprocess.size
    wrapper = ExportWrapper(network, detectors, mirror=recipe.network.mirror_pass).cpu().eval()
    buffer = io.BytesIO()
    try:
        with warnings.catch_warnings(action="ignore"):
            # The tracing exporter is several times faster, and writes no source paths in the file.
            torch.onnx.export(
                wrapper,
                (torch.rand(1, 1, size, size),),
                buffer,  # type: ignore[arg-type]
                input_names=[INPUT_NAME],
                output_names=OUTPUT_NAMES,
                dynamic_axes={name: {0: BATCH_AXIS} for name in (INPUT_NAME, *OUTPUT_NAMES)},
                opset_version=OPSET,
                dynamo=False,
            )
    except RuntimeError as error:
        raise UsageError(
            f"'{recipe.network.encoder}' cannot be exported to ONNX: {str(error)[:300]}"
        ) from error
    model = onnx.load_from_string(buffer.getvalue())
    if network.body.exports_half_weights:
        _halve_weights(model.graph)
    return model


def write_model(model: onnx.ModelProto, metadata: ModelMetadata, path: Path) -> None:
    """Write `model` with `metadata` and a checksum to `path`."""
    del model.metadata_props[:]
    helper.set_model_props(model, metadata.to_properties() | {CHECKSUM_KEY: "0" * CHECKSUM_LENGTH})
    content = model.SerializeToString()
    write_bytes(path, content[:-CHECKSUM_LENGTH] + compute_checksum(content))


def _halve_weights(graph: onnx.GraphProto) -> None:
    """Store weights at half precision. ONNX Runtime widens them once, when it loads the file."""
    weight_names = {node.input[1] for node in graph.node if node.op_type in ("Conv", "Gemm")}
    casts = []
    for tensor in graph.initializer:
        values = numpy_helper.to_array(tensor)
        if tensor.name in weight_names and values.size > 1024 and fits_half_precision(values):
            name = tensor.name
            half_name = f"{name}.half"
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), half_name))
            casts.append(helper.make_node("Cast", [half_name], [name], to=onnx.TensorProto.FLOAT))
    for cast in casts:
        graph.node.insert(0, cast)
