// Files from the file dialogs and from drag and drop, as [relative path, File] pairs.

import { getElement, showNotice } from "./dom.js";

/** Call `onFiles` with each selection or drop. */
export function bindFileSelection(onFiles) {
  for (const id of ["files", "folder"]) {
    const input = getElement(id);
    getElement(`open-${id}`).onclick = () => input.click();
    input.onchange = () => {
      onFiles(nameFiles(input.files));
      input.value = "";
    };
  }
  document.ondragover = (event) => {
    event.preventDefault();
    document.body.classList.add("dragging");
  };
  document.ondragleave = () => document.body.classList.remove("dragging");
  document.ondrop = (event) => {
    event.preventDefault();
    document.body.classList.remove("dragging");
    listDroppedFiles(event.dataTransfer).then(onFiles, (error) => showNotice(`The dropped files could not be listed: ${error.message}`));
  };
}

const nameFiles = (files) => Array.from(files, (file) => [file.webkitRelativePath || file.name, file]);

async function listDroppedFiles(transfer) {
  const entries = Array.from(transfer.items, (item) => item.webkitGetAsEntry()).filter(Boolean);
  return entries.length ? (await Promise.all(entries.map(listEntryFiles))).flat() : nameFiles(transfer.files);
}

async function listEntryFiles(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise(entry.file.bind(entry))]];
  const reader = entry.createReader();
  const files = [];
  // readEntries returns a directory's content in batches, and then an empty one.
  for (;;) {
    const batch = await new Promise(reader.readEntries.bind(reader));
    if (!batch.length) return files;
    files.push(...(await Promise.all(batch.map(listEntryFiles))).flat());
  }
}
