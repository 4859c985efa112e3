"""The build hook that bundles the viewer's npm libraries into the package.

It runs for wheels, source archives and editable installs. `python hatch_build.py` runs it alone.
"""

import hashlib
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

VENDOR_DIRECTORY = "src/tumorscope/web/static/vendor"
# Each of these is one ES module without imports, so no JavaScript bundler is needed.
MODULES = {"niivue.js": "@niivue/niivue/dist/index.js", "fflate.js": "fflate/esm/browser.js"}
NPM_TIMEOUT_SECONDS = 300


def bundle_libraries(root: Path) -> None:
    """Copy the libraries of `root`'s package-lock.json into the package, unless they are there.

    Raises:
        OSError: npm is missing, or the package directory is not writable.
        subprocess.SubprocessError: npm failed or timed out.
    """
    vendor_directory = root / VENDOR_DIRECTORY
    stamp_path = vendor_directory / "lock.sha256"
    lock_hash = hashlib.sha256((root / "package-lock.json").read_bytes()).hexdigest()
    if stamp_path.exists() and stamp_path.read_text() == lock_hash:
        return
    npm = shutil.which("npm")
    if npm is None:
        raise FileNotFoundError("npm is not on PATH")
    with tempfile.TemporaryDirectory() as install_directory:
        for name in ("package.json", "package-lock.json"):
            shutil.copy(root / name, install_directory)
        options = ["--ignore-scripts", "--omit=optional", "--no-audit", "--no-fund"]
        options += ["--no-update-notifier", "--fetch-retries=0", "--loglevel=error"]
        subprocess.run(
            [npm, "ci", *options], cwd=install_directory, check=True, timeout=NPM_TIMEOUT_SECONDS
        )
        packages = Path(install_directory, "node_modules")
        vendor_directory.mkdir(parents=True, exist_ok=True)
        for name, module_path in MODULES.items():
            shutil.copyfile(packages / module_path, vendor_directory / name)
        (vendor_directory / "LICENSES.txt").write_bytes(collect_licenses(root, packages))
    stamp_path.write_text(lock_hash)


def collect_licenses(root: Path, packages: Path) -> bytes:
    """Return the license texts of NiiVue and of the libraries that are compiled into it."""
    # NiiVue's npm package has no license file, so the text from its repository is kept here.
    paths = {"@niivue/niivue": root / "licenses/niivue.txt"}
    for path in sorted([*packages.glob("*/*"), *packages.glob("@*/*/*")]):
        if path.stem.lower() == "license":
            paths[path.parent.relative_to(packages).as_posix()] = path
    return b"\n".join(
        f"==== {name} ====\n\n".encode() + path.read_bytes() for name, path in paths.items()
    )


class BundleHook(BuildHookInterface):
    """Bundles the libraries where it can. Without them, only the viewer's images are missing."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        try:
            bundle_libraries(Path(self.root))
        except (OSError, subprocess.SubprocessError) as error:
            self.app.display_warning(
                f"NiiVue was not bundled ({error}), so the viewer cannot show images."
            )
        build_data["artifacts"].append(f"/{VENDOR_DIRECTORY}")


if __name__ == "__main__":
    try:
        bundle_libraries(Path(__file__).parent)
    except (OSError, subprocess.SubprocessError) as error:
        raise SystemExit(f"NiiVue was not bundled: {error}") from None
