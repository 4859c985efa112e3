// The header, the connection messages and the retention notice.

import { getToken } from "./api.js";
import { getElement, setText } from "./dom.js";
import { formatCount } from "./text.js";

/** Show the state of `worklist`, with `uploadCount` files still to be sent. */
export function showStatus(worklist, uploadCount, isDownloading) {
  const entries = [...worklist.entries.values()];
  const { connection, model, settings, waitingCount } = worklist;
  const readCount = entries.filter(({ finding }) => finding && finding.status !== "error").length;
  const failedCount = entries.length - readCount - waitingCount;
  const parts = [
    entries.length && `Read ${readCount.toLocaleString("en")} of ${entries.length.toLocaleString("en")}`,
    failedCount && `${failedCount.toLocaleString("en")} could not be read`,
    uploadCount && `${connection === "online" ? "Sending" : "Waiting to send"} ${formatCount(uploadCount, "file")}…`,
    isDownloading && "Preparing the download…",
  ];
  setText(getElement("activity"), parts.filter(Boolean).join(" · "));

  const progress = getElement("progress");
  progress.hidden = connection !== "online" || !(waitingCount || uploadCount || isDownloading);
  if (waitingCount) progress.value = 1 - waitingCount / entries.length;
  else progress.removeAttribute("value");
  getElement("download").disabled = isDownloading || !entries.some(({ finding }) => finding);
  getElement("clear").disabled = !entries.length && !uploadCount;

  getElement("connection").hidden = connection !== "offline";
  setText(
    getElement("connection"),
    connection === "offline" ? "The server has stopped or is out of reach. Your findings are kept, and you can download them. This page reconnects by itself." : "",
  );
  getElement("sign-in").hidden = connection !== "unauthorized";
  setText(
    getElement("token-prompt"),
    getToken() ? "That token is wrong. Enter the one that the server was started with." : "This server needs its token.",
  );
  if (model) setText(getElement("scope"), model.scope);
  if (!settings) return;
  setText(
    getElement("retention"),
    `Scans stay on the server, in ${settings.directory}, until you clear the list or the server exits. ` +
      "This browser keeps the findings until you clear the list.",
  );
}
