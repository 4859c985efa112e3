// Two dates side by side, with the change that `tumorscope track` measures between them.

import { sendRequest } from "./api.js";
import { createElement, getElement, replaceContent } from "./dom.js";
import { shortenPaths } from "./text.js";

const compareDates = (a, b) => (a.date && b.date && a.date.localeCompare(b.date)) || a.order - b.order;
const formatVolume = (volume) => (volume === null ? "not covered" : `${volume.toFixed(2)} ml`);
const formatPercentChange = (percent) => `${percent < 0 ? "−" : "+"}${Math.abs(percent).toFixed(1)}%`;

export class ComparisonPanel {
  #panel = getElement("comparison");
  #worklist;
  #workspace;
  #editor;
  #onClose;
  #pair = null;
  #request = null;

  /** `onClose` is called when the user ends the comparison. */
  constructor(worklist, workspace, editor, onClose) {
    this.#worklist = worklist;
    this.#workspace = workspace;
    this.#editor = editor;
    this.#onClose = onClose;
  }

  get isOpen() {
    return this.#pair !== null;
  }

  /** Compare the entries with two `ids`. Without dates, the one added first is the earlier. */
  async open(ids) {
    const request = (this.#request = {});
    // The server learns the patient and the date of a stored result when it first loads its scan.
    await Promise.allSettled(ids.map((id) => sendRequest(`worklist/scans/${id}/view`)));
    await this.#worklist.refresh();
    const pair = ids.map((id) => this.#worklist.entries.get(id));
    if (this.#request !== request || !pair.every(Boolean)) return;
    this.#pair = pair.sort(compareDates);
    // Comparing them says that they are one patient's, which `track` needs in the exported manifest.
    const patient = pair[0].patient ?? pair[1].patient ?? `patient-${pair[0].id.slice(0, 6)}`;
    const unidentified = pair.filter((entry) => !entry.patient);
    for (const { id, date } of unidentified) this.#editor.submit({ action: "identify", patient, date }, id);
    // Otherwise the editor's callback reloads this panel, once the server has both.
    if (!unidentified.length) this.reload();
  }

  close() {
    this.#pair = this.#request = null;
    this.#panel.replaceChildren();
  }

  async reload() {
    const pair = (this.#pair = this.#pair.map((entry) => this.#worklist.entries.get(entry.id) ?? entry).sort(compareDates));
    const [earlier, later] = pair;
    const names = shortenPaths([earlier.name, later.name]);
    const formatCaption = (title, index) => [title, pair[index].date, names[index]].filter(Boolean).join(" · ");
    this.#showContent([createElement("p", { className: "muted" }, "Aligning the two dates…")]);
    this.#workspace.showMessage("", "Aligning the two dates…");
    try {
      const changes = await sendRequest(`worklist/scans/${later.id}/change?earlier_id=${earlier.id}`);
      if (this.#pair !== pair) return;
      this.#showContent(this.#createChanges(changes));
    } catch (error) {
      if (this.#pair !== pair) return;
      this.#showContent([createElement("p", {}, error.message)]);
      return this.#workspace.showMessage("These scans cannot be compared", error.message);
    }
    const titles = earlier.date && later.date ? ["Earlier", "Later, aligned"] : ["Added first", "Added later, aligned"];
    await this.#workspace.showSources(earlier.id, [
      { id: earlier.id, caption: formatCaption(titles[0], 0) },
      { id: later.id, query: { aligned_to: earlier.id }, caption: formatCaption(titles[1], 1) },
    ]);
  }

  #showContent(children) {
    const closeButton = createElement("button", { id: "end-comparison", onclick: this.#onClose }, "End comparison");
    replaceContent(this.#panel, [createElement("h3", {}, "Change"), ...children, createElement("div", { className: "actions" }, closeButton)]);
    this.#panel.parentElement.scrollTop = 0;
  }

  #createChanges({ compartment_name: compartment, dates, lesions, doubts }) {
    const createLesion = ({ id, sizes, position, voxel }) =>
      createElement(
        "div",
        { className: "lesion" },
        createElement(
          "button",
          { className: "locate", onclick: () => this.#workspace.goToVoxel(voxel) },
          createElement("strong", {}, `${id}. ${describeSizes(sizes)}`),
          createElement("span", { className: "muted" }, position),
        ),
      );
    const thresholds = dates[1].rano_thresholds.join("; ");
    return [
      createElement("p", { id: "total-change" }, `The ${compartment}: ${describeSizes(dates)}`),
      ...doubts.map((text) => createElement("p", { className: "banner uncertain" }, text)),
      thresholds && createElement("p", { className: "muted" }, `RANO size thresholds reached: ${thresholds}. These are no response category.`),
      ...lesions.map(createLesion),
    ];
  }
}

function describeSizes([earlier, later]) {
  const { text, volume_change_percent: volumePercent, product_change_percent: productPercent } = later.from_previous;
  return [
    `${formatVolume(earlier.volume_ml)} → ${formatVolume(later.volume_ml)}${volumePercent === null ? "" : ` (${formatPercentChange(volumePercent)})`}`,
    text,
    productPercent !== null && later.volume_ml && `bidimensional product ${formatPercentChange(productPercent)}`,
  ]
    .filter(Boolean)
    .join(", ");
}
