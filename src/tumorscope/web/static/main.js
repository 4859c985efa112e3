// Connects the worklist, the workspace and the panels.

import { setToken } from "./api.js";
import { ComparisonPanel } from "./comparison-panel.js";
import { getElement, showNotice } from "./dom.js";
import { downloadResults } from "./download.js";
import { Editor } from "./editor.js";
import { bindFileSelection } from "./file-selection.js";
import { showFinding } from "./finding-panel.js";
import { bindGestures } from "./gestures.js";
import { ListView } from "./list-view.js";
import { bindShortcuts } from "./shortcuts.js";
import { showStatus } from "./status-view.js";
import { formatCount } from "./text.js";
import { Uploader } from "./uploader.js";
import { bindViewControls } from "./view-controls.js";
import { ViewState } from "./view-state.js";
import { Worklist } from "./worklist.js";
import { Workspace } from "./workspace.js";

const SELECTION_KEY = "tumorscope.selection";

const worklist = new Worklist();
const uploader = new Uploader();
const workspace = new Workspace();
const list = new ListView(worklist, selectEntry);
const editor = new Editor(worklist, () => list.selectedId, reloadMask);
const comparison = new ComparisonPanel(worklist, workspace, editor, showImage);
let isDownloading = false;
let missingRenderer = null;

const getSelectedEntry = () => worklist.entries.get(list.selectedId) ?? null;
const updateStatus = () => showStatus(worklist, uploader.fileCount, isDownloading);
const reportError = (error) => showNotice(error.message);

function selectEntry(id) {
  if (id) localStorage.setItem(SELECTION_KEY, id);
  showPanel();
  showImage();
}

function showPanel() {
  const entry = getSelectedEntry();
  getElement("undo").disabled = !entry?.can_undo;
  showFinding(entry, worklist, {
    correct: (correction) => editor.submit(correction, entry.id),
    locateLesion: (index) => !comparison.isOpen && workspace.goToVoxel(workspace.view?.lesion_voxels[index]),
    compareWith: (id) => (id ? comparison.open([entry.id, id]) : showImage()),
    remove: () => confirmLoss([entry], "Remove this scan?") && worklist.removeEntry(entry).catch(reportError),
  });
}

function showImage() {
  const entry = getSelectedEntry();
  comparison.close();
  if (missingRenderer) workspace.showMessage("Images cannot be shown", `${missingRenderer} Findings and downloads still work.`);
  else if (!entry) workspace.showMessage("Drop scans here", "Images, DICOM, NIfTI or NRRD: files, a folder or a zip.");
  else if (entry.isOrphan) workspace.showMessage("The server no longer has this scan", "Add its files again to see it.");
  else if (!entry.finding) workspace.showMessage("", "Waiting to be read…");
  else if (!entry.has_image) workspace.showMessage("No image", entry.finding.message);
  else workspace.showSources(entry.id, [{ id: entry.id }]);
}

function reloadMask() {
  const { editCount } = editor;
  if (comparison.isOpen) comparison.reload();
  else if (workspace.state) workspace.reloadMask(() => editor.editCount === editCount);
}

/** Ask before discarding reviews that no download holds. */
function confirmLoss(entries, question) {
  const count = entries.filter(({ has_unexported_review: isUnexported }) => isUnexported).length;
  return !count || confirm(`${question} Your review of ${formatCount(count, "scan")} has not been downloaded.`);
}

worklist.addEventListener("change", ({ detail: { changed, removedIds } }) => {
  const previousId = list.selectedId;
  removedIds.forEach(ViewState.forget);
  list.update(changed, previousId ? null : localStorage.getItem(SELECTION_KEY));
  updateStatus();
  if (list.selectedId !== previousId) return;
  const entry = changed.find(({ id }) => id === list.selectedId);
  if (entry) showPanel();
  const needsRetry = workspace.needsRetry && worklist.connection === "online";
  if (needsRetry) showPanel();
  if (needsRetry || entry?.isOrphan || (entry && !workspace.state && !comparison.isOpen)) showImage();
  else if (entry && editor.isIdle) reloadMask();
});

bindFileSelection(async (files) => {
  if (!files.length) return;
  showNotice("");
  const upload = uploader.upload(files, worklist.settings?.limits).catch(reportError);
  updateStatus();
  await upload;
  await worklist.refresh();
});
getElement("download").onclick = async () => {
  isDownloading = true;
  updateStatus();
  if (worklist.connection === "online") await Promise.race([editor.waitUntilSaved(), worklist.waitUntilOffline()]);
  await downloadResults(worklist).catch(reportError);
  isDownloading = false;
  updateStatus();
  await worklist.refresh();
};
getElement("clear").onclick = () => {
  const entries = [...worklist.entries.values()];
  if (!confirmLoss(entries, "Clear the list?")) return;
  uploader.cancelAll();
  showNotice("");
  worklist.clear().catch(reportError);
};
getElement("sign-in").onsubmit = (event) => {
  event.preventDefault();
  setToken(getElement("token").value.trim());
  worklist.refresh();
};
getElement("undo").onclick = () => editor.submit({ action: "undo" });
getElement("dismiss").onclick = () => showNotice("");
bindViewControls(workspace);
bindShortcuts(workspace, list);
for (const viewport of workspace.viewports) bindGestures(workspace, viewport, editor);

showImage();
worklist.start();
workspace.viewports[0].initialize().catch((error) => {
  missingRenderer = error.message;
  showImage();
});
