"""Every recipe key, with its default and its limits."""

from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator, model_validator

from tumorscope.recipes.network_kinds import NETWORK_TRAITS, NetworkTraits
from tumorscope.transforms.preprocessing import Preprocessing

Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=1)]
Amount = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _normalize_choice(cls, value: Any, info: ValidationInfo) -> Any:
        is_choice = get_origin(cls.model_fields[str(info.field_name)].annotation) is Literal
        return value.strip().lower() if is_choice and isinstance(value, str) else value


class Data(Section):
    negative_class: str | None = None
    class_map: dict[str, str] = {}
    mask_labels: list[int] = []
    outline_unmasked: bool = True
    shares: list[Positive] = []
    slice_step_mm: Amount = 2.0
    three_planes: bool = True
    maskless_controls: bool = True


class Split(Section):
    method: Literal["grouped", "released", "random"] = "grouped"
    folds: Annotated[int, Field(ge=2, le=100)] = 5
    validation: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    validation_from_test: bool = False
    group_validation: bool = True
    seed: Annotated[int, Field(ge=0)] = 0


class Preprocess(Section):
    size: Annotated[int, Field(ge=32, le=1024)] = 160
    crop_to_head: bool = True
    denoise: Literal["none", "gaussian", "nlm"] = "none"
    align: bool = False
    scaling: Literal["tissue", "unit", "zscore", "imagenet"] = "tissue"

    def settings(self) -> Preprocessing:
        """Return the part done before the network; `scaling` is the network's first layer."""
        return Preprocessing(**self.model_dump(exclude={"scaling"}))


class Cnn(Section):
    filters: Annotated[list[Count], Field(min_length=1)] = [32, 64, 128, 256]
    convolutions: Count = 1
    kernel: Literal[1, 3, 5, 7] = 3
    stride: Literal[1, 2] = 1
    padding: Literal["same", "valid"] = "same"
    pooling: Literal["max", "min", "average"] = "max"
    activation: Literal["relu", "sigmoid", "tanh"] = "relu"
    batch_norm: bool = False


class Network(Section):
    kind: Literal["lesion", "classifier", "cnn", "features"] = "lesion"
    encoder: str = "mobilenetv2_100.ra_in1k"
    pretrained: bool = True
    weights: str | None = None
    frozen_stride: Literal[0, 2, 4, 8, 16, 32] = 2
    decoder_channels: Annotated[int, Field(ge=8, le=512)] = 48
    wide_reading: bool = False
    outline_stride: Literal[2, 4] = 4
    head: Literal["dense", "svm", "lda", "knn", "tree", "bayes", "logistic"] = "dense"
    dense: list[Count] = []
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.2
    drop_path: Annotated[float, Field(ge=0, lt=1)] = 0.0
    mirror_pass: bool = True

    @property
    def traits(self) -> NetworkTraits:
        return NETWORK_TRAITS[self.kind]


class Augment(Section):
    flip: bool = True
    rotation: Annotated[float, Field(ge=0, le=180)] = 10
    zoom: Annotated[float, Field(ge=0, lt=1)] = 0.1
    shear: Annotated[float, Field(ge=0, le=45)] = 5
    shift: Share = 0.05
    elastic: Share = 0.0
    brightness: tuple[Amount, Amount] = (0.9, 1.4)
    gamma: Amount = 0.2
    contrast: Share = 0.0
    remap: Share = 0.0
    sharpen: Share = 0.0
    bias_field: Share = 0.2
    noise: Share = 0.1
    blur: Share = 0.1
    text: Share = 0.05
    vessels: Share = 0.0
    fat_suppression: Share = 0.0
    skull_strip: Share = 0.08
    add_skull: Share = 0.0
    white_matter_spots: Share = 0.0
    paint_out: Share = 0.08
    graft: bool = False
    decoy: Share = 0.06
    paste: Share = 0.12
    mimics: Share = 0.4
    fade: Share = 0.04

    @property
    def inference_gain(self) -> float:
        """The factor that brings an ordinary image into the range of `brightness`."""
        low, high = sorted(self.brightness)
        return 1.0 if low <= 1 <= high else (low + high) / 2


class Training(Section):
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    epochs: Count = 12
    steps: Count | None = None
    min_epoch_steps: Count = 50
    batch_size: Annotated[int, Field(ge=2, le=4096)] = 16
    optimizer: Literal["adamw", "adam", "sgd", "rmsprop"] = "adamw"
    rate: Positive = 1.5e-3
    head_rate_factor: Positive = 2.0
    momentum: Share = 0.9
    beta1: Share | None = None
    weight_decay: Amount = 0.02
    schedule: Literal["one_cycle", "constant", "plateau", "piecewise"] = "one_cycle"
    drop_factor: Annotated[float, Field(gt=0, le=1)] = 0.1
    patience: Count = 10
    pieces: list[tuple[Count, Amount]] = []
    stop_after: Count | None = None
    keep: Literal["last", "best"] = "last"
    first_scale: Annotated[float, Field(ge=0.25, le=1)] = 0.52
    balance: Share = 0.5
    lookalikes: Share = 0.5
    faint_lesions: Annotated[int, Field(ge=1, le=100)] = 1
    sequence_weights: tuple[Positive, Positive, Positive, Positive] = (1, 1, 1, 1)
    type_doubt: Share = 0.0
    skip_copies: bool = True
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    mixed_precision: bool = True
    cuda_graph: bool = True
    tracker: Literal["none", "wandb"] = "none"


class Distillation(Section):
    teacher: str | None = None
    weight: Amount = 1.0


class Thresholds(Section):
    min_confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.9
    tolerated_error: Annotated[float, Field(gt=0, le=0.5)] = 0.01
    target_sensitivity: Annotated[float, Field(gt=0, le=1)] | None = None


class Recipe(Section):
    """Everything that decides what a run learns. See docs/recipes.md."""

    description: str = ""
    data: Data = Data()
    split: Split = Split()
    preprocess: Preprocess = Preprocess()
    network: Network = Network()
    cnn: Cnn = Cnn()
    augment: Augment = Augment()
    training: Training = Training()
    distillation: Distillation = Distillation()
    thresholds: Thresholds = Thresholds()
    search: dict[str, Annotated[list[Any], Field(min_length=1)]] = {}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.network.traits.outlines_lesions and (
            self.preprocess.size % 32 or self.preprocess.size < 64
        ):
            raise ValueError("a lesion network needs a preprocess.size of 64, 96, 128, ...")
        if self.training.schedule == "piecewise" and not self.training.pieces:
            raise ValueError("a piecewise schedule needs training.pieces")
        if self.distillation.teacher and not self.network.traits.outlines_lesions:
            raise ValueError("distillation.teacher needs a lesion network")
        return self
