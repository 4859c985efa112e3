// The list of scans, kept in step with the server. It emits "change" with the changed entries.

import { sendRequest } from "./api.js";
import { readCachedEntries, updateCachedEntries } from "./entry-cache.js";

const BUSY_POLL_MS = 200;
const IDLE_POLL_MS = 2000;
const POLL_TIMEOUT_MS = 20_000;

export class Worklist extends EventTarget {
  /** Entries by ID. One that the server no longer has is marked `isOrphan`. */
  entries = new Map();
  /** The response of /api/model, and the server's storage and limits. */
  model = null;
  settings = null;
  /** "connecting", "online", "offline" or "unauthorized". */
  connection = "connecting";
  #instance = null;
  #revision = 0;
  #timer = null;
  #lastPoll = Promise.resolve();

  async start() {
    for (const entry of await readCachedEntries()) this.entries.set(entry.id, entry);
    await this.refresh();
  }

  get waitingCount() {
    return [...this.entries.values()].filter((entry) => !entry.finding && !entry.isOrphan).length;
  }

  /** Fetch the changes now, and go on polling. Polls never overlap. */
  refresh() {
    this.#lastPoll = this.#lastPoll.then(() => this.#poll());
    return this.#lastPoll;
  }

  /** Resolve when the connection is next found to be lost. */
  waitUntilOffline() {
    return new Promise((resolve) => this.addEventListener("offline", resolve, { once: true }));
  }

  /** Take in an entry from the response to a correction. */
  updateEntry(entry) {
    if (this.entries.has(entry.id)) this.#applyChanges([entry], []);
  }

  async removeEntry(entry) {
    if (!entry.isOrphan) await sendRequest(`worklist/scans/${entry.id}`, { method: "DELETE" });
    this.#applyChanges([], [entry.id]);
  }

  async clear() {
    // A stopped server has deleted its scans already. One that is only out of reach lists them again.
    if (this.connection !== "offline") await sendRequest("worklist", { method: "DELETE" });
    this.#instance = null;
    this.#applyChanges([], [...this.entries.keys()]);
    await this.refresh();
  }

  async #poll() {
    clearTimeout(this.#timer);
    let changes = [[], []];
    try {
      const signal = AbortSignal.timeout(POLL_TIMEOUT_MS);
      const query = new URLSearchParams({ instance: this.#instance ?? "", since: this.#revision });
      const update = await sendRequest(`worklist?${query}`, { signal });
      const isComplete = update.instance !== this.#instance;
      if (isComplete) {
        [this.model, this.settings] = await Promise.all(["model", "worklist/settings"].map((path) => sendRequest(path, { signal })));
      }
      changes = this.#reconcile(update, isComplete);
      this.#instance = update.instance;
      this.#revision = update.revision;
      this.connection = "online";
    } catch (error) {
      this.connection = error.status === 401 ? "unauthorized" : "offline";
      this.dispatchEvent(new Event("offline"));
    }
    this.#applyChanges(...changes);
    const isBusy = this.connection === "online" && this.waitingCount > 0;
    this.#timer = setTimeout(() => this.refresh(), isBusy ? BUSY_POLL_MS : IDLE_POLL_MS);
  }

  /** Return the changed entries and the removed IDs. A complete update lists all that the server has. */
  #reconcile({ entries, removed }, isComplete) {
    if (!entries.length && !isComplete) return [[], removed];
    const ids = new Set([...entries.map(({ id }) => id), ...removed]);
    const names = new Set(entries.map(({ name }) => name));
    const changed = [...entries];
    const removedIds = [...removed];
    for (const entry of this.entries.values()) {
      if (ids.has(entry.id) || !(entry.isOrphan || isComplete)) continue;
      // A scan that is added again replaces its orphan, unless that holds a person's review.
      if (names.has(entry.name) && entry.review === "unreviewed") removedIds.push(entry.id);
      else if (!entry.isOrphan) changed.push({ ...entry, isOrphan: true });
    }
    return [changed, removedIds];
  }

  #applyChanges(candidates, removedIds) {
    const changed = candidates.filter((entry) => {
      const known = this.entries.get(entry.id);
      return !known || entry.isOrphan || entry.revision > known.revision;
    });
    for (const entry of changed) this.entries.set(entry.id, entry);
    for (const id of removedIds) this.entries.delete(id);
    if (changed.length || removedIds.length) updateCachedEntries(changed, removedIds);
    this.dispatchEvent(new CustomEvent("change", { detail: { changed, removedIds } }));
  }
}
