// The browser's copy of the list, so that findings outlive the server. It holds no images.

const STORE_NAME = "entries";

const wrapRequest = (request) =>
  new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });

const openRequest = indexedDB.open("tumorscope");
openRequest.onupgradeneeded = () => openRequest.result.createObjectStore(STORE_NAME, { keyPath: "id" });
// Without storage, as in some private windows, the list still lives on the server.
const database = wrapRequest(openRequest).catch(() => null);

export async function readCachedEntries() {
  const store = (await database)?.transaction(STORE_NAME).objectStore(STORE_NAME);
  return store ? wrapRequest(store.getAll()) : [];
}

/** Store the `changed` entries and delete those with `removedIds`, in one transaction. */
export async function updateCachedEntries(changed, removedIds) {
  const store = (await database)?.transaction(STORE_NAME, "readwrite").objectStore(STORE_NAME);
  for (const entry of changed) store?.put(entry);
  for (const id of removedIds) store?.delete(id);
}
