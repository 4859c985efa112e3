"""The result of a prediction."""

import base64
import copy
import html
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Any, Literal

import cv2
import numpy as np
from PIL import Image

from tumorscope.core.label_map import LabelMap
from tumorscope.core.series import Series
from tumorscope.core.study import Study
from tumorscope.inference.finding_pixels import (
    FindingPixels,
    PackedArray,
    build_slice_layers,
    compute_slice_checksum,
)
from tumorscope.inference.finding_text import describe_finding_lines
from tumorscope.measurement.lesions import Lesion
from tumorscope.metrics.summary import NOTICE, SCHEMA_VERSION
from tumorscope.transforms.overlays import SliceLayers, encode_layers, render_layers
from tumorscope.utils.errors import TumorscopeError

Status = Literal["ok", "uncertain", "rejected", "error"]
Detection = Literal["tumor", "no_tumor", "uncertain"]
_VOLUME_KEYS = ("series", "slices")
_VOLUME_LESION_KEYS = (
    "key_slice",
    "center_mm",
    "volume_ml",
    "axial_diameters_mm",
    "bidimensional_product_mm2",
)
_OVERLAY_SIZE = 512
_HEAT_THUMBNAIL_SIZE = (32, 32)


@dataclass(frozen=True)
class DeferredPixels:
    """For a finding that was read from disk: a function that computes it again, with its pixels."""

    predict_again: Callable[[], "Finding"]

    def __reduce__(self) -> tuple[Any, ...]:
        # The function holds a model, which cannot be pickled.
        return type(None), ()


@dataclass(frozen=True)
class Finding:
    """The result for one image, volume or study."""

    path: str
    kind: Literal["slice", "volume"]
    status: Status
    message: str
    label: str | None = None
    probabilities: dict[str, float] | None = None
    tumor_probability: float | None = None
    lesions: list[Lesion] | None = None
    """Largest first. `None` if the model cannot localize, or gave no label."""
    series: str | None = None
    slices: int | None = None
    detection: Detection | None = None
    """Whether there is a tumor, whatever the doubt about its type. `None` without a label."""
    sequences: list[str] = field(default_factory=list)
    """The sequences that were used."""
    core_volume_ml: float | None = None
    whole_volume_ml: float | None = None
    """`None` where the sequences or the model cannot show that compartment."""

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Finding":
        """Return the finding whose `to_dict()` is `content`. It has no mask and no overlay."""
        values = {item.name: content[item.name] for item in fields(cls) if item.name in content}
        if values.get("lesions") is not None:
            values["lesions"] = [Lesion(**lesion) for lesion in values["lesions"]]
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object that the command line and the HTTP API print."""
        content = {"schema_version": SCHEMA_VERSION, **asdict(self), "notice": NOTICE}
        if self.kind == "slice":
            for key in _VOLUME_KEYS:
                del content[key]
            for lesion in content["lesions"] or ():
                for key in _VOLUME_LESION_KEYS:
                    del lesion[key]
        return content

    @property
    def key_slice(self) -> int:
        """The index of the slice to show first: the largest lesion's, or else the middle one."""
        return (self.lesions[0].key_slice or 0) if self.lesions else (self.slices or 0) // 2

    @property
    def mask(self) -> np.ndarray | None:
        """A new array with 0 outside lesions and n inside `lesions[n - 1]`, on the input's grid.

        It is (rows, columns) for an image, and in the order of a NIfTI array for a volume.
        It is `None` if the model outlined nothing because it cannot, or gave no label.
        """
        pixels = self._get_pixels()
        return None if pixels is None else pixels.to_input_order(pixels.mask)

    @property
    def compartments(self) -> np.ndarray | None:
        """Like `mask`, with 1 for the core and 2 for the rest of the whole tumor."""
        pixels = self._get_pixels()
        return None if pixels is None else pixels.to_input_order(pixels.compartments)

    @property
    def overlay(self) -> Image.Image | None:
        """The key slice with its outlines, or `None` if the input could not be read.

        A finding from a batch keeps no intensities, so this reads its input again.
        """
        pixels = self._get_pixels()
        if pixels is None:
            return None
        image = render_layers(pixels.load_key_layers(self.path), _OVERLAY_SIZE)
        return Image.fromarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB))

    def with_pixels(self, pixels: FindingPixels | DeferredPixels) -> "Finding":
        """Return a copy whose `mask`, `compartments` and `overlay` come from `pixels`."""
        finding = copy.copy(self)
        # Not a field, so that comparison, `asdict` and the JSON schema leave it out.
        object.__setattr__(finding, "_pixels", pixels)
        return finding

    def _get_pixels(self) -> FindingPixels | None:
        pixels = getattr(self, "_pixels", None)
        if isinstance(pixels, DeferredPixels):
            pixels = pixels.predict_again()._get_pixels()
            object.__setattr__(self, "_pixels", pixels)
        return pixels

    def _repr_html_(self) -> str:
        try:
            pixels = self._get_pixels()
            jpeg = b"" if pixels is None else encode_layers(pixels.load_key_layers(self.path))
        except TumorscopeError:
            jpeg = b""
        image = ""
        if jpeg:
            source = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
            image = f'<img src="{source}" alt="Slice {self.key_slice}">'
        summary, *details = map(html.escape, describe_finding_lines(self))
        items = "".join(f"<li>{line.strip()}</li>" for line in details)
        return (
            f'<div style="display:flex;flex-wrap:wrap;gap:1em;align-items:start">{image}'
            f"<div><p>{summary}</p><ul>{items}</ul><small>{NOTICE}</small></div></div>"
        )


