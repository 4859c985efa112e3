// One canvas: it draws a scan in a view state, and maps pointer positions to points in the scan.

import { showNotice } from "./dom.js";
import { PLANES, findOccupiedSlices, measureDistance } from "./planes.js";

// Ray casting is the slowest part of a frame, so the 3-D tile waits for a pause in the input.
const VOLUME_TILE_DELAY_MS = 250;
const MASK_OPACITY = 0.22;
const SCALE_BAR_MM = 10;

export class Viewport {
  /** The server's description of the scan's grid, or null while nothing is shown. */
  view = null;
  occupiedSlices = null;
  #renderer = null;
  #getScene;
  #images = [];
  #hasNewImages = false;
  #hasNewMask = false;
  #isFramePending = false;
  #volumeTileTimer = null;

  /** `getScene` returns what to draw: { state, layout, showsOutline }. */
  constructor(canvas, getScene) {
    this.canvas = canvas;
    this.#getScene = getScene;
    canvas.addEventListener("webglcontextlost", () => showNotice("The browser has reset its graphics. Reload the page to see images; the list and the corrections are kept."));
  }

  /** Load NiiVue and attach it. The error's message says what is missing. */
  initialize() {
    this.ready ??= import("./renderer.js")
      .catch(() => {
        throw new Error("NiiVue was not bundled with this install. Install Node.js with npm, and then install tumorscope again.");
      })
      .then(async ({ Renderer }) => {
        this.#renderer = await Renderer.create(this.canvas);
        this.#renderer.onDrawRequest = () => this.requestDraw();
      });
    return this.ready;
  }

  /** Decode NIfTI buffers for `showImages`. */
  async decodeImages(imageBuffer, heatMapBuffer) {
    await this.initialize();
    const { decodeImage } = this.#renderer.constructor;
    const heatMap = heatMapBuffer && decodeImage(heatMapBuffer, { colormap: "inferno", opacity: 0.4 });
    return Promise.all([decodeImage(imageBuffer), heatMap].filter(Boolean));
  }

  showImages(view, images) {
    this.view = view;
    this.#images = images;
    this.#hasNewImages = true;
    this.requestDraw();
  }

  showMask(mask) {
    this.mask = mask;
    this.occupiedSlices = findOccupiedSlices(mask, this.view.shape);
    this.#hasNewMask = true;
    this.requestDraw();
  }

