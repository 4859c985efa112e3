// Requests that must not be lost. They run in order, and are retried until the server answers.

const RETRY_DELAY_MS = 1500;

export class RequestQueue {
  pendingCount = 0;
  #tail = Promise.resolve();

  constructor() {
    addEventListener("beforeunload", (event) => this.pendingCount && event.preventDefault());
  }

  /** Run the async function `send` after the earlier requests, and return its result. */
  enqueue(send) {
    this.pendingCount += 1;
    const result = this.#tail.then(() => retryRequest(send)).finally(() => (this.pendingCount -= 1));
    this.#tail = result.catch(() => {});
    return result;
  }

  /** Resolve once every request that is queued now has ended. */
  waitUntilIdle() {
    return this.#tail;
  }
}

async function retryRequest(send) {
  for (;;) {
    try {
      return await send();
    } catch (error) {
      if (!error.isTemporary) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
  }
}