@dataclass(frozen=True)
class PredictionResult:
    """A finding with the pixels behind it, for overlays and exports. Arrays match `scan.slices`."""

    finding: Finding
    scan: Series | None = field(default=None, repr=False)
    mask: np.ndarray | None = field(default=None, repr=False)
    """0 outside lesions, and n inside the nth."""
    heat: np.ndarray | None = field(default=None, repr=False)
    """A plain classifier's heat map, from 0 to 255. It is no outline."""
    compartments: LabelMap | None = field(default=None, repr=False)
    """Core and whole tumor, from a model that outlines lesions."""
    study: Study | None = field(default=None, repr=False)
    """Every series that was used. `scan` is its primary series."""
    load_scan: Callable[[], Series] | None = field(default=None, repr=False)
    """Reads `scan` again. It must hold no pixels itself."""

    def get_layers(self, index: int) -> SliceLayers:
        """Return slice `index` of `scan` with its outlines or its heat map."""
        if self.scan is None:
            raise ValueError(f"{self.finding.path} has no pixels")
        return build_slice_layers(self.scan, index, self.mask, self.compartments, self.heat)

    def to_finding(self) -> Finding:
        """Return `finding` with compressed masks, and without a reference to `scan`.

        The key slice is kept only if there is no `load_scan` to read it again.
        """
        scan = self.scan
        if scan is None:
            return self.finding
        key_slice = self.finding.key_slice
        pixels = FindingPixels(
            None if self.mask is None else PackedArray.from_array(self.mask),
            None if self.compartments is None else PackedArray.from_array(self.compartments.values),
            scan.geometry,
            len(scan.frames) == 1,
            key_slice,
        )
        if self.load_scan is None:
            # The copy lets go of the volumes, of which the layers are views.
            pixels = replace(pixels, key_layers=copy.deepcopy(self.get_layers(key_slice)))
            return self.finding.with_pixels(pixels)
        heat = None
        if self.heat is not None:
            heat = cv2.resize(
                self.heat[key_slice], _HEAT_THUMBNAIL_SIZE, None, 0, 0, cv2.INTER_AREA
            )
        checksum = compute_slice_checksum(scan.slices[key_slice])
        pixels = replace(pixels, load_scan=self.load_scan, checksum=checksum, heat=heat)
        return self.finding.with_pixels(pixels)
