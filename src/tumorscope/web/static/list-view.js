// The list of scans: a listbox with one tab stop, whose rows do not move while a batch loads.

import { createElement, getElement } from "./dom.js";
import { compareNames, formatPercent, shortenPaths, summarizeEntry } from "./text.js";

const SORT_KEY = "tumorscope.sort";
const getSuspicion = (entry) => entry.finding?.tumor_probability ?? -1;
const COMPARATORS = {
  added: (a, b) => a.order - b.order,
  name: (a, b) => compareNames(a.name, b.name) || a.order - b.order,
  suspicion: (a, b) => getSuspicion(b) - getSuspicion(a) || a.order - b.order,
};

export class ListView {
  selectedId = null;
  #list = getElement("list");
  #sortControl = getElement("sort");
  #rows = new Map();
  #worklist;
  #onSelect;
  #wasLoading = false;

  /** `onSelect` is called with the ID of each newly selected entry, or with null. */
  constructor(worklist, onSelect) {
    this.#worklist = worklist;
    this.#onSelect = onSelect;
    this.#sortControl.value = localStorage.getItem(SORT_KEY) ?? "added";
    this.#sortControl.onchange = () => {
      localStorage.setItem(SORT_KEY, this.#sortControl.value);
      this.#sortRows();
    };
    this.#list.onclick = ({ target }) => target.closest("li") && this.select(target.closest("li").dataset.id);
    this.#list.onkeydown = (event) => {
      const offset = { ArrowDown: 1, ArrowUp: -1, Home: -Infinity, End: Infinity }[event.key];
      if (!offset || event.shiftKey) return;
      event.preventDefault();
      this.moveSelection(offset);
    };
  }

  /** Bring the rows up to date. `preferredId` is selected if nothing is. */
  update(changed, preferredId) {
    const { entries } = this.#worklist;
    const selectedIndex = this.#getSelectedIndex();
    const removedIds = [...this.#rows.keys()].filter((id) => !entries.has(id));
    for (const id of removedIds) {
      this.#rows.get(id).remove();
      this.#rows.delete(id);
    }
    const added = [...entries.values()].filter(({ id }) => !this.#rows.has(id));
    for (const entry of added.sort(this.#comparator)) this.#appendRow(entry.id);
    for (const entry of new Set([...added, ...changed])) if (entries.has(entry.id)) this.#fillRow(entry);
    if (added.length || removedIds.length) this.#nameRows();
    if (added.length || removedIds.length || changed.length) this.#showCounts();

    const isLoading = this.#worklist.waitingCount > 0;
    const dependsOnFindings = this.#sortControl.value === "suspicion";
    if (dependsOnFindings ? !isLoading && (this.#wasLoading || added.length) : added.length) this.#sortRows();
    this.#wasLoading = isLoading;

    if (entries.has(this.selectedId)) return;
    const neighbor = this.#list.children[Math.min(Math.max(selectedIndex, 0), entries.size - 1)];
    this.select(entries.has(preferredId) ? preferredId : (neighbor?.dataset.id ?? null));
  }

  select(id) {
    if (id === this.selectedId) return;
    this.#rows.get(this.selectedId)?.setAttribute("aria-selected", false);
    this.selectedId = id;
    const row = this.#rows.get(id);
    row?.setAttribute("aria-selected", true);
    this.#list.setAttribute("aria-activedescendant", row?.id ?? "");
    this.#revealSelection();
    this.#onSelect(id);
  }

  moveSelection(offset) {
    const rows = this.#list.children;
    const index = Math.min(Math.max(this.#getSelectedIndex() + offset, 0), rows.length - 1);
    if (rows[index]) this.select(rows[index].dataset.id);
  }

  get #comparator() {
    return COMPARATORS[this.#sortControl.value] ?? COMPARATORS.added;
  }

  #getSelectedIndex() {
    return [...this.#list.children].indexOf(this.#rows.get(this.selectedId));
  }

  #appendRow(id) {
    const row = createElement(
      "li",
      { id: `row-${id}`, role: "option", ariaSelected: "false" },
      createElement("span", { className: "name" }, createElement("bdi")),
      createElement("span", { className: "answer" }),
      createElement("span", { className: "suspicion", title: "Suspicion: the model's probability of a tumor" }),
    );
    row.dataset.id = id;
    this.#rows.set(id, row);
    this.#list.append(row);
  }

  #fillRow(entry) {
    const row = this.#rows.get(entry.id);
    const { tone, title } = summarizeEntry(entry);
    const [name, answer, suspicion] = row.children;
    row.className = tone;
    name.title = entry.name;
    answer.textContent = title;
    suspicion.textContent = getSuspicion(entry) < 0 ? "" : formatPercent(getSuspicion(entry));
  }

  #nameRows() {
    const entries = [...this.#worklist.entries.values()];
    for (const [index, name] of shortenPaths(entries.map((entry) => entry.name)).entries()) {
      this.#rows.get(entries[index].id).firstChild.firstChild.textContent = name;
    }
  }

  #sortRows() {
    const rows = [...this.#worklist.entries.values()].sort(this.#comparator).map(({ id }) => this.#rows.get(id));
    const currentRows = [...this.#list.children];
    if (rows.every((row, index) => row === currentRows[index])) return;
    for (const row of rows) this.#list.append(row);
    this.#revealSelection();
  }

  // scrollIntoView would also scroll the page on a narrow screen.
  #revealSelection() {
    const row = this.#rows.get(this.selectedId);
    if (!row) return;
    const minimum = row.offsetTop + row.offsetHeight - this.#list.clientHeight;
    this.#list.scrollTop = Math.min(Math.max(this.#list.scrollTop, minimum), row.offsetTop);
  }

  #showCounts() {
    const tones = ["tumor", "uncertain", "clear", "rejected", "error", "waiting"];
    const summaries = [...this.#worklist.entries.values()].map(summarizeEntry);
    const groups = [...Map.groupBy(summaries, ({ category }) => category).values()];
    groups.sort(([a], [b]) => tones.indexOf(a.tone) - tones.indexOf(b.tone) || compareNames(a.category, b.category));
    const createCount = (group) => createElement("span", { className: group[0].tone }, `${group.length.toLocaleString("en")} ${group[0].category}`);
    getElement("counts").replaceChildren(...groups.map(createCount));
  }
}
