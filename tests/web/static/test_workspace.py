"""The images, their navigation and their correction, in a browser with software WebGL."""

import re

import numpy as np
import pytest
from helpers import build_dicom, generate_head, read_rows, save_dicom
from web.support import (
    LARGE_CORE,
    LARGE_WHOLE,
    encode_slice,
    generate_voxels,
    save_study,
    serve_in_thread,
)

import tumorscope
from tumorscope.datasets.manifest import read_manifest
from tumorscope.datasets.rows import read_row
from tumorscope.inference.finding import Finding, PredictionResult
from tumorscope.io.images import encode_png
from tumorscope.web.app import create_app


@pytest.fixture
def model_address(model):
    with serve_in_thread(create_app(model)) as port:
        yield f"http://127.0.0.1:{port}/"


def open_study(viewer, directory, layout="axial"):
    viewer.add_directory(directory)
    viewer.page.select_option("#layout", layout)
    viewer.wait_for_image()


def test_views_are_oriented_navigable_and_remembered(address, open_viewer, tmp_path):
    viewer = open_viewer(address)
    page = viewer.page
    open_study(viewer, save_study(tmp_path / "study"), "all")
    assert viewer.find_outline("edema")
    # The lesion is on the patient's right, in front, and high: top left in all three planes.
    for layout in ("sagittal", "coronal", "axial"):
        page.select_option("#layout", layout)
        assert np.less(viewer.find_outline(), viewer.get_canvas_center()).all()
    viewer.expect("#readout").to_contain_text("Axial slice 9 (0 to 15) · Value 250")

    lesion = viewer.find_outline()
    page.mouse.move(*lesion)
    for _ in range(25):
        page.mouse.wheel(0, -12)
    viewer.expect("#slice").to_have_value("12")
    assert viewer.find_outline() is None and viewer.find_outline("edema")
    page.click("#key-slice")
    viewer.expect("#slice").to_have_value("9")
    page.mouse.move(*lesion)
    page.keyboard.down("Control")
    page.mouse.wheel(0, -200)
    page.keyboard.up("Control")
    viewer.expect("#readout").to_contain_text("1.5×")
    assert viewer.find_outline() == pytest.approx(lesion, abs=2)

    page.focus("#window")
    page.keyboard.press("ArrowUp")
    page.keyboard.press("s")
    viewer.expect("#sequence-FLAIR").to_have_attribute("aria-pressed", "true")
    remembered = page.inner_text("#readout")
    viewer.add_files({"a.png": encode_slice()})
    viewer.expect("#activity").to_have_text("Read 2 of 2")
    page.keyboard.press("n")
    viewer.expect("#slice-control").to_be_hidden()
    assert np.less(viewer.find_outline(), viewer.get_canvas_center()).all()
    page.keyboard.press("p")
    viewer.expect("#readout").to_have_text(remembered)
    page.reload()
    viewer.expect("#readout").to_have_text(remembered)
    assert "slice 10" in remembered and viewer.find_outline() == pytest.approx(lesion, abs=2)
    page.keyboard.press("o")
    assert viewer.find_outline() is None
    # The lesion's 250 is the top of the default window, and the middle of one twice as high.
    inside_lesion = np.add(lesion, 6).tolist()
    assert viewer.get_brightness(inside_lesion) == 255
    page.fill("#window", "2")
    page.fill("#level", "1")
    assert viewer.get_brightness(inside_lesion) == pytest.approx(128, abs=2)


def test_the_ruler_and_the_brush_act_where_the_pointer_is(address, open_viewer, tmp_path):
    viewer = open_viewer(address)
    page = viewer.page
    open_study(viewer, save_study(tmp_path / "study"))
    # The core's center is 2.5 + 5 rows of 4 mm and 9 columns of 3 mm from the image's center.
    page.keyboard.press("m")
    viewer.drag(viewer.find_outline(), viewer.get_canvas_center())
    viewer.expect("#readout").to_contain_text("Ruler")
    length = float(re.search(r"Ruler (\S+) mm", page.inner_text("#readout"))[1])
    assert length == pytest.approx(np.hypot(30, 27), abs=1.5)

    viewer.expect("#core-volume").to_have_text("Core: 5.18 ml")
    page.keyboard.press("e")
    page.fill("#brush", "9")
    page.mouse.click(*viewer.find_outline())
    viewer.expect("#core-volume").to_have_text("Core: 3.74 ml")
    assert viewer.find_outline() is None
    page.keyboard.press("b")
    page.fill("#brush", "3")
    target = np.add(viewer.get_canvas_center(), [40, 40])
    page.mouse.click(*target)
    viewer.expect("#core-volume").to_have_text("Core: 4.18 ml")
    assert viewer.find_outline() == pytest.approx(target, abs=5)
    for _ in range(2):
        page.keyboard.press("Control+z")
    viewer.expect("#core-volume").to_have_text("Core: 5.18 ml")
    viewer.expect("#undo").to_be_disabled()


def test_corrections_are_exported_and_trained_on(model_address, open_viewer, manifest, tmp_path):
    viewer = open_viewer(model_address)
    page = viewer.page
    viewer.add_files({"a.png": encode_png(generate_head("notumor")[0])})
    viewer.wait_for_image()
    page.click("button[data-tool=paint]")
    page.mouse.click(*viewer.get_canvas_center())
    viewer.expect("#changes").to_contain_text("25 pixels added")
    page.select_option("#label", "meningioma")
    viewer.expect("#changes").to_contain_text("to meningioma")
    rows = read_rows(manifest)[::5]
    page.set_input_files("#files", [manifest.parent / row["path"] for row in rows])
    viewer.expect("#activity").to_have_text(f"Read {len(rows) + 1} of {len(rows) + 1}")
    viewer.download().extractall(tmp_path / "export")

    exported = tmp_path / "export/manifest.csv"
    corrected = read_manifest(exported).rows[0]
    assert (corrected.label, read_row(corrected)[1].core.sum()) == ("meningioma", 25)
    settings = {"training.steps": 1, "training.batch_size": 2, "preprocess.size": 64}
    run = tumorscope.train(exported, init="shipped", out=tmp_path / "run", settings=settings)
    assert corrected.path in {row["path"] for row in read_rows(run.folder / "splits.csv")}


def test_two_dates_are_linked_and_show_their_change(address, open_viewer, tmp_path):
    viewer = open_viewer(address)
    page = viewer.page
    open_study(viewer, save_study(tmp_path / "first", (LARGE_CORE,), (LARGE_WHOLE,)))
    viewer.add_directory(save_study(tmp_path / "second"))
    viewer.expect("#activity").to_have_text("Read 2 of 2")
    page.focus("#compare")
    page.select_option("#compare", label="second")
    viewer.expect("#total-change").to_contain_text("4.32 ml → 5.18 ml (+20.0%), grown")
    assert viewer.find_outline() and viewer.find_outline(pane="secondary")
    page.click("#comparison .locate:has-text('new')")
    assert viewer.find_outline() is None and viewer.find_outline(pane="secondary")
    page.click("#end-comparison")
    viewer.expect("#secondary-pane").to_be_hidden()
    viewer.expect("#patient").not_to_have_value("")


def test_a_heat_map_is_drawn_on_a_sagittal_16_bit_slice(
    address, open_viewer, threshold_model, monkeypatch, tmp_path
):
    def predict_heat(name, study):
        heat = 255 * (study.primary.slices == study.primary.slices.min()).astype(np.uint8)
        finding = Finding(name, "slice", "ok", "most like glioma", "glioma")
        return PredictionResult(finding, study.primary, heat=heat)

    monkeypatch.setattr(threshold_model, "predict_study", predict_heat)
    pixels = generate_voxels()[8].astype(np.uint16) * 400
    pixels[16:24, 16:24] = 0
    dataset = build_dicom(pixels, ImageOrientationPatient=[0, 1, 0, 0, 0, -1])
    viewer = open_viewer(address)
    viewer.page.set_input_files("#files", save_dicom(tmp_path / "a.dcm", dataset))
    viewer.expect("#readout").to_contain_text("A heat map, not an outline")
    center = viewer.get_canvas_center()
    assert viewer.get_brightness(center) > 50
    viewer.page.click("#outline")
    assert viewer.get_brightness(center) == 0
    assert viewer.get_brightness([center[0] + 60, center[1]]) > 100


def test_a_swipe_scrolls_the_page_and_a_pinch_zooms_the_image(address, open_viewer, tmp_path):
    viewport = {"width": 390, "height": 800}
    viewer = open_viewer(address, viewport=viewport, has_touch=True, is_mobile=True)
    page = viewer.page
    open_study(viewer, save_study(tmp_path / "study"))
    session = page.context.new_cdp_session(page)

    def move_fingers(*paths):
        for step, points in enumerate(zip(*(np.linspace(*path, 6) for path in paths), strict=True)):
            touches = [{"x": x, "y": y} for x, y in np.array(points).tolist()]
            event = {"type": "touchMove" if step else "touchStart", "touchPoints": touches}
            session.send("Input.dispatchTouchEvent", event)
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    x, y = viewer.get_canvas_center()
    scroll_position = page.evaluate("scrollY")
    move_fingers([(x - 30, y), (x - 60, y)], [(x + 30, y), (x + 60, y)])
    viewer.expect("#readout").to_contain_text("2.0×")
    assert page.evaluate("[scrollY, visualViewport.scale]") == [scroll_position, 1]
    readout = page.inner_text("#readout")
    move_fingers([(x, y), (x, y - 150)])
    page.wait_for_function("(start) => scrollY > start + 50", arg=scroll_position)
    viewer.expect("#readout").to_have_text(readout)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
