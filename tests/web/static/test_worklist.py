"""The list in a browser. Most of these pages lack NiiVue, whose shaders are slow to compile."""

import threading

import pytest
from web.static.viewer_page import read_table
from web.support import TIMEOUT_SECONDS, encode_slice, serve_in_thread

from tumorscope.web.app import create_app

MARKUP = "<img src=x onerror=document.title='hit'>.png"
SELECTED_NAME = "#list [aria-selected=true] .name"


def build_slices(indices):
    return {f"{index}.png": encode_slice(has_lesion=index % 2) for index in indices}


@pytest.fixture
def release_scan(threshold_model, monkeypatch):
    """Holds back each scan whose name starts with 'slow', until it is called with that name."""
    events = {name: threading.Event() for name in ("slow.png", "slow-9.png", "slow-10.png")}
    read = threshold_model.read

    def read_slowly(source):
        assert source.name not in events or events[source.name].wait(TIMEOUT_SECONDS)
        return read(source)

    monkeypatch.setattr(threshold_model, "read", read_slowly)
    yield lambda name: events[name].set()
    for event in events.values():
        event.set()


def test_scans_accumulate_survive_a_reload_and_are_cleared_only_on_request(
    list_temporary_files, address, open_viewer
):
    viewer = open_viewer(address, has_niivue=False)
    viewer.expect("#placeholder").to_contain_text("NiiVue was not bundled")
    viewer.expect("#retention").to_contain_text("until you clear the list or the server exits")
    viewer.add_files(build_slices(range(20, 0, -1)))
    viewer.expect("#activity").to_have_text("Read 20 of 20")
    viewer.add_files(build_slices([21, 22]))
    viewer.add_files({"notes.txt": b"hello"})
    viewer.expect("#activity").to_have_text("Read 22 of 23 · 1 could not be read")
    viewer.expect("#counts span").to_have_text(["11 glioma", "11 no tumor", "1 unreadable"])
    names = [*build_slices(range(1, 23)), "notes.txt"]
    assert [row["path"] for row in read_table(viewer.download())] == names

    viewer.page.click("#list li:nth-child(7)")
    viewer.page.reload()
    viewer.expect("#list .name").to_have_text(names)
    viewer.expect(SELECTED_NAME).to_have_text("7.png")
    other_viewer = open_viewer(address, has_niivue=False)
    other_viewer.expect("#retention").not_to_be_empty()
    other_viewer.expect("#list li").to_have_count(0)

    viewer.page.click("#clear")
    viewer.expect("#list li").to_have_count(0)
    assert not list_temporary_files()
    viewer.page.reload()
    viewer.expect("#retention").not_to_be_empty()
    viewer.expect("#list li").to_have_count(0)


def test_findings_and_corrections_outlive_the_server(threshold_model, open_viewer, release_scan):
    with serve_in_thread(create_app(threshold_model)) as port:
        viewer = open_viewer(f"http://127.0.0.1:{port}/", has_niivue=False)
        viewer.add_files(build_slices([1, 2]) | {"slow.png": encode_slice()})
        viewer.expect("#activity").to_have_text("Read 2 of 3")
        viewer.page.click("#reject_lesion-1")
        viewer.expect(".banner").to_contain_text("Corrected: no tumor")
        viewer.page.context.set_offline(True)
        viewer.expect("#connection").to_contain_text("The server has stopped")
        release_scan("slow.png")
    viewer.page.context.set_offline(False)
    archive = viewer.download()
    rows = [(row["path"], row["label"], row["review"]) for row in read_table(archive)]
    assert rows == [("1.png", "notumor", "corrected"), ("2.png", "notumor", "unreviewed")]
    assert any(name.startswith("masks/1-") for name in archive.namelist())

    viewer.add_files(build_slices([3]))
    viewer.expect("#activity").to_contain_text("Waiting to send 1 file")
    with serve_in_thread(create_app(threshold_model), port):
        viewer.expect("#activity").to_have_text("Read 3 of 4 · 1 could not be read")
        viewer.page.reload()
        viewer.expect("#list .answer").to_contain_text(
            ["Corrected", "No tumor found", "Not read: the server stopped", "glioma"]
        )
        viewer.add_files({"slow.png": encode_slice()})
        viewer.expect("#activity").to_have_text("Read 4 of 4")


