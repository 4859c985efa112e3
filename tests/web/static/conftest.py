"""One Chromium for each module. Each test gets a profile and a server of its own."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from web.static.viewer_page import ViewerPage
from web.support import TIMEOUT_SECONDS, serve_in_thread

from tumorscope.web.app import STATIC_DIRECTORY, create_app

CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome")
SOFTWARE_WEBGL = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]

expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


@pytest.fixture(scope="module", autouse=True)
def require_bundle():
    if not (STATIC_DIRECTORY / "vendor/niivue.js").is_file():
        report = pytest.fail if os.environ.get("CI") else pytest.skip
        report("needs npm, and then `python hatch_build.py`")


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, CHROMIUM_NAMES)), None)
    if path is None and not os.environ.get("CI"):
        pytest.skip("needs Chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=SOFTWARE_WEBGL)


@pytest.fixture
def address(threshold_model):
    with serve_in_thread(create_app(threshold_model)) as port:
        yield f"http://127.0.0.1:{port}/"


@pytest.fixture
def open_viewer(browser):
    """Opens pages, and checks at the end that none threw or made an outside request."""
    contexts = []
    problems = []

    def open_page(address, *, has_niivue=True, **options):
        context = browser.new_context(**{"viewport": {"width": 900, "height": 560}} | options)
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)
        contexts.append(context)
        page = context.new_page()
        if not has_niivue:
            page.route("**/vendor/niivue.js", lambda route: route.fulfill(status=404))
        page.on("pageerror", problems.append)
        allowed = (address, "blob:", "data:")
        page.on("request", lambda item: item.url.startswith(allowed) or problems.append(item.url))
        page.goto(address)
        return ViewerPage(page)

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []
