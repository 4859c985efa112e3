import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from tumorscope.datasets.phantoms import CLASSES, generate_phantom
from tumorscope.transforms.background import Background, locate_slice, restore_volume
from tumorscope.transforms.margins import trim_margins
from tumorscope.transforms.preprocessing import Preprocessing, preprocess_slice

SEEDS = st.integers(0, 10_000)


def generate_slice(seed=0, size=160):
    return generate_phantom(CLASSES[seed % 4], np.random.default_rng(seed), size)[0]


def find_air(pixels):
    contours, _ = cv2.findContours(np.uint8(pixels > 20), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return cv2.drawContours(np.zeros_like(pixels), contours, -1, 1, cv2.FILLED) == 0


def paste_on_page(pixels, left, top, level=255):
    page = np.full((top + len(pixels) + 60, 500), level, np.uint8)
    page[top : top + len(pixels), left : left + pixels.shape[1]] = pixels
    return cv2.putText(page, "Figure 2. Axial MRI", (20, top - 15), cv2.FONT_HERSHEY_PLAIN, 1.5, 0)


def plot_slices(slices, colormap="gray"):
    """Return a Matplotlib figure with titles, axes and a color bar, and the first slice's box."""
    canvas = FigureCanvasAgg(figure := Figure())
    for index, pixels in enumerate(slices, 1):
        axes = figure.add_subplot(1, len(slices), index, title="T1")
        image = axes.imshow(pixels, cmap=colormap)
    figure.colorbar(image)
    canvas.draw()
    page = cv2.cvtColor(np.asarray(canvas.buffer_rgba()), cv2.COLOR_RGBA2GRAY)
    x, y, width, height = figure.axes[0].get_window_extent().bounds
    return page, (x, len(page) - y - height, width, height)


@given(SEEDS, st.sampled_from([1, 4, 257, 0.01]), st.integers(0, 12), st.sampled_from([0, 255]))
def test_an_ordinary_slice_is_only_trimmed(seed, gain, frame_width, frame_level):
    pixels = np.pad(generate_slice(seed), frame_width, constant_values=frame_level)
    pixels = cv2.putText(pixels, "R", (frame_width, 25), cv2.FONT_HERSHEY_PLAIN, 1, 255)
    pixels = np.float32(pixels * gain) if gain < 1 else pixels.astype(np.uint16) * gain
    located = locate_slice(pixels)
    left, top, content = trim_margins(pixels)
    assert (located.background, located.left, located.top) == (Background.DARK, left, top)
    assert np.array_equal(located.pixels, content)


@given(SEEDS, st.integers(0, 340), st.integers(40, 200), st.integers(215, 255))
def test_a_slice_on_a_page_keeps_its_image_and_page_coordinates(seed, left, top, level):
    pixels = generate_slice(seed)
    expected = preprocess_slice(pixels, Preprocessing())
    actual = preprocess_slice(paste_on_page(pixels, left, top, level), Preprocessing())
    assert actual.background is Background.PAGE and actual.background.problem is None
    assert np.array_equal(actual.image, expected.image)
    assert actual.to_slice - expected.to_slice == pytest.approx(
        np.array([[0, 0, left], [0, 0, top]])
    )


@pytest.mark.parametrize("colormap", ["gray", "viridis"])
def test_a_plot_is_cropped_to_its_axes(colormap):
    page, box = plot_slices([generate_slice()], colormap)
    located = locate_slice(page)
    assert located.background is Background.PAGE
    assert (located.left, located.top, *located.pixels.shape[::-1]) == pytest.approx(box, abs=4)


def test_a_plot_of_two_slices_is_named():
    page, _ = plot_slices([generate_slice(0), generate_slice(1)])
    assert "several images" in locate_slice(page).background.problem


@given(SEEDS, st.sampled_from([np.uint8, np.int16, np.float32]))
def test_an_inverted_slice_gives_the_same_image(seed, dtype):
    pixels = generate_slice(seed)
    expected = preprocess_slice(pixels, Preprocessing())
    actual = preprocess_slice((255 - pixels).astype(dtype), Preprocessing())
    assert actual.background is Background.INVERTED
    assert np.abs(actual.image.astype(int) - expected.image).max() <= 1
    assert np.array_equal(actual.to_slice, expected.to_slice)


@given(SEEDS)
def test_a_head_masked_to_white_is_named_and_not_inverted(seed):
    pixels = generate_slice(seed)
    pixels[find_air(pixels)] = 255
    located = locate_slice(pixels)
    assert "background is light" in located.background.problem
    assert np.array_equal(located.pixels, trim_margins(pixels)[2])


def test_a_volume_is_inverted_back_and_its_background_noise_is_named():
    slices = np.stack([generate_slice(seed) for seed in range(8)])
    restored, background = restore_volume(slices)
    assert restored is slices and background is Background.DARK
    restored, background = restore_volume(255 - slices)
    assert np.array_equal(restored, slices) and background is Background.INVERTED
    noise = np.random.default_rng(0).integers(0, 220, slices.shape, np.uint8)
    noisy = np.where([find_air(pixels) for pixels in slices], noise, slices)
    assert "background noise" in restore_volume(noisy)[1].problem
    assert restore_volume(noise)[1] is Background.DARK


@given(
    arrays(np.uint8, array_shapes(min_dims=2, max_dims=2, max_side=9)),
    st.integers(1, 40),
    st.integers(1, 40),
)
def test_any_block_pattern_gives_a_region_of_the_input(blocks, row_count, column_count):
    pixels = np.kron(blocks, np.ones((row_count, column_count), np.uint8))
    located = locate_slice(pixels)
    height, width = located.pixels.shape
    region = pixels[located.top : located.top + height, located.left : located.left + width]
    if located.background is Background.INVERTED:
        region = pixels.max() - region
    assert located.pixels.size and np.array_equal(located.pixels, region)
