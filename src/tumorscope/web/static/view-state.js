// How one scan is being looked at. It is remembered per scan for as long as the tab is open.

import { PLANES, clamp } from "./planes.js";

const KEY_PREFIX = "tumorscope.view.";
const MAX_ZOOM = 16;

export class ViewState {
  isRotating = false;
  ruler = null;
  #id;
  #view;

  /** Restore the state of scan `id`, or start at the key voxel of its `view`. */
  constructor(id, view) {
    this.#id = id;
    this.#view = view;
    this.voxel = view.key_voxel;
    this.sequence = view.sequences[0].name;
    this.reset();
    Object.assign(this, JSON.parse(sessionStorage.getItem(KEY_PREFIX + id)), { isRotating: false });
  }

  static forget(id) {
    sessionStorage.removeItem(KEY_PREFIX + id);
  }

  save() {
    sessionStorage.setItem(KEY_PREFIX + this.#id, JSON.stringify(this));
  }

  reset() {
    // `windows` holds [width, level] by sequence, as fractions of the sequence's default window.
    Object.assign(this, { zoom: 1, center: [0, 0, 0], windows: {}, azimuth: 150, elevation: 20, ruler: null });
  }

  moveSlice(plane, offset) {
    const { normal, direction } = PLANES[plane];
    this.voxel = this.voxel.with(normal, clamp(this.voxel[normal] + direction * offset, 0, this.#view.shape[normal] - 1));
  }

  /** Multiply the zoom by `factor`, so that `point` stays where it is on the screen. */
  zoomAt(point, factor) {
    const zoom = clamp(this.zoom * factor, 1, MAX_ZOOM);
    const center = this.center.map((value, axis) => point[axis] + ((value - point[axis]) * this.zoom) / zoom);
    this.zoom = zoom;
    this.setCenter(zoom === 1 ? [0, 0, 0] : center);
  }

  setCenter(point) {
    const { shape, spacing } = this.#view;
    this.center = point.map((value, axis) => clamp(value, (-shape[axis] * spacing[axis]) / 2, (shape[axis] * spacing[axis]) / 2));
  }

  get window() {
    return this.windows[this.sequence] ?? [1, 0.5];
  }

  setWindow(width, level) {
    const { window: [low, high], range } = this.#view.sequences.find(({ name }) => name === this.sequence);
    const [minimum, maximum] = range.map((value) => (value - low) / (high - low));
    this.windows[this.sequence] = [clamp(width, 1e-4, Math.max(2, maximum - minimum)), clamp(level, Math.min(0, minimum), Math.max(1, maximum))];
  }
}
