// Requests to this page's own server.

const WORKLIST_ID_KEY = "tumorscope.worklist";
const TOKEN_KEY = "tumorscope.token";

export class ApiError extends Error {
  /** `status` is the HTTP status, or 0 if the server did not answer. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  /** Whether the same request may succeed later. */
  get isTemporary() {
    return [0, 401, 408, 502, 503, 504].includes(this.status);
  }
}

/** Return 128 random bits in hexadecimal. `crypto.randomUUID` is missing over plain HTTP. */
export function generateId() {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

// Unlike a cookie, local storage is not sent to servers on this machine's other ports.
const worklistId = localStorage.getItem(WORKLIST_ID_KEY) ?? generateId();
localStorage.setItem(WORKLIST_ID_KEY, worklistId);

export const getToken = () => sessionStorage.getItem(TOKEN_KEY);
export const setToken = (token) => sessionStorage.setItem(TOKEN_KEY, token);

/** Send a request, and return its body as `bodyType`: "json", "arrayBuffer" or "blob". */
export async function sendRequest(path, { json, bodyType = "json", ...options } = {}) {
  const headers = { "X-Worklist": worklistId };
  // The server's token is ASCII, and fetch refuses other characters in a header.
  if (getToken()) headers.Authorization = `Bearer ${getToken().replace(/[^ -~]/g, "?")}`;
  if (json !== undefined) {
    headers["Content-Type"] = "application/json";
    options.body = JSON.stringify(json);
  }
  let response;
  try {
    response = await fetch(`api/${path}`, { ...options, headers });
    if (response.ok) return await response[bodyType]();
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new ApiError("The server is not answering.", 0);
  }
  const { detail } = await response.json().catch(() => ({}));
  const message = typeof detail === "string" ? detail : `The server answered with HTTP ${response.status}.`;
  throw new ApiError(message, response.status);
}
