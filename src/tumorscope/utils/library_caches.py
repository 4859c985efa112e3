"""Keeping what other libraries write inside tumorscope's cache directory."""

import os
from pathlib import Path

from tumorscope.utils.files import get_cache_directory


def redirect_library_caches() -> None:
    """Point Matplotlib, PyTorch and the Hugging Face client at subdirectories of our cache.

    They read these variables on import. A directory that the user has configured, or that the
    library already has, stays in use, so existing settings and downloaded weights are kept.
    """
    home = os.path.expanduser("~")
    cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path(home, ".cache"))
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or Path(home, ".config"))
    local_app_data = Path(os.environ.get("LOCALAPPDATA") or config_home)
    matplotlib_directories = [
        config_home / "matplotlib",
        local_app_data / "matplotlib",
        Path(home, ".matplotlib"),
    ]
    redirections: list[tuple[str, str, list[Path]]] = [
        ("MPLCONFIGDIR", "matplotlib", matplotlib_directories),
        ("HF_HOME", "huggingface", [cache_home / "huggingface"]),
        ("TORCH_HOME", "torch", [cache_home / "torch"]),
        ("TORCHINDUCTOR_CACHE_DIR", "torchinductor", []),
        ("TRITON_CACHE_DIR", "triton", []),
    ]
    for variable, name, default_directories in redirections:
        if not any(map(os.path.isdir, default_directories)):
            os.environ.setdefault(variable, str(get_cache_directory() / "libraries" / name))
