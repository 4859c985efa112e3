// Mouse, wheel and touch input on a viewport.

import { DRAG_TOOLS } from "./drag-tools.js";
import { convertVoxelToPoint } from "./planes.js";

// One notch of a mouse wheel is 100 pixels or three lines.
const PIXELS_PER_SLICE = 100;
const PIXELS_PER_DELTA_MODE = [1, 100 / 3, 1000];
const ZOOM_PER_PIXEL = 0.002;
const TAP_TOLERANCE_PIXELS = 8;

export function bindGestures(workspace, viewport, editor) {
  bindWheel(workspace, viewport);
  bindPointers(workspace, viewport, editor);
}

function bindWheel(workspace, viewport) {
  let remainingPixels = 0;
  const onWheel = (event) => {
    const { state, view } = workspace;
    const tile = state && viewport.findTile(event);
    if (!tile) return;
    event.preventDefault();
    const pixels = PIXELS_PER_DELTA_MODE[event.deltaMode] * event.deltaY;
    if (event.ctrlKey || event.metaKey || !view.is_volume) {
      const point = viewport.locatePoint(tile, event, convertVoxelToPoint(view, state.voxel));
      state.zoomAt(point, Math.exp(-pixels * ZOOM_PER_PIXEL));
    } else {
      remainingPixels = pixels * remainingPixels < 0 ? pixels : remainingPixels + pixels;
      const sliceCount = Math.trunc(remainingPixels / PIXELS_PER_SLICE);
      if (!sliceCount) return;
      remainingPixels -= sliceCount * PIXELS_PER_SLICE;
      state.moveSlice(tile.plane, -sliceCount);
    }
    workspace.update();
  };
  viewport.canvas.addEventListener("wheel", onWheel, { passive: false });
}

function bindPointers(workspace, viewport, editor) {
  const { canvas } = viewport;
  const pointers = new Map();
  let drag = null;
  let dragState = null;

  const endDrag = (isCanceled) => {
    drag?.end?.(isCanceled);
    drag = null;
  };
  canvas.oncontextmenu = (event) => event.preventDefault();
  // One finger scrolls the page. Two belong to the image, so the browser must not take them.
  for (const type of ["touchstart", "touchmove"]) {
    canvas.addEventListener(type, (event) => event.targetTouches.length > 1 && event.cancelable && event.preventDefault(), { passive: false });
  }
  canvas.onpointerdown = (event) => {
    if (!workspace.state) return;
    canvas.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    endDrag(true);
    dragState = workspace.state;
    const context = { workspace, viewport, editor, tile: viewport.findTile(event) };
    drag = pointers.size > 1 ? startPinch(context, pointers) : startDrag(context, event);
    workspace.update();
  };
  canvas.onpointermove = (event) => {
    if (!pointers.has(event.pointerId)) return;
    pointers.set(event.pointerId, event);
    if (workspace.state !== dragState) endDrag(false);
    if (!drag) return;
    drag.move(event);
    workspace.update();
  };
  canvas.onpointerup = canvas.onpointercancel = (event) => {
    if (!pointers.delete(event.pointerId)) return;
    endDrag(event.type === "pointercancel");
    workspace.update();
  };
}

function startDrag(context, event) {
  const { workspace, tile } = context;
  if (event.button === 2 || (workspace.tool === "window" && !event.shiftKey && !event.button)) return DRAG_TOOLS.window(context, event);
  if (!tile) return DRAG_TOOLS.rotate(context, event);
  if (event.button === 1 || event.shiftKey) return DRAG_TOOLS.pan(context, event);
  if (event.pointerType !== "touch" || workspace.tool !== "cursor") return DRAG_TOOLS[workspace.tool](context, event);
  // A finger may be starting to scroll the page, so only a tap moves the cursor.
  let isTap = true;
  return {
    move: ({ clientX, clientY }) => (isTap &&= Math.hypot(clientX - event.clientX, clientY - event.clientY) < TAP_TOLERANCE_PIXELS),
    end: (isCanceled) => isTap && !isCanceled && DRAG_TOOLS.cursor(context, event),
  };
}

function startPinch({ workspace: { state, view }, viewport }, pointers) {
  const measure = () => {
    const [a, b] = pointers.values();
    const midpoint = { clientX: (a.clientX + b.clientX) / 2, clientY: (a.clientY + b.clientY) / 2 };
    return { midpoint, distance: Math.max(Math.hypot(a.clientX - b.clientX, a.clientY - b.clientY), 1) };
  };
  const start = measure();
  const tile = viewport.findTile(start.midpoint);
  if (!tile) return null;
  const { zoom, center } = state;
  const anchor = viewport.locatePoint(tile, start.midpoint, convertVoxelToPoint(view, state.voxel));
  const move = () => {
    const { midpoint, distance } = measure();
    // `tile` still has the field of view of the start, so `point` is in that scale.
    const point = viewport.locatePoint(tile, midpoint, anchor);
    Object.assign(state, { zoom, center });
    state.zoomAt(anchor, distance / start.distance);
    if (state.zoom > 1) state.setCenter(state.center.map((value, axis) => value + ((anchor[axis] - point[axis]) * zoom) / state.zoom));
  };
  return { move };
}
