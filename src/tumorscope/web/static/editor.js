// Sends corrections to the server in order, and holds them while it is out of reach.

import { generateId, sendRequest } from "./api.js";
import { showNotice } from "./dom.js";
import { RequestQueue } from "./request-queue.js";

export class Editor {
  #queue = new RequestQueue();
  #worklist;
  #getSelectedId;
  #onSettled;
  #isPainting = false;
  /** Counts the strokes and corrections begun, so that a late response can be seen to be stale. */
  editCount = 0;

  /** `onSettled` is called when the server has answered every correction. */
  constructor(worklist, getSelectedId, onSettled) {
    this.#worklist = worklist;
    this.#getSelectedId = getSelectedId;
    this.#onSettled = onSettled;
  }

  get isIdle() {
    return !this.#isPainting && !this.#queue.pendingCount;
  }

  /** Apply `correction`, which has an `action` and its parameters, to the scan `id`. */
  async submit(correction, id = this.#getSelectedId()) {
    this.editCount += 1;
    const json = { ...correction, request_id: generateId() };
    try {
      this.#worklist.updateEntry(await this.#queue.enqueue(() => sendRequest(`worklist/scans/${id}`, { method: "PATCH", json })));
    } catch (error) {
      showNotice(`The correction was not saved. ${error.message}`);
    }
    if (this.isIdle) this.#onSettled();
  }

  /** Start a brush stroke. The returned function ends it with the changed runs and their value. */
  beginStroke() {
    const id = this.#getSelectedId();
    this.editCount += 1;
    this.#isPainting = true;
    return (runs, value) => {
      this.#isPainting = false;
      if (runs.length) this.submit({ action: "paint", runs, value }, id);
      else if (this.isIdle) this.#onSettled();
    };
  }

  waitUntilSaved() {
    return this.#queue.waitUntilIdle();
  }
}
