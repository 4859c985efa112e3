"""Train, judge and run brain-tumor classifiers on MRI. Research software, not a medical device.

>>> import tumorscope
>>> tumorscope.load().predict("scan.dcm").label
'glioma'
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tumorscope.api.audit import audit
    from tumorscope.api.compare import compare
    from tumorscope.api.evaluate import evaluate
    from tumorscope.api.fetch import fetch
    from tumorscope.api.predict import predict
    from tumorscope.api.reproduce import reproduce
    from tumorscope.api.track import track
    from tumorscope.api.train import train
    from tumorscope.api.tune import tune
    from tumorscope.api.vote import vote
    from tumorscope.inference.backend import Device
    from tumorscope.inference.finding import Finding
    from tumorscope.inference.model import Model
    from tumorscope.io.in_memory import Volume
    from tumorscope.measurement.lesions import Lesion
    from tumorscope.reporting.finding_tables import to_table
    from tumorscope.runs.directory import Run
    from tumorscope.utils.errors import InputError, TumorscopeError, UsageError

# ONNX Runtime reads this once, on import. Otherwise it stores a device ID and sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__version__ = "0.5.1"
__all__ = [
    "Finding",
    "InputError",
    "Lesion",
    "Model",
    "Run",
    "TumorscopeError",
    "UsageError",
    "Volume",
    "audit",
    "compare",
    "evaluate",
    "fetch",
    "load",
    "predict",
    "reproduce",
    "to_table",
    "track",
    "train",
    "tune",
    "vote",
]

# Names load on first use, so that `--help` and `predict` never pay for what they do not need.
_MODULES = {
    "Finding": "inference.finding",
    "Lesion": "measurement.lesions",
    "Model": "inference.model",
    "Run": "runs.directory",
    "Volume": "io.in_memory",
    "to_table": "reporting.finding_tables",
    **dict.fromkeys(("InputError", "TumorscopeError", "UsageError"), "utils.errors"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tumorscope' has no attribute '{name}'")
    module = _MODULES.get(name, f"api.{name}")
    if name not in _MODULES and name != "predict":
        # The other commands may import Matplotlib, PyTorch or the Hugging Face client.
        importlib.import_module("tumorscope.utils.library_caches").redirect_library_caches()
    return getattr(importlib.import_module(f"tumorscope.{module}"), name)


def load(model: "str | os.PathLike[str] | None" = None, *, device: "Device" = "auto") -> "Model":
    """Open a model.

    Args:
        model: A model file or a run directory. The default is the shipped model.
        device: Where to run it. 'auto' uses a GPU if ONNX Runtime has one.
    """
    return __getattr__("Model")(model, device=device)
