// The selected scan's finding, with the controls that correct it.

import { createElement, getElement, replaceContent } from "./dom.js";
import { formatLabel, formatPercent, shortenPaths, summarizeEntry } from "./text.js";

const createHeading = (text) => createElement("h3", {}, text);
const createField = (name, control) => createElement("label", { className: "field" }, name, control);

/**
 * Show `entry`, or nothing for null.
 * `actions` has correct(correction), locateLesion(index), compareWith(id) and remove().
 */
export function showFinding(entry, worklist, actions) {
  const panel = getElement("finding");
  if (!entry) return panel.replaceChildren();
  const { finding } = entry;
  const { tone, title } = summarizeEntry(entry);
  const isEditable = entry.has_image && !entry.isOrphan && Boolean(worklist.settings);
  const draft = document.activeElement?.matches("#finding input") && panel.dataset.id === entry.id && document.activeElement;
  panel.dataset.id = entry.id;
  replaceContent(panel, [
    createElement("div", { className: "muted" }, entry.name, finding?.series && ` · series ${finding.series}`),
    createElement("div", { className: `banner ${tone}`, role: "status" }, createElement("h2", {}, title), finding && createElement("p", {}, formatMessage(entry))),
    ...(finding ? [...createVolumes(finding), ...createLesions(entry, isEditable, actions)] : []),
    ...(isEditable ? createReview(entry, worklist.settings.labels, actions) : []),
    ...createProbabilities(entry),
    ...(isEditable && finding.kind === "volume" ? createFollowUp(entry, worklist, actions) : []),
    createElement("div", { className: "actions" }, createElement("button", { id: "remove", onclick: actions.remove }, "Remove from list")),
  ]);
  if (draft) getElement(draft.id).value = draft.value;
}

function formatMessage({ finding, negative_class: negativeClass }) {
  const isClassName = (word) => finding.status !== "error" && word === negativeClass && word !== "no";
  return `${finding.message.replace(/[\w-]+/g, (word) => (isClassName(word) ? "no tumor" : word)).replace(/\.$/, "")}.`;
}

function createVolumes({ core_volume_ml: core, whole_volume_ml: whole, sequences }) {
  const createVolume = (compartment, name, volume) =>
    volume != null && createElement("div", { id: `${compartment}-volume`, className: `volume ${compartment}` }, `${name}: ${volume.toFixed(2)} ml`);
  const knownSequences = (sequences ?? []).filter((name) => name !== "unknown");
  return [
    (core ?? whole) != null && createHeading("Volumes"),
    createVolume("core", "Core", core),
    createVolume("whole", "Whole tumor", whole),
    knownSequences.length > 0 && createElement("div", { className: "muted" }, `From ${knownSequences.join(", ")}`),
  ];
}

function createLesions(entry, isEditable, actions) {
  const createLesion = (lesion, index) => {
    const number = index + 1;
    const [long, short] = (lesion.diameters_mm ?? lesion.diameters_px).map(Math.round);
    const area = lesion.area_mm2 === null ? `${lesion.area_px} px` : `${Math.round(lesion.area_mm2)} mm²`;
    const extent = lesion.volume_ml == null ? `area ${area}` : `${lesion.volume_ml.toFixed(1)} ml`;
    const slice = lesion.key_slice == null ? "" : `, slice ${lesion.key_slice}`;
    const isAccepted = entry.accepted_lesions.includes(number);
    // Lesions are renumbered by every correction, so the request names the revision that it saw.
    const createButton = (action, text, disabled) =>
      createElement(
        "button",
        { id: `${action}-${number}`, className: action, disabled, onclick: () => actions.correct({ action, lesion: number, revision: entry.revision }) },
        text,
      );
    return createElement(
      "div",
      { className: "lesion", role: "group", ariaLabel: `Lesion ${number}` },
      createElement(
        "button",
        { id: `locate-${number}`, className: "locate", onclick: () => actions.locateLesion(index) },
        createElement("strong", {}, `${number}. ${long} × ${short} ${lesion.diameters_mm ? "mm" : "px"}, ${extent}${slice}`),
        createElement("span", { className: "muted" }, lesion.position),
      ),
      isEditable && createButton("accept_lesion", isAccepted ? "✓ Accepted" : "Accept", isAccepted),
      isEditable && createButton("reject_lesion", "Reject", false),
    );
  };
  const lesions = entry.finding.lesions ?? [];
  return [lesions.length > 0 && createHeading("Lesions"), ...lesions.map(createLesion)];
}

function createReview({ finding, changes, is_accepted: isAccepted, can_undo: canUndo, negative_class: negativeClass }, labels, actions) {
  const options = labels.map((label) => new Option(formatLabel(label, negativeClass), label, false, label === finding.label));
  if (!labels.includes(finding.label)) options.unshift(Object.assign(new Option(finding.label ?? "no label", "", false, true), { disabled: true }));
  const select = createElement("select", { id: "label", onchange: () => actions.correct({ action: "set_label", label: select.value }) }, ...options);
  const createButton = (id, action, text, disabled) => createElement("button", { id, disabled, onclick: () => actions.correct({ action }) }, text);
  return [
    createHeading("Review"),
    createField("Label", select),
    createElement(
      "div",
      { className: "actions" },
      createButton("accept", "accept", isAccepted ? "✓ Accepted" : "Accept finding", isAccepted || !finding.label),
      createButton("undo-review", "undo", "Undo", !canUndo),
    ),
    changes.length > 0 && createElement("div", { id: "changes", className: "muted" }, `Changed: ${changes.join("; ")}.`),
  ];
}

function createProbabilities({ finding, negative_class: negativeClass }) {
  const createBar = ([label, value]) =>
    createElement(
      "label",
      { className: "probability" },
      createElement("span", {}, formatLabel(label, negativeClass)),
      createElement("progress", { value }),
      createElement("span", {}, formatPercent(value)),
    );
  const probabilities = Object.entries(finding?.probabilities ?? {}).sort((a, b) => b[1] - a[1]);
  return [probabilities.length > 0 && createHeading("The model's probabilities"), ...probabilities.map(createBar)];
}

function createFollowUp(entry, worklist, actions) {
  const saveIdentity = () => actions.correct({ action: "identify", patient: getElement("patient").value, date: getElement("date").value || null });
  const select = createElement("select", { id: "compare", onchange: () => actions.compareWith(select.value) }, new Option("choose a scan…", ""));
  // Filled on demand, because the list can grow while this panel stays.
  select.onfocus = select.onpointerdown = () => {
    const isComparable = (other) =>
      other.id !== entry.id && other.has_image && !other.isOrphan && other.finding.kind === "volume" && (!other.patient || !entry.patient || other.patient === entry.patient);
    const others = [...worklist.entries.values()].filter(isComparable).sort((a, b) => a.order - b.order);
    if (select.options.length === others.length + 1) return;
    const names = shortenPaths([...others, entry].map(({ name }) => name));
    select.replaceChildren(select.options[0], ...others.map(({ id, date }, index) => new Option([date, names[index]].filter(Boolean).join(" · "), id)));
  };
  select.onfocus();
  return [
    createHeading("Follow-up"),
    createField("Patient", createElement("input", { id: "patient", value: entry.patient ?? "", maxLength: 200, autocomplete: "off", onchange: saveIdentity })),
    createField("Date", createElement("input", { id: "date", type: "date", max: "9999-12-31", value: entry.date ?? "", onblur: ({ target }) => target.value !== (entry.date ?? "") && saveIdentity() })),
    createField("Compare with", select),
  ];
}
