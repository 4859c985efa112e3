"""Running a model's graph on batches of images, on a CPU or a GPU."""

from typing import Literal, NamedTuple

import numpy as np
import onnxruntime

from tumorscope.utils.errors import UsageError

Device = Literal["auto", "cpu", "cuda"]
INPUT_NAME = "picture"
OUTPUT_NAMES = ["scores", "map", "strangeness"]
_CUDA_PROVIDER = "CUDAExecutionProvider"
_GPU_BATCH_SIZE = 32


class GraphOutputs(NamedTuple):
    """The graph's outputs for one image."""

    scores: np.ndarray
    """Log-probabilities before calibration."""
    map: np.ndarray
    """(channels, size, size)."""
    ood_score: float


class OnnxBackend:
    """An ONNX Runtime session. It uses one thread per call, and may be called from many.

    Args:
        content: The serialized model.
        device: With 'auto', CUDA is used if the installed ONNX Runtime has it.

    Attributes:
        batch_size: How many images one call to the session takes. On a CPU it is 1, which is
            fastest there and keeps each answer independent of the other images.
    """

    def __init__(self, content: bytes, device: Device = "auto") -> None:
        has_cuda = _CUDA_PROVIDER in onnxruntime.get_available_providers()
        if device == "cuda" and not has_cuda:
            raise UsageError("The device 'cuda' needs the package onnxruntime-gpu.")
        providers: list[str | tuple[str, dict[str, int]]] = ["CPUExecutionProvider"]
        if has_cuda and device != "cpu":
            providers.insert(0, (_CUDA_PROVIDER, {"use_tf32": 0}))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self.session = onnxruntime.InferenceSession(content, options, providers)
        self.has_batch_axis = not isinstance(self.session.get_inputs()[0].shape[0], int)
        uses_gpu = _CUDA_PROVIDER in self.session.get_providers()
        self.batch_size = _GPU_BATCH_SIZE if uses_gpu and self.has_batch_axis else 1

    def run(self, images: np.ndarray) -> list[GraphOutputs]:
        """Return the outputs for each of `images`, which are uint8 (count, size, size)."""
        outputs: list[GraphOutputs] = []
        for start in range(0, len(images), self.batch_size):
            batch = images[start : start + self.batch_size, None].astype(np.float32) / 255
            scores, maps, ood_scores = self.session.run(OUTPUT_NAMES, {INPUT_NAME: batch})
            outputs += map(GraphOutputs, scores, maps, ood_scores.tolist())
        return outputs
