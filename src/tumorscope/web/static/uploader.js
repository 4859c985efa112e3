// Uploads files to the worklist, and keeps them until the server has accepted them.

import { generateId, sendRequest } from "./api.js";
import { RequestQueue } from "./request-queue.js";
import { compareNames } from "./text.js";

export class Uploader {
  /** How many files the server has not yet accepted. */
  fileCount = 0;
  #queue = new RequestQueue();
  #controller = new AbortController();

  /** Upload [path, File] pairs together, within the server's `limits` if they are known. */
  async upload(files, limits) {
    checkLimits(files, limits);
    const body = new FormData();
    for (const [path, file] of files.toSorted(([a], [b]) => compareNames(a, b))) body.append("files", file, path);
    // With the ID, a retry after a lost response does not add the scans twice.
    const path = `worklist/uploads/${generateId()}`;
    const { signal } = this.#controller;
    this.fileCount += files.length;
    try {
      await this.#queue.enqueue(() =>
        sendRequest(path, { method: "POST", body, signal }).catch(async (error) => {
          if (error.status === 0) await checkReadable(files);
          throw error;
        }),
      );
    } catch (error) {
      if (!signal.aborted) throw error;
    } finally {
      this.fileCount -= files.length;
    }
  }

  cancelAll() {
    this.#controller.abort();
    this.#controller = new AbortController();
  }
}

// A browser reports a refusal in the middle of an upload as a network failure.
function checkLimits(files, limits) {
  if (!limits) return;
  const byteCount = files.reduce((sum, [, file]) => sum + file.size, 0);
  if (files.length <= limits.files && byteCount <= limits.upload_bytes) return;
  const formatSize = (count, bytes) => `${count.toLocaleString("en")} files and ${Math.ceil(bytes / 2 ** 20)} MB`;
  throw new Error(
    `This selection has ${formatSize(files.length, byteCount)}, and the limit is ${formatSize(limits.files, limits.upload_bytes)} at a time. ` +
      "Add it in parts, or open it with: tumorscope serve PATH",
  );
}

// A file that was moved or deleted after its selection looks like a network failure too.
async function checkReadable(files) {
  for (const [path, file] of files) {
    await file.slice(0, 1).arrayBuffer().catch(() => {
      throw new Error(`${path} was moved, changed or is not readable, so its selection was not added.`);
    });
  }
}
