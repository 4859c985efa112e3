"""The viewer's main path in Firefox, which Playwright cannot drive as Debian builds it."""

import os
import shutil
import subprocess
import zipfile

import numpy as np
import pytest
from web.static.viewer_page import FIND_OUTLINE, OUTLINE_COLORS, read_table
from web.support import TIMEOUT_SECONDS, encode_slice, save_study, serve_in_thread, wait_until

from tumorscope.web.app import create_app

FIREFOX = shutil.which("firefox-esr")
pytestmark = pytest.mark.skipif(
    not (FIREFOX and shutil.which("Xvfb")) and not os.environ.get("CI"),
    reason="needs firefox-esr and Xvfb on PATH",
)


class FirefoxPage:
    def __init__(self, driver, download_directory):
        self.driver = driver
        self.download_directory = download_directory

    def find(self, selector):
        return self.driver.find_element("css selector", selector)

    def wait_for_text(self, selector, expected):
        script = "return document.querySelector(arguments[0])?.textContent ?? ''"
        try:
            wait_until(lambda: expected in self.driver.execute_script(script, [selector]))
        except AssertionError:
            pytest.fail(f"{selector} lacks '{expected}' in:\n{self.find('body').text}")

    def add_files(self, paths):
        self.find("#files").send_keys("\n".join(map(str, paths)))

    def find_outline(self):
        is_drawn = "return document.querySelector('#canvas[aria-busy=false]') !== null"
        wait_until(lambda: self.driver.execute_script(is_drawn))
        arguments = [self.find("#canvas"), OUTLINE_COLORS["core"]]
        return self.driver.execute_script(
            f"return ({FIND_OUTLINE})(arguments)", arguments, sandbox=None
        )

    def download(self, name):
        self.find("#download").click()
        wait_until(lambda: zipfile.is_zipfile(self.download_directory / name))
        return zipfile.ZipFile(self.download_directory / name)


@pytest.fixture
def display(monkeypatch):
    """Firefox has WebGL only with an X display."""
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        monkeypatch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
        yield
        server.terminate()


@pytest.fixture
def firefox(display, tmp_path, monkeypatch):
    from marionette_driver.marionette import Marionette

    # Firefox ignores services.settings.server without this, and polls Mozilla's.
    monkeypatch.setenv("MOZ_REMOTE_SETTINGS_DEVTOOLS", "1")
    preferences = {
        "services.settings.server": "data:,#remote-settings-dummy/v1",
        "webgl.force-enabled": True,
        "browser.download.folderList": 2,
        "browser.download.dir": str(tmp_path),
        "browser.download.alwaysOpenPanel": False,
    }
    driver = Marionette(
        bin=FIREFOX,
        port=0,
        prefs=preferences,
        gecko_log=str(tmp_path / "firefox.log"),
        workspace=str(tmp_path),
        startup_timeout=TIMEOUT_SECONDS,
    )
    profile = driver.instance.profile
    try:
        driver.start_session({"strictFileInteractability": False})
        driver.set_window_rect(width=1000, height=700)
        yield FirefoxPage(driver, tmp_path)
    finally:
        driver.cleanup()
        profile.cleanup()


def test_adding_correcting_reloading_and_downloading(firefox, threshold_model, tmp_path):
    study = save_study(tmp_path / "study")
    (tmp_path / "a.png").write_bytes(encode_slice())
    with serve_in_thread(create_app(threshold_model)) as port:
        firefox.driver.navigate(f"http://127.0.0.1:{port}/")
        firefox.add_files([tmp_path / "a.png"])
        firefox.wait_for_text("#activity", "Read 1 of 1")
        firefox.add_files(study.iterdir())
        firefox.wait_for_text("#activity", "Read 2 of 2")
        firefox.find("#list").send_keys("n")
        firefox.wait_for_text("#core-volume", "5.18 ml")
        firefox.driver.refresh()
        firefox.wait_for_text("#readout", "Axial slice 9")
        firefox.find("#list").send_keys("ve")
        x, y = np.round(firefox.find_outline()).astype(int).tolist()
        finger = firefox.driver.actions.sequence("pointer", "finger", {"pointerType": "touch"})
        finger.pointer_move(x - 20, y).pointer_down().pointer_move(x + 20, y).pointer_up().perform()
        firefox.wait_for_text("#core-volume", "3.74 ml")
        assert firefox.find_outline() is None
        with firefox.download("tumorscope-results.zip") as archive:
            reviews = [row["review"] for row in read_table(archive, "manifest.csv")]
        assert reviews == ["unreviewed", "corrected", "corrected"]
    firefox.wait_for_text("#connection", "The server has stopped")
    with firefox.download("tumorscope-findings.zip") as archive:
        assert [row["core_volume_ml"] for row in read_table(archive)] == ["", "3.744"]
