// Keyboard shortcuts. They work whatever has the focus, except in text fields.

import { getElement } from "./dom.js";
import { PLANES, convertVoxelToPoint } from "./planes.js";

const PAN_FRACTION = 0.08;
const ZOOM_STEP = 1.2;
const TOOL_KEYS = { c: "cursor", w: "window", m: "ruler", b: "paint", e: "erase" };
const BUTTON_KEYS = { k: "key-slice", o: "outline", r: "reset", a: "accept" };
const SLICE_KEYS = { arrowup: 1, arrowdown: -1, pageup: 10, pagedown: -10 };
const SCAN_KEYS = { arrowleft: -1, arrowright: 1, p: -1, n: 1 };
const PAN_KEYS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, 1], arrowdown: [0, -1] };
const ZOOM_KEYS = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP };

export function bindShortcuts(workspace, list) {
  document.addEventListener("keydown", (event) => {
    const key = event.key?.toLowerCase();
    if (event.defaultPrevented || event.altKey || isUsedByControl(event.target, key)) return;
    const action = findAction(workspace, list, key, event);
    if (!action) return;
    event.preventDefault();
    action();
    workspace.update();
  });
}

// A slider and a drop-down list keep only the two arrow keys that operate them.
function isUsedByControl(target, key) {
  if (target.matches("input[type=range]")) return key === "arrowleft" || key === "arrowright";
  if (target.matches("select")) return key === "arrowup" || key === "arrowdown";
  return target.matches("input");
}

function findAction(workspace, list, key, { ctrlKey, metaKey, shiftKey }) {
  const { state, view } = workspace;
  if (ctrlKey || metaKey) return key === "z" && !shiftKey && (() => getElement("undo-review")?.click());
  if (shiftKey && key in PAN_KEYS) return state && (() => panView(workspace, PAN_KEYS[key]));
  if (key in SCAN_KEYS) return () => list.moveSelection(SCAN_KEYS[key]);
  if (key in BUTTON_KEYS) return () => getElement(BUTTON_KEYS[key])?.click();
  if (!state) return null;
  if (key in TOOL_KEYS) return () => (workspace.tool = TOOL_KEYS[key]);
  if (key in SLICE_KEYS) return () => state.moveSlice(workspace.activePlane, SLICE_KEYS[key]);
  if (key in ZOOM_KEYS) return () => state.zoomAt(convertVoxelToPoint(view, state.voxel), ZOOM_KEYS[key]);
  if (key === "v") return () => workspace.setLayout(findNext(Array.from(getElement("layout").options, ({ value }) => value), workspace.preferredLayout));
  if (key === "s") return () => workspace.selectSequence(findNext(view.sequences.map(({ name }) => name), state.sequence));
  return null;
}

const findNext = (values, current) => values[(values.indexOf(current) + 1) % values.length];

function panView({ state, view, activePlane }, [right, up]) {
  const { horizontal, vertical } = PLANES[activePlane];
  const step = (PAN_FRACTION * view.shape[horizontal] * view.spacing[horizontal]) / state.zoom;
  // In the radiological view, the horizontal axis runs to the left of the screen.
  state.setCenter(state.center.with(horizontal, state.center[horizontal] - right * step).with(vertical, state.center[vertical] + up * step));
}
