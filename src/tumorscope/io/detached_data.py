"""Locating the voxel data of a detached NRRD or MetaImage header."""

from pathlib import Path, PurePosixPath

from tumorscope.utils.errors import InputError


def locate_data_file(header_path: Path, name: str) -> Path:
    """Return the data file `name` of a detached header.

    A header may come from an upload, so `name` must not leave the header's directory.
    """
    relative = PurePosixPath(name.replace("\\", "/"))
    if len(relative.parts) != 1 or ":" in name or relative.name in ("", ".."):
        raise InputError(header_path, "its data file must be in the same directory as the header")
    if name.startswith("LIST") or "%" in name:
        raise InputError(header_path, "its voxels are split over several files; save it as one")
    data_path = header_path.with_name(relative.name)
    if not data_path.is_file():
        raise InputError(header_path, f"its data file {relative.name} is not beside it")
    return data_path