  /** Release the scan. */
  clear() {
    this.view = this.mask = this.occupiedSlices = null;
    this.#images = [];
    if (this.#renderer?.volumes.length) this.#renderer.volumes = [];
    this.canvas.ariaBusy = "true";
  }

  paintLine(plane, start, end, value, brushSize) {
    this.#renderer.drawBitmap = this.mask;
    this.#renderer.paintLine(plane, start, end, value, brushSize);
    this.#hasNewMask = true;
    this.requestDraw();
  }

  getIntensity(voxel) {
    return this.#images[0].getValue(...voxel);
  }

  requestDraw() {
    if (this.#isFramePending || !this.view) return;
    this.#isFramePending = true;
    this.canvas.ariaBusy = "true";
    requestAnimationFrame(() => {
      try {
        if (this.view) this.#drawFrame();
      } finally {
        this.#isFramePending = false;
      }
    });
  }

  /** Return the 2-D tile under a client position, or undefined. */
  findTile({ clientX, clientY }) {
    const [x, y] = this.#convertToCanvas(clientX, clientY);
    return this.#renderer.getPlaneTiles().find(({ bounds: [left, top, width, height] }) => x >= left && x <= left + width && y >= top && y <= top + height);
  }

  /** Return `depthPoint`, moved within the plane of `tile` to a client position. */
  locatePoint(tile, { clientX, clientY }, depthPoint) {
    const [x, y] = this.#convertToCanvas(clientX, clientY);
    const [left, top, width, height] = tile.bounds;
    const { horizontal, vertical } = PLANES[tile.plane];
    return depthPoint
      .with(horizontal, tile.origin[0] + ((x - left) / width) * tile.extent[0])
      .with(vertical, tile.origin[1] + (1 - (y - top) / height) * tile.extent[1]);
  }

  #convertToCanvas(clientX, clientY) {
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    return [((clientX - left) / width) * this.canvas.width, ((clientY - top) / height) * this.canvas.height];
  }

  #drawFrame() {
    const { state, layout, showsOutline } = this.#getScene();
    const renderer = this.#renderer;
    const { view } = this;
    this.#uploadTextures(state, showsOutline);
    renderer.scene.crosshairPos = renderer.vox2frac(state.voxel);
    renderer.scene.pan2Dxyzmm = [...state.center.map((value) => -value * state.zoom), state.zoom];
    renderer.scene.renderAzimuth = state.azimuth;
    renderer.scene.renderElevation = state.elevation;
    renderer.drawOpacity = showsOutline ? MASK_OPACITY : 0;
    const fieldOfView = Math.max(...view.shape.map((length, axis) => length * view.spacing[axis]));
    const tilePixels = Math.min(this.canvas.clientWidth, this.canvas.clientHeight) / (layout === "all" ? 2 : 1);
    renderer.opts.crosshairWidth = view.is_volume ? fieldOfView / tilePixels / state.zoom : 0;
    renderer.opts.crosshairGap = (24 * fieldOfView) / tilePixels / state.zoom;
    renderer.opts.isOrientationTextVisible = view.is_oriented;
    renderer.opts.isOrientCube = view.is_oriented;
    renderer.drawLayout(layout);
    this.#drawAnnotations(state);

    clearTimeout(this.#volumeTileTimer);
    this.canvas.ariaBusy = "false";
    if (layout !== "all") return;
    const drawVolumeTile = () => this.view && !this.#isFramePending && renderer.drawVolumeTile();
    if (state.isRotating) renderer.drawVolumeTile();
    else this.#volumeTileTimer = setTimeout(drawVolumeTile, VOLUME_TILE_DELAY_MS);
  }

  #uploadTextures(state, showsOutline) {
    const renderer = this.#renderer;
    const [image, heatMap] = this.#images;
    const [low, high] = this.getWindow(state);
    const heatMapOpacity = showsOutline ? 0.4 : 0;
    const hasNewColors = image.cal_min !== low || image.cal_max !== high || (heatMap && heatMap.opacity !== heatMapOpacity);
    Object.assign(image, { cal_min: low, cal_max: high });
    if (heatMap) heatMap.opacity = heatMapOpacity;
    if (this.#hasNewImages) {
      renderer.setImages(this.#images);
      renderer.clearBounds();
      renderer.setMask(this.mask);
    } else if (hasNewColors) {
      renderer.updateGLVolume();
    }
    if (this.#hasNewImages || this.#hasNewMask) {
      renderer.drawBitmap = this.mask;
      renderer.refreshDrawing(false);
    }
    this.#hasNewImages = this.#hasNewMask = false;
  }

  /** Return the [low, high] intensities that `state` shows as black and white. */
  getWindow(state) {
    const [low, high] = this.view.sequence.window;
    const [width, level] = state.window;
    return [low + (high - low) * (level - width / 2), low + (high - low) * (level + width / 2)];
  }

  #drawAnnotations({ ruler, voxel }) {
    const tiles = this.#renderer.getPlaneTiles();
    const project = ({ plane, bounds: [left, top, width, height], origin, extent }, point) => [
      left + ((point[PLANES[plane].horizontal] - origin[0]) / extent[0]) * width,
      top + (1 - (point[PLANES[plane].vertical] - origin[1]) / extent[1]) * height,
    ];
    const nativeTile = tiles.find(({ plane }) => plane === this.view.plane);
    if (nativeTile && this.view.unit === "mm") {
      const [left, top, width, height] = nativeTile.bounds;
      const margin = this.#renderer.fontPx;
      const length = (SCALE_BAR_MM / Math.abs(nativeTile.extent[0])) * width;
      const y = top + height - margin;
      this.#renderer.drawLabeledLine([left + margin, y, left + margin + length, y], `${SCALE_BAR_MM} mm`, false);
    }
    const rulerTile = tiles.find(({ plane }) => plane === ruler?.plane);
    if (rulerTile && voxel[PLANES[ruler.plane].normal] === ruler.sliceIndex) {
      const text = `${measureDistance(this.view, ruler.start, ruler.end).toFixed(1)} ${this.view.unit}`;
      this.#renderer.drawLabeledLine([...project(rulerTile, ruler.start), ...project(rulerTile, ruler.end)], text, true);
    }
  }
}
