// What the image area shows: one scan, or two dates that share a view state.

import { sendRequest } from "./api.js";
import { getElement } from "./dom.js";
import { convertVoxelToPoint } from "./planes.js";
import { ViewState } from "./view-state.js";
import { Viewport } from "./viewport.js";

const LAYOUT_KEY = "tumorscope.layout";

const buildPath = ({ id, query }, resource, parameters) => `worklist/scans/${id}/${resource}?${new URLSearchParams({ ...query, ...parameters })}`;

/** It emits "change" whenever its controls need updating. */
export class Workspace extends EventTarget {
  /** The `ViewState` of what is shown, or null. */
  state = null;
  tool = "cursor";
  showsOutline = true;
  preferredLayout = localStorage.getItem(LAYOUT_KEY) ?? "all";
  /** Whether the last load failed in a way that a later one may not. */
  needsRetry = false;
  #panes = ["primary-pane", "secondary-pane"].map(getElement);
  viewports = this.#panes.map((pane) => new Viewport(pane.querySelector("canvas"), () => this));
  #sources = [];
  #controller = new AbortController();
  #sequenceController = new AbortController();

  /** The grid of the first pane. The second pane is resampled to it. */
  get view() {
    return this.viewports[0].view;
  }

  get layout() {
    return this.view.is_volume ? this.preferredLayout : this.view.plane;
  }

  /** The plane that the slice slider and the keys move through. */
  get activePlane() {
    return ["all", "render"].includes(this.layout) ? this.view.plane : this.layout;
  }

  get isEditable() {
    return Boolean(this.view?.compartments.length) && this.#sources.length === 1;
  }

  showMessage(title, text = "") {
    this.#controller.abort();
    this.state = null;
    this.needsRetry = false;
    for (const viewport of this.viewports) viewport.clear();
    const placeholder = getElement("placeholder");
    placeholder.hidden = false;
    placeholder.firstChild.textContent = title;
    placeholder.lastChild.textContent = text;
    this.update();
  }

  /** Show one or two `sources`, each an { id, query, caption }. The state is remembered as `stateId`. */
  async showSources(stateId, sources) {
    this.showMessage("", "Loading…");
    const { signal } = (this.#controller = new AbortController());
    this.#sources = sources;
    for (const [index, pane] of this.#panes.entries()) {
      pane.hidden = index >= sources.length;
      pane.querySelector("figcaption").textContent = sources[index]?.caption ?? "";
    }
    try {
      await Promise.all(sources.map((_, index) => this.viewports[index].initialize()));
      const views = await Promise.all(sources.map((source) => sendRequest(buildPath(source, "view"), { signal })));
      const state = new ViewState(stateId, views[0]);
      const [images, masks] = await Promise.all([this.#fetchImages(views, state.sequence, signal), this.#fetchMasks(signal)]);
      signal.throwIfAborted();
      this.state = state;
      for (const [index, { view, decoded }] of images.entries()) {
        this.viewports[index].showImages(view, decoded);
        this.viewports[index].showMask(masks[index]);
      }
      getElement("placeholder").hidden = true;
      this.update();
    } catch (error) {
      if (!signal.aborted) this.#showFailure(error);
    }
  }

  async selectSequence(name) {
    this.#sequenceController.abort();
    this.#sequenceController = new AbortController();
    const signal = AbortSignal.any([this.#controller.signal, this.#sequenceController.signal]);
    try {
      const images = await this.#fetchImages(this.viewports.map(({ view }) => view), name, signal);
      signal.throwIfAborted();
      this.state.sequence = name;
      for (const [index, { view, decoded }] of images.entries()) this.viewports[index].showImages(view, decoded);
      this.update();
    } catch (error) {
      if (!signal.aborted) this.#showFailure(error);
    }
  }

  /** Fetch the scan's mask and lesions again, and show them if `isStillCurrent()` then holds. */
  async reloadMask(isStillCurrent) {
    const { signal } = this.#controller;
    try {
      const [view, [mask]] = await Promise.all([sendRequest(buildPath(this.#sources[0], "view"), { signal }), this.#fetchMasks(signal)]);
      if (signal.aborted || !isStillCurrent()) return;
      Object.assign(this.view, view);
      this.viewports[0].showMask(mask);
      this.update();
    } catch (error) {
      if (!signal.aborted) this.#showFailure(error);
    }
  }

  setLayout(layout) {
    this.preferredLayout = layout;
    localStorage.setItem(LAYOUT_KEY, layout);
    this.update();
  }

  goToVoxel(voxel) {
    if (!this.state || !voxel) return;
    this.state.voxel = voxel;
    if (this.state.zoom > 1) this.state.setCenter(convertVoxelToPoint(this.view, voxel));
    this.update();
  }

  /** Redraw after a change of state. */
  update() {
    if (this.state && !this.isEditable && ["paint", "erase"].includes(this.tool)) this.tool = "cursor";
    this.state?.save();
    for (const viewport of this.viewports) viewport.requestDraw();
    this.dispatchEvent(new Event("change"));
  }

  #showFailure(error) {
    this.showMessage("The image cannot be shown", error.message);
    this.needsRetry = Boolean(error.isTemporary);
  }

  #fetchImages(views, sequenceName, signal) {
    const options = { signal, bodyType: "arrayBuffer" };
    const fetchImage = async (source, index) => {
      const view = views[index];
      const sequence = view.sequences.find(({ name }) => name === sequenceName) ?? view.sequences[0];
      const buffers = await Promise.all([
        sendRequest(buildPath(source, "image", { sequence: sequence.name }), options),
        view.has_heat_map && sendRequest(buildPath(source, "heat-map"), options),
      ]);
      return { view: { ...view, sequence }, decoded: await this.viewports[index].decodeImages(...buffers) };
    };
    return Promise.all(this.#sources.map(fetchImage));
  }

  #fetchMasks(signal) {
    const fetchMask = async (source) => new Uint8Array(await sendRequest(buildPath(source, "mask"), { signal, bodyType: "arrayBuffer" }));
    return Promise.all(this.#sources.map(fetchMask));
  }
}
