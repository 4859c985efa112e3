// NiiVue, with its drawing put under the viewport's control. This is the only module that imports it.

import { NVImage, Niivue, SLICE_TYPE } from "./vendor/niivue.js";

const SLICE_TYPES = { axial: SLICE_TYPE.AXIAL, coronal: SLICE_TYPE.CORONAL, sagittal: SLICE_TYPE.SAGITTAL, render: SLICE_TYPE.RENDER };
const THREE_PLANES = [
  { sliceType: SLICE_TYPE.AXIAL, position: [0.01, 0.01, 0.48, 0.48] },
  { sliceType: SLICE_TYPE.CORONAL, position: [0.51, 0.01, 0.48, 0.48] },
  { sliceType: SLICE_TYPE.SAGITTAL, position: [0.01, 0.51, 0.48, 0.48] },
];
const MASK_COLORS = { R: [0, 255, 70], G: [0, 170, 200], B: [0, 60, 230], A: [0, 255, 255], I: [0, 1, 2] };
const TEXT_COLOR = [0.62, 0.78, 0.89, 1];
const RULER_COLOR = [0.45, 0.95, 0.6, 1];

export class Renderer extends Niivue {
  /** Called in place of each of NiiVue's own redraws, so that they merge into one frame. */
  onDrawRequest = () => {};
  #keepsVolumeTile = false;

  static async create(canvas) {
    // The drawing buffer is preserved so that the planes can be redrawn without the 3-D tile.
    if (!canvas.getContext("webgl2", { antialias: false, preserveDrawingBuffer: true })) {
      throw new Error("This browser has WebGL 2 turned off or lacks it.");
    }
    const renderer = new Renderer({
      interactive: false,
      logLevel: "error",
      loadingText: "",
      isRadiologicalConvention: true,
      sagittalNoseLeft: true,
      showAllOrientationMarkers: true,
      show3Dcrosshair: true,
      crosshairColor: [0.36, 0.7, 0.94, 0.8],
      crosshairWidthUnit: "mm",
      fontColor: TEXT_COLOR,
      fontSizeScaling: 0,
      rulerWidth: 2,
      rulerColor: RULER_COLOR,
      measureLineColor: RULER_COLOR,
    });
    await renderer.attachToCanvas(canvas, false);
    renderer.setDrawColormap(MASK_COLORS);
    renderer.drawRimOpacity = 1;
    return renderer;
  }

  static decodeImage(buffer, options) {
    return NVImage.loadFromUrl({ url: buffer, name: "image.nii", ...options });
  }

  /** Replace the image and its overlays. */
  setImages(images) {
    this.volumes = [];
    for (const image of images) this.addVolume(image);
  }

  /** Replace the mask, which has one byte per voxel of the image. */
  setMask(mask) {
    this.drawTexture = this.r8Tex(this.drawTexture, this.gl.TEXTURE7, this.back.dims);
    this.drawBitmap = mask;
  }

  /** Draw a straight stroke between two voxels into the mask, with a square brush. */
  paintLine(plane, start, end, value, brushSize) {
    this.opts.penSize = brushSize;
    this.drawPenAxCorSag = SLICE_TYPES[plane];
    this.drawPt(...start, value);
    this.drawPenLine(start, end, value);
  }

  /** Draw one plane, the 3-D view ("render"), or three planes that leave the fourth tile ("all"). */
  drawLayout(layout) {
    this.#keepsVolumeTile = layout === "all";
    this.customLayout = layout === "all" ? THREE_PLANES : null;
    this.opts.sliceType = SLICE_TYPES[layout] ?? SLICE_TYPE.MULTIPLANAR;
    super.drawScene();
    this.#keepsVolumeTile = false;
    this.gl.viewport(0, 0, this.canvas.width, this.canvas.height);
  }

  /** Draw the 3-D view into the fourth tile. */
  drawVolumeTile() {
    const [left, top] = [this.canvas.width, this.canvas.height].map((length) => Math.floor(length / 2));
    const bounds = [left, top, this.canvas.width - left, this.canvas.height - top];
    this.clearBounds(undefined, bounds);
    this.draw3D(bounds);
  }

  /** Return the drawn 2-D tiles, each with its plane, its pixel bounds and its field of view. */
  getPlaneTiles() {
    return this.screenSlices
      .filter(({ axCorSag }) => axCorSag !== SLICE_TYPE.RENDER)
      .map(({ axCorSag, leftTopWidthHeight, leftTopMM, fovMM }) => ({
        plane: Object.keys(SLICE_TYPES).find((name) => SLICE_TYPES[name] === axCorSag),
        bounds: leftTopWidthHeight,
        origin: leftTopMM,
        extent: fovMM,
      }));
  }

  /** Draw a line between canvas pixels [x0, y0, x1, y1], with `text` beside its end. */
  drawLabeledLine(line, text, isRuler) {
    const color = isRuler ? RULER_COLOR : TEXT_COLOR;
    if (isRuler) this.drawMeasurementTool(line, false);
    else this.drawLine(line, 2 * this.uiData.dpr, color);
    this.drawTextRight([line[2] + this.fontPx / 2, line[3]], text, 1, color);
  }

  // A dark backdrop keeps orientation markers and lengths legible on bright tissue.
  drawText(position, text, scale = 1, color = null) {
    const size = this.fontPx * scale;
    if (text) this.drawRect([position[0] - 1, position[1], this.textWidth(size, text) + 2, 1.15 * size], [0, 0, 0, 0.75]);
    super.drawText(position, text, scale, color);
  }

  drawScene() {
    this.onDrawRequest?.();
  }

  clearBounds(mask, bounds) {
    if (bounds || !this.#keepsVolumeTile) return super.clearBounds(mask, bounds);
    const { width, height } = this.canvas;
    super.clearBounds(mask, [0, 0, width, Math.floor(height / 2)]);
    super.clearBounds(mask, [0, 0, Math.floor(width / 2), height]);
  }

  // On every change of image or window, NiiVue runs three shader passes over all voxels, which
  // take seconds without a GPU. Two give gradients that only shaded rendering reads, and one applies
  // the window. Their targets get one pixel per slice, and `refreshLayers` applies the window.
  rgbaTex(texture, unit, dims, isInit) {
    const [image] = this.volumes;
    const isSkipped = dims === image?.hdr.dims || (dims === image?.dimsRAS && unit === this.gl.TEXTURE0);
    return super.rgbaTex(texture, unit, isSkipped ? [3, 1, 1, dims[3]] : dims, isInit);
  }

  refreshLayers(image, layer) {
    super.refreshLayers(image, layer);
    if (layer > 0 || this.opts.is2DSliceShader) return;
    const { gl } = this;
    const colors = applyWindow(image, new Uint32Array(this.colormap("gray").buffer));
    this.volumeTexture = super.rgbaTex(this.volumeTexture, gl.TEXTURE0, image.dimsRAS);
    gl.texSubImage3D(gl.TEXTURE_3D, 0, 0, 0, 0, ...image.dimsRAS.slice(1), gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(colors.buffer));
  }
}

/** Return the color in the 256-entry `palette` of each voxel. The server sends them in RAS order. */
function applyWindow({ img: values, cal_min: low, cal_max: high }, palette) {
  const colors = new Uint32Array(values.length);
  const scale = 256 / (high - low);
  for (let index = 0; index < values.length; index++) {
    const level = (values[index] - low) * scale;
    colors[index] = palette[level > 255 ? 255 : level > 0 ? level | 0 : 0];
  }
  return colors;
}
