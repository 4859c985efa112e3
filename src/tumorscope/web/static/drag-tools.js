// What a drag does under each tool. Each function starts a drag, and returns its { move, end }.

import { getElement } from "./dom.js";
import { PLANES, convertPointToVoxel, convertVoxelToPoint } from "./planes.js";

const WINDOW_PER_PIXEL = 1 / 300;
const DEGREES_PER_PIXEL = 0.6;

/** `context` is { workspace, viewport, tile, editor }, and `start` is the first pointer event. */
export const DRAG_TOOLS = {
  cursor({ workspace, viewport, tile }, start) {
    const { state, view } = workspace;
    const move = (event) => {
      state.voxel = convertPointToVoxel(view, viewport.locatePoint(tile, event, convertVoxelToPoint(view, state.voxel)));
    };
    move(start);
    return { move };
  },

  pan({ workspace: { state }, viewport, tile }, start) {
    const { center } = state;
    const origin = viewport.locatePoint(tile, start, center);
    const move = (event) => {
      const point = viewport.locatePoint(tile, event, center);
      state.setCenter(center.map((value, axis) => value + origin[axis] - point[axis]));
    };
    return { move };
  },

  window({ workspace: { state } }, start) {
    const [width, level] = state.window;
    const move = ({ clientX, clientY }) =>
      state.setWindow(width * Math.exp((clientX - start.clientX) * WINDOW_PER_PIXEL), level + (clientY - start.clientY) * WINDOW_PER_PIXEL * width);
    return { move };
  },

  rotate({ workspace: { state } }, start) {
    const { azimuth, elevation } = state;
    const move = ({ clientX, clientY }) => {
      state.isRotating = true;
      state.azimuth = (((azimuth + (clientX - start.clientX) * DEGREES_PER_PIXEL) % 360) + 360) % 360;
      state.elevation = Math.min(Math.max(elevation + (clientY - start.clientY) * DEGREES_PER_PIXEL, -90), 90);
    };
    return { move, end: () => (state.isRotating = false) };
  },

  ruler({ workspace: { state, view }, viewport, tile }, start) {
    const locate = (event) => viewport.locatePoint(tile, event, convertVoxelToPoint(view, state.voxel));
    const anchor = { plane: tile.plane, sliceIndex: state.voxel[PLANES[tile.plane].normal], start: locate(start) };
    state.ruler = null;
    return { move: (event) => (state.ruler = { ...anchor, end: locate(event) }) };
  },

  paint: (context, start) => startStroke(context, start, Number(getElement("compartment").value)),
  erase: (context, start) => startStroke(context, start, 0),
};

function startStroke({ workspace, viewport, tile, editor }, start, value) {
  const { state, view } = workspace;
  const { mask } = viewport;
  const original = mask.slice();
  const depthPoint = convertVoxelToPoint(view, state.voxel);
  const locate = (event) => convertPointToVoxel(view, viewport.locatePoint(tile, event, depthPoint));
  const finishStroke = editor.beginStroke();
  let previous = locate(start);
  const move = (event) => {
    const voxel = locate(event);
    viewport.paintLine(tile.plane, previous, voxel, value, getElement("brush").valueAsNumber);
    previous = voxel;
  };
  const end = (isCanceled) => {
    if (isCanceled) mask.set(original);
    finishStroke(findChangedRuns(original, mask), value);
  };
  workspace.showsOutline = true;
  move(start);
  return { move, end };
}

/** Return the [start, length] of each run of indices at which two arrays differ. */
function findChangedRuns(before, after) {
  const runs = [];
  for (let index = 0; index < before.length; index++) {
    if (before[index] === after[index]) continue;
    const last = runs.at(-1);
    if (last && last[0] + last[1] === index) last[1] += 1;
    else runs.push([index, 1]);
  }
  return runs;
}
