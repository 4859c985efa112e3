"""Several model files joined into one that votes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import compose, helper, numpy_helper

from tumorscope.inference.backend import INPUT_NAME, OUTPUT_NAMES
from tumorscope.inference.metadata import ModelMetadata
from tumorscope.inference.model_file import ModelFile
from tumorscope.metrics.calibration import Calibration
from tumorscope.training.export import BATCH_AXIS, OPSET
from tumorscope.utils.errors import UsageError

# In a hard vote, this much of the mean probability breaks ties. It never outweighs a vote.
_TIE_BREAK = 0.5
_MAP_PREFERENCE = ("none", "heat", "lesion")


class _GraphBuilder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def add_node(
        self, operator: str, *inputs: str | np.ndarray, name: str = "", **attributes: Any
    ) -> str:
        """Append a node whose `inputs` are value names or constants, and return its output."""
        input_names = []
        for value in inputs:
            if not isinstance(value, str):
                constant = numpy_helper.from_array(value, f"constant{len(self.constants)}")
                self.constants.append(constant)
                value = constant.name
            input_names.append(value)
        name = name or f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, input_names, [name], **attributes))
        return name

    def add_resize(self, source: str, size: int, name: str = "") -> str:
        leading = self.add_node("Shape", source, end=2)
        shape = self.add_node("Concat", leading, np.array([size, size], np.int64), axis=0)
        return self.add_node("Resize", source, "", "", shape, name=name, mode="linear")


def join_models(paths: list[Path], *, hard: bool) -> tuple[onnx.ModelProto, ModelMetadata]:
    """Return the graph and the uncalibrated metadata of a vote.

    Args:
        paths: The members' model files. They may differ in size, but in no other preprocessing.
        hard: Count the members' labels. Otherwise their probabilities are averaged.
    """
    models = [ModelFile(path) for path in paths]
    members = [model.metadata for model in models]
    largest = max(members, key=lambda member: member.preprocessing.size)
    size = largest.preprocessing.size
    for path, member in zip(paths, members, strict=True):
        is_compatible = replace(member.preprocessing, size=size) == largest.preprocessing
        is_compatible &= member.classes == largest.classes
        if not is_compatible or member.negative_class != largest.negative_class:
            raise UsageError(
                f"{path} differs from the others in classes, cropping, denoising or alignment."
            )
    best_map = max(members, key=lambda m: (_MAP_PREFERENCE.index(m.map), len(m.compartments)))
    builder = _GraphBuilder()
    votes = []
    maps = []
    ood_scores = []
    for number, (path, member) in enumerate(zip(paths, members, strict=True)):
        prefix = f"member{number}/"
        graph = compose.add_prefix(onnx.load(path), prefix).graph
        scores, member_map, ood_score = (prefix + name for name in OUTPUT_NAMES)
        builder.add_resize(INPUT_NAME, member.preprocessing.size, prefix + INPUT_NAME)
        builder.nodes += graph.node
        builder.constants += graph.initializer
        vote = builder.add_node("Exp", scores)
        if hard:
            tie_break = builder.add_node("Mul", vote, np.array(_TIE_BREAK / len(paths), np.float32))
            vote = builder.add_node("Add", builder.add_node("Hardmax", vote), tie_break)
        votes.append(vote)
        threshold = np.array(member.ood_rejection_threshold, np.float32)
        ood_scores.append(builder.add_node("Sub", ood_score, threshold))
        if (member.map, member.compartments) == (best_map.map, best_map.compartments):
            maps.append(builder.add_resize(member_map, size // 4))
    shares = builder.add_node("Add", builder.add_node("Mean", *votes), np.array(1e-6, np.float32))
    builder.add_node("LogSoftmax", builder.add_node("Log", shares), name=OUTPUT_NAMES[0])
    builder.add_node("Mean", *maps, name=OUTPUT_NAMES[1])
    builder.add_node("Mean", *ood_scores, name=OUTPUT_NAMES[2])
    batch = BATCH_AXIS if all(model.backend.has_batch_axis for model in models) else 1
    image = helper.make_tensor_value_info(
        INPUT_NAME, onnx.TensorProto.FLOAT, [batch, 1, size, size]
    )
    outputs = [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in OUTPUT_NAMES]
    model = helper.make_model_gen_version(
        helper.make_graph(builder.nodes, "vote", [image], outputs, builder.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    margins = [member.ood_warning_threshold - member.ood_rejection_threshold for member in members]
    return model, replace(
        largest,
        map=best_map.map,
        compartments=best_map.compartments,
        ood_warning_threshold=float(np.mean(margins)),
        ood_rejection_threshold=0.0,
        calibration=Calibration(),
        trained_on_planes=all(member.trained_on_planes for member in members),
        holds_training_features=any(member.holds_training_features for member in members),
        training_hashes=np.concatenate([member.training_hashes for member in members]),
    )
