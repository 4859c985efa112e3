import os

from tumorscope.utils.library_caches import redirect_library_caches


def test_only_directories_that_the_user_has_not_set_up_are_redirected(tmp_path, monkeypatch):
    (tmp_path / ".cache" / "huggingface").mkdir(parents=True)
    home = dict.fromkeys(("HOME", "USERPROFILE"), str(tmp_path))
    environment = home | {"TUMORSCOPE_CACHE": str(tmp_path / "ours"), "TORCH_HOME": "theirs"}
    monkeypatch.setattr(os, "environ", environment)
    redirect_library_caches()
    assert "HF_HOME" not in environment and environment["TORCH_HOME"] == "theirs"
    assert environment["MPLCONFIGDIR"] == str(tmp_path / "ours" / "libraries" / "matplotlib")