def test_a_correction_waits_for_a_lost_connection(address, open_viewer):
    viewer = open_viewer(address, has_niivue=False)
    viewer.add_files(build_slices([1]))
    viewer.expect("#label").to_have_value("glioma")
    viewer.page.context.set_offline(True)
    viewer.page.select_option("#label", "meningioma")
    viewer.expect("#connection").to_be_visible()
    viewer.page.context.set_offline(False)
    viewer.expect("#list .answer").to_have_text("✎ Corrected: meningioma")
    viewer.page.once("dialog", lambda dialog: dialog.dismiss())
    viewer.page.click("#clear")
    assert read_table(viewer.download())[0]["label"] == "meningioma"


def test_order_focus_and_selection_hold_while_a_batch_loads(address, open_viewer, release_scan):
    viewer = open_viewer(address, has_niivue=False)
    page = viewer.page
    page.select_option("#sort", "suspicion")
    viewer.add_files({"a.png": encode_slice(has_lesion=False)})
    viewer.expect("#activity").to_have_text("Read 1 of 1")
    viewer.add_files({"slow-10.png": encode_slice(False), "slow-9.png": encode_slice()})
    viewer.expect("#activity").to_have_text("Read 1 of 3")
    release_scan("slow-9.png")
    viewer.expect("#list .suspicion").to_have_text(["9%", "97%", ""])
    viewer.expect("#list .name").to_have_text(["a.png", "slow-9.png", "slow-10.png"])
    assert "notumor" not in page.inner_text("body").lower()
    page.focus("#sort")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowDown")
    viewer.expect(SELECTED_NAME).to_have_text("slow-9.png")
    release_scan("slow-10.png")
    viewer.expect("#list .name").to_have_text(["slow-9.png", "a.png", "slow-10.png"])
    viewer.expect(SELECTED_NAME).to_have_text("slow-9.png")
    viewer.expect("#list").to_be_focused()
    page.keyboard.press("Tab")
    assert not page.evaluate("document.querySelector('nav').contains(document.activeElement)")
    page.focus("#sort")
    page.keyboard.press("n")
    viewer.expect(SELECTED_NAME).to_have_text("a.png")
    viewer.expect("#sort").to_have_value("suspicion")


def test_names_stay_text_and_show_what_tells_them_apart(address, open_viewer):
    viewer = open_viewer(address, has_niivue=False, viewport={"width": 390, "height": 700})
    names = [MARKUP, *(f"site/{patient}/{'long' * 20}/scan.png" for patient in ("p1", "p2"))]
    viewer.add_files(dict.fromkeys(names, encode_slice()))
    viewer.expect("#list .name").to_have_text([MARKUP, "p1/…/scan.png", "p2/…/scan.png"])
    viewer.expect("#finding").to_contain_text(MARKUP)
    viewer.page.keyboard.press("ArrowRight")
    viewer.expect("#finding").to_contain_text("longlong")
    assert viewer.page.title() == "tumorscope" and viewer.page.locator("img").count() == 0
    assert viewer.page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_wrong_token_is_named_and_the_right_one_survives_a_reload(threshold_model, open_viewer):
    with serve_in_thread(create_app(threshold_model, token="right")) as port:
        viewer = open_viewer(f"http://127.0.0.1:{port}/", has_niivue=False)
        viewer.expect("#sign-in").to_contain_text("This server needs its token.")
        viewer.add_files(build_slices([1]))
        viewer.page.fill("#token", "wröng ✓")
        viewer.page.keyboard.press("Enter")
        viewer.expect("#sign-in").to_contain_text("That token is wrong")
        viewer.page.fill("#token", "right")
        viewer.page.keyboard.press("Enter")
        viewer.expect("#activity").to_have_text("Read 1 of 1")
        viewer.page.reload()
        viewer.expect("#retention").not_to_be_empty()
        viewer.expect("#sign-in").to_be_hidden()
