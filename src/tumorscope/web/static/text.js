// Findings, labels and paths as text for people.

export const compareNames = new Intl.Collator("en", { numeric: true }).compare;

export const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function formatPercent(probability) {
  if (probability > 0.995) return ">99%";
  return probability < 0.005 ? "<1%" : `${Math.round(100 * probability)}%`;
}

/** Return the display name of a class. `negativeClass` is the model's tumor-free class. */
export function formatLabel(label, negativeClass) {
  if (label === negativeClass) return "no tumor";
  return label.toLowerCase() === "yes" ? "tumor" : label;
}

/** Return an entry's CSS `tone`, its one-line `title`, and the `category` that it is counted in. */
export function summarizeEntry({ finding, review, isOrphan, negative_class: negativeClass }) {
  if (!finding && isOrphan) return { tone: "error", title: "✕ Not read: the server stopped", category: "not read" };
  if (!finding) return { tone: "waiting", title: "Waiting…", category: "waiting" };
  if (finding.status === "error") return { tone: "error", title: "✕ Could not be read", category: "unreadable" };
  if (!finding.label) return { tone: "rejected", title: "⊘ Rejected, no label", category: "rejected" };
  const label = formatLabel(finding.label, negativeClass);
  const tone = finding.label === negativeClass ? "clear" : "tumor";
  if (review !== "unreviewed") return { tone, title: `${review === "accepted" ? "✓ Accepted" : "✎ Corrected"}: ${label}`, category: label };
  if (finding.status === "ok") return { tone, title: tone === "clear" ? "No tumor found" : `● Most like ${label}`, category: label };
  if (finding.detection === "tumor") return { tone, title: `● Tumor, possibly ${label}`, category: "tumor of uncertain type" };
  if (tone === "clear") return { tone: "uncertain", title: "? Tumor not ruled out", category: "not ruled out" };
  return { tone: "uncertain", title: `? Possible ${label}`, category: "possible tumor" };
}

/** Return each path's last component, after the nearest directories that tell it from the others. */
export function shortenPaths(paths) {
  const reversedPaths = paths.map((path) => path.split(/[/\\]/).filter(Boolean).reverse());
  const names = reversedPaths.map(([name = ""]) => name);
  const distinguish = (indices, depth, isAfterGap) => {
    if (indices.length < 2 || indices.every((index) => reversedPaths[index].length <= depth)) return;
    const groups = Map.groupBy(indices, (index) => reversedPaths[index][depth]);
    for (const [directory, members] of groups) {
      if (depth > 0 && groups.size > 1 && directory) {
        for (const index of members) names[index] = `${directory}/${isAfterGap ? "…/" : ""}${names[index]}`;
      }
      distinguish(members, depth + 1, depth > 0 && groups.size === 1);
    }
  };
  distinguish([...paths.keys()], 0, false);
  return names;
}
