// Downloads: the server's full export, or what this browser has kept if the server cannot give it.

import { sendRequest } from "./api.js";
import { createElement, showNotice } from "./dom.js";
import { formatCount } from "./text.js";

const URL_LIFETIME_MS = 60_000;

export async function downloadResults(worklist) {
  const entries = [...worklist.entries.values()].filter(({ finding }) => finding).sort((a, b) => a.order - b.order);
  let remaining = entries.filter(({ isOrphan }) => isOrphan);
  let reason = "The server no longer has some scans.";
  if (remaining.length < entries.length) {
    try {
      saveBlob(await sendRequest("worklist/export", { bodyType: "blob" }), "tumorscope-results.zip");
    } catch (error) {
      reason = error.message;
      remaining = entries;
    }
  }
  if (!remaining.length) return;
  const { blob, name } = await packCachedEntries(remaining);
  saveBlob(blob, name);
  showNotice(`${reason} ${name} holds the ${formatCount(remaining.length, "finding")} that this browser kept, without overlays or a report.`);
}

// Loaded with the page, because the server may be gone by the time that it is needed.
const zipLibrary = import("./vendor/fflate.js").catch(() => null);

async function packCachedEntries(entries) {
  const files = {};
  // Findings from models with different classes have different columns.
  for (const [header, group] of Map.groupBy(entries, ({ csv_header: header }) => header)) {
    const tableCount = Object.keys(files).length;
    files[`findings${tableCount ? `-${tableCount + 1}` : ""}.csv`] = header + group.map(({ csv_row: row }) => row).join("");
  }
  const library = await zipLibrary;
  if (!library) return { blob: new Blob([Object.values(files).join("\r\n")]), name: "tumorscope-findings.csv" };
  files["findings.jsonl"] = entries.map(({ finding }) => `${JSON.stringify(finding)}\n`).join("");
  const contents = Object.fromEntries(Object.entries(files).map(([name, text]) => [name, library.strToU8(text)]));
  for (const { mask_file: file } of entries) {
    if (file) contents[file.name] = Uint8Array.from(atob(file.base64), (character) => character.charCodeAt(0));
  }
  return { blob: new Blob([library.zipSync(contents)], { type: "application/zip" }), name: "tumorscope-findings.zip" };
}

function saveBlob(blob, name) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), URL_LIFETIME_MS);
}
