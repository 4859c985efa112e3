// The toolbar, the sliders and the readout of the workspace.

import { createElement, getElement, replaceContent, setText } from "./dom.js";
import { PLANES, convertSliceIndex, convertVoxelToPoint, measureDistance } from "./planes.js";

const COMPARTMENTS = { core: { value: 1, name: "Core" }, whole: { value: 2, name: "Whole tumor" } };
const formatIntensity = new Intl.NumberFormat("en", { maximumSignificantDigits: 5, useGrouping: false }).format;

export function bindViewControls(workspace) {
  const bindAction = (id, type, action) =>
    getElement(id).addEventListener(type, ({ target }) => {
      action(workspace.state, target);
      workspace.update();
    });
  getElement("layout").onchange = ({ target }) => workspace.setLayout(target.value);
  getElement("key-slice").onclick = () => workspace.goToVoxel(workspace.view.key_voxel);
  bindAction("outline", "click", () => (workspace.showsOutline = !workspace.showsOutline));
  bindAction("reset", "click", (state) => state.reset());
  bindAction("tools", "click", (_, button) => (workspace.tool = button.dataset.tool ?? workspace.tool));
  bindAction("window", "input", (state, slider) => state.setWindow(slider.valueAsNumber, state.window[1]));
  bindAction("level", "input", (state, slider) => state.setWindow(state.window[0], slider.valueAsNumber));
  bindAction("zoom", "input", (state, slider) => state.zoomAt(convertVoxelToPoint(workspace.view, state.voxel), slider.valueAsNumber / state.zoom));
  bindAction("slice", "input", (state, slider) => {
    const plane = workspace.activePlane;
    state.voxel = state.voxel.with(PLANES[plane].normal, convertSliceIndex(workspace.view, plane, slider.valueAsNumber));
  });

  let shownView = null;
  let shownMarks = null;
  workspace.addEventListener("change", () => {
    getElement("view-controls").disabled = getElement("sliders").disabled = !workspace.state;
    getElement("stage").dataset.tool = workspace.tool;
    for (const button of getElement("tools").children) button.ariaPressed = button.dataset.tool === workspace.tool;
    if (!workspace.state) return setText(getElement("readout"), "");
    if (shownView !== workspace.view) showScanControls(workspace);
    const occupied = workspace.viewports[0].occupiedSlices[PLANES[workspace.activePlane].normal];
    if (shownMarks !== occupied) showSliceMarks(PLANES[workspace.activePlane].direction > 0 ? occupied : occupied.toReversed());
    [shownView, shownMarks] = [workspace.view, occupied];
    showViewState(workspace);
  });
}

function showScanControls(workspace) {
  const { view, state } = workspace;
  const createSequenceButton = ({ name }) =>
    createElement("button", { id: `sequence-${name}`, ariaPressed: name === state.sequence, onclick: () => workspace.selectSequence(name) }, name);
  replaceContent(getElement("sequences"), view.sequences.length > 1 ? view.sequences.map(createSequenceButton) : []);
  for (const id of ["layout", "key-slice", "slice-control"]) getElement(id).hidden = !view.is_volume;
  getElement("outline").textContent = view.has_heat_map ? "Heat map" : "Outline";
  for (const button of document.querySelectorAll("button[data-tool=paint], button[data-tool=erase]")) button.disabled = !workspace.isEditable;

  const select = getElement("compartment");
  const previousValue = select.value;
  const createOption = (compartment) => {
    const { value, name } = COMPARTMENTS[compartment];
    return new Option(compartment === "whole" && view.compartments.length > 1 ? "Edema" : name, value, false, `${value}` === previousValue);
  };
  select.replaceChildren(...view.compartments.map(createOption));
}

function showSliceMarks(occupied) {
  const marks = [];
  for (let start = occupied.indexOf(1); start >= 0; ) {
    const end = occupied.indexOf(0, start) < 0 ? occupied.length : occupied.indexOf(0, start);
    const mark = createElement("span");
    Object.assign(mark.style, { left: `${(100 * start) / occupied.length}%`, width: `${(100 * (end - start)) / occupied.length}%` });
    marks.push(mark);
    start = occupied.indexOf(1, end);
  }
  getElement("marks").replaceChildren(...marks);
}

function showViewState(workspace) {
  const { view, state, activePlane, viewports: [viewport] } = workspace;
  const { normal } = PLANES[activePlane];
  const slice = convertSliceIndex(view, activePlane, state.voxel[normal]);
  const [width, level] = state.window;
  Object.assign(getElement("slice"), { max: view.shape[normal] - 1, value: slice });
  Object.assign(getElement("window"), { min: 0.02, max: Math.max(2, width), value: width });
  Object.assign(getElement("level"), { min: Math.min(0, level), max: Math.max(1.5, level), value: level });
  getElement("zoom").value = state.zoom;
  getElement("layout").value = workspace.preferredLayout;
  getElement("outline").ariaPressed = workspace.showsOutline;
  getElement("brush-controls").hidden = !["paint", "erase"].includes(workspace.tool);
  getElement("compartment").hidden = workspace.tool !== "paint";

  const [low, high] = viewport.getWindow(state);
  const parts = [
    view.is_volume && `${activePlane[0].toUpperCase()}${activePlane.slice(1)} slice ${slice} (0 to ${view.shape[normal] - 1})`,
    `Value ${formatIntensity(viewport.getIntensity(state.voxel))}`,
    `W ${formatIntensity(Number((high - low).toPrecision(3)))} L ${formatIntensity(Number(((high + low) / 2).toPrecision(3)))}`,
    `${state.zoom.toFixed(1)}×`,
    state.ruler && `Ruler ${measureDistance(view, state.ruler.start, state.ruler.end).toFixed(1)} ${view.unit}`,
    view.has_heat_map && workspace.showsOutline && "A heat map, not an outline",
    view.note,
  ];
  setText(getElement("readout"), parts.filter(Boolean).join(" · "));
}
