// Calls to the server. Paths are relative to the page.

export class ApiError extends Error {
  /** `status` is HTTP's, or 0 if there is none. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** The server's own message if there is one. A proxy in front of it may answer in any form. */
async function errorOf(response) {
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `HTTP ${response.status} ${response.statusText}`.trim();
  return new ApiError(response.status, message);
}

export class Api {
  key = "";
  /** Hears of each reply that asks for a key. */
  onUnauthorized = () => {};

  /** The reply's JSON. With a body, it is a POST. */
  async json(path, body) {
    return (await this.#fetch(path, body)).json();
  }

  /** Yields the data of each server-sent event, and throws unless the stream reaches its end. */
  async *stream(path, body, signal) {
    const response = await this.#fetch(path, { ...body, stream: true }, signal);
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    let whole = false;
    for (;;) {
      const { value, done } = await reader.read().catch(() => ({ done: true }));
      if (done) break;
      const lines = (rest + value).split("\n");
      rest = lines.pop();
      for (const line of lines.filter((text) => text.startsWith("data: "))) {
        whole = line === "data: [DONE]";
        if (whole) break;
        const data = JSON.parse(line.slice("data: ".length));
        if (data.error) throw new ApiError(0, data.error.message);
        yield data;
      }
    }
    if (!whole) throw new ApiError(0, "the connection was lost before the reply ended");
  }

  async #fetch(path, body, signal) {
    const { key } = this;
    const options = { headers: {}, cache: "no-store", signal };
    if (key) options.headers.Authorization = `Bearer ${key}`;
    if (body) {
      options.method = "POST";
      options.headers["Content-Type"] = "application/json";
      options.body = JSON.stringify(body);
    }
    const response = await fetch(path, options).catch(() => {
      throw new ApiError(0, "the server cannot be reached");
    });
    if (response.ok) return response;
    const error = await errorOf(response);
    if (error.status === 401 && key === this.key) this.onUnauthorized(error);
    throw error;
  }
}
