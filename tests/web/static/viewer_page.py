"""The viewer's page, as the tests operate and observe it."""

import csv
import io
import zipfile

from playwright.sync_api import expect

# The center and the count of the pixels that have the color of a compartment's outline.
FIND_OUTLINE = """([canvas, [red, green, blue]]) => {
  const { width, height } = canvas;
  const context = new OffscreenCanvas(width, height).getContext("2d");
  context.drawImage(canvas, 0, 0);
  const { data } = context.getImageData(0, 0, width, height);
  let [x, y, count] = [0, 0, 0];
  for (let index = 0; index < width * height; index++) {
    const [r, g, b] = data.subarray(4 * index);
    if (Math.hypot(r - red, g - green, b - blue) > 12) continue;
    [x, y, count] = [x + (index % width), y + Math.floor(index / width), count + 1];
  }
  const box = canvas.getBoundingClientRect();
  const scale = box.width / width;
  return count ? [box.left + (scale * x) / count, box.top + (scale * y) / count] : null;
}"""
READ_PIXEL = """([x, y]) => {
  const canvas = document.getElementById("canvas");
  const { left, top } = canvas.getBoundingClientRect();
  const context = new OffscreenCanvas(1, 1).getContext("2d");
  context.drawImage(canvas, Math.round(left - x), Math.round(top - y));
  return context.getImageData(0, 0, 1, 1).data[0];
}"""
OUTLINE_COLORS = {"core": [255, 170, 60], "edema": [70, 200, 230]}


class ViewerPage:
    def __init__(self, page):
        self.page = page

    def expect(self, selector):
        return expect(self.page.locator(selector))

    def add_files(self, contents):
        """Choose files, given as their content by name."""
        files = [{"name": name, "mimeType": "", "buffer": data} for name, data in contents.items()]
        self.page.set_input_files("#files", files)

    def add_directory(self, directory):
        self.page.set_input_files("#folder", directory)

    def wait_for_image(self, pane="primary"):
        self.expect("#placeholder").to_be_hidden()
        self.expect(f"#{pane}-pane canvas").to_have_attribute("aria-busy", "false")

    def find_outline(self, compartment="core", pane="primary"):
        """Return the page coordinates of the outline's center, or `None` if none is drawn."""
        self.wait_for_image(pane)
        canvas = self.page.query_selector(f"#{pane}-pane canvas")
        return self.page.evaluate(FIND_OUTLINE, [canvas, OUTLINE_COLORS[compartment]])

    def get_brightness(self, point):
        """Return the red value of the primary canvas at the page coordinates `point`."""
        self.wait_for_image()
        return self.page.evaluate(READ_PIXEL, list(point))

    def get_canvas_center(self):
        # The viewer follows a change of layout one frame later.
        self.page.evaluate(
            "new Promise((f) => requestAnimationFrame(() => requestAnimationFrame(f)))"
        )
        box = self.page.locator("#canvas").bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def drag(self, start, end, button="left"):
        self.page.mouse.move(*start)
        self.page.mouse.down(button=button)
        self.page.mouse.move(*end)
        self.page.mouse.up(button=button)

    def download(self):
        with self.page.expect_download() as download:
            self.page.click("#download")
        return zipfile.ZipFile(io.BytesIO(download.value.path().read_bytes()))


def read_table(archive, name="findings.csv"):
    return list(csv.DictReader(io.StringIO(archive.read(name).decode())))
