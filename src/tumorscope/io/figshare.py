"""The MATLAB v7.3 slices of the figshare brain tumor set."""

from pathlib import Path

from tumorscope.core.series import Series, convert_to_real
from tumorscope.io.limits import check_size
from tumorscope.utils.errors import InputError

_LABELS = {1: "meningioma", 2: "glioma", 3: "pituitary"}


def read_figshare(path: Path) -> Series:
    """Read the slice at `path`, with its label, patient and mask."""
    import h5py

    if not h5py.is_hdf5(path):
        raise InputError(path, "this is not a MATLAB v7.3 file, as figshare slices are")
    with h5py.File(path, "r") as file:
        if "cjdata" not in file:
            raise InputError(path, "this MATLAB file holds no figshare slice (no 'cjdata')")
        record = file["cjdata"]
        for name in ("image", "tumorMask", "PID", "label"):
            check_size(path, record[name].shape)
        # MATLAB stores columns first.
        return Series(
            convert_to_real(record["image"][()].T)[None],
            encoding="MATLAB",
            patient="".join(chr(int(code)) for code in record["PID"][()].ravel()).strip(),
            label=_LABELS[int(record["label"][()].item())],
            mask=record["tumorMask"][()].T[None] > 0,
        )
