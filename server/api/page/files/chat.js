// The conversation: its history, the composer, and one request at a time.

import { byId, element } from "./dom.js";
import { Attachments, thumbnail } from "./images.js";
import { Reply } from "./reply.js";
import { Settings } from "./settings.js";

// A reader who has scrolled further than this from the end is left there.
const FOLLOW_PIXELS = 60;

/** The images go first, as models are trained to have them. */
function contentOf(text, images) {
  if (images.length === 0) return text;
  const parts = images.map(({ url }) => ({ type: "image_url", image_url: { url } }));
  return text === "" ? parts : [...parts, { type: "text", text }];
}

export class Chat {
  #api;
  #settings = new Settings();
  #attachments = new Attachments();
  #transcript = byId("transcript");
  #input = byId("message");
  #model = null;
  #history = [];
  #lastReply = null;
  #running = null; // The AbortController of the request.

  constructor(api) {
    this.#api = api;
    const composer = byId("composer");
    composer.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#sendMessage();
    });
    this.#input.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      composer.requestSubmit();
    });
    byId("chat").addEventListener("keydown", (event) => {
      if (event.key === "Escape") this.#running?.abort();
    });
    byId("stop").addEventListener("click", () => {
      this.#running?.abort();
      this.#input.focus();
    });
    byId("new-chat").addEventListener("click", () => this.#clear());
  }

  /** The name of the model that answers, or null while none can, and whether it sees images. */
  setModel(name, seesImages) {
    const first = this.#input.disabled && document.activeElement === document.body;
    this.#model = name;
    this.#attachments.allow(name !== null && seesImages);
    this.#refresh();
    if (first) this.#input.focus();
  }

  get #awaitsResults() {
    return this.#history.at(-1)?.tool_calls !== undefined;
  }

  get #maySend() {
    return this.#model !== null && !this.#running && !this.#awaitsResults;
  }

  #refresh() {
    this.#input.disabled = this.#model === null;
    byId("send").disabled = !this.#maySend;
    byId("send").hidden = this.#running !== null;
    byId("stop").hidden = this.#running === null;
    let hint = "Enter sends, and Shift+Enter adds a line.";
    if (this.#awaitsResults) hint = "The model waits for the results of its calls.";
    byId("composer-hint").textContent = this.#running ? "Escape stops the reply." : hint;
  }

  #clear() {
    this.#running?.abort();
    this.#history = [];
    this.#transcript.replaceChildren();
    this.#refresh();
    this.#input.focus();
  }

  async #sendMessage() {
    await this.#attachments.ready;
    const text = this.#input.value;
    const isEmpty = text.trim() === "" && this.#attachments.isEmpty;
    if (!this.#maySend || isEmpty || !this.#settings.check()) return;
    const history = this.#history;
    const images = this.#attachments.take();
    const turn = element("article", "text user", text);
    if (images.length > 0) turn.prepend(element("div", "images", ...images.map(thumbnail)));
    turn.dir = "auto";
    turn.setAttribute("aria-label", "Your message");
    this.#transcript.append(turn);
    this.#input.value = "";
    this.#input.focus();
    if (await this.#exchange([{ role: "user", content: contentOf(text, images) }])) return;
    // It is no part of the chat, and comes back for another try.
    turn.classList.add("unanswered");
    if (history !== this.#history) return;
    this.#input.value ||= text;
    this.#attachments.putBack(images);
  }

  async #sendResults(results) {
    if (this.#model === null || this.#running || !this.#settings.check()) return false;
    this.#input.focus();
    return await this.#exchange(results);
  }

  /** Sends the history and `messages`, which join it only if the model answers. Says if it did. */
  async #exchange(messages) {
    const history = this.#history;
    const reply = new Reply(this.#lastReply?.showsTokens ?? false);
    this.#lastReply = reply;
    this.#transcript.append(reply.root);
    this.#transcript.scrollTop = this.#transcript.scrollHeight;
    this.#running = new AbortController();
    this.#refresh();
    await this.#stream(this.#settings.request([...history, ...messages]), reply);
    this.#running = null;

    const { message } = reply;
    if (message) history.push(...messages, message);
    if (reply.awaitsResults) {
      this.#following(() => reply.askForResults((results) => this.#sendResults(results)));
    }
    this.#refresh();
    return message !== null;
  }

  async #stream(request, reply) {
    const { signal } = this.#running;
    const body = { ...request, model: this.#model, stream_options: { include_usage: true } };
    const start = performance.now();
    // A model can be much faster than the browser's layout, so chunks are drawn once a frame.
    const chunks = [];
    const draw = () => this.#following(() => reply.take(chunks.splice(0)));
    let end = () => reply.complete((performance.now() - start) / 1000);
    try {
      for await (const chunk of this.#api.stream("v1/chat/completions", body, signal)) {
        if (chunks.push(chunk) === 1) requestAnimationFrame(draw);
      }
    } catch (error) {
      end = () => (signal.aborted ? reply.stop() : reply.fail(error));
    }
    draw();
    this.#following(end);
  }

  /** Makes a change, and keeps the end in view. */
  #following(change) {
    const view = this.#transcript;
    const atEnd = view.scrollHeight - view.scrollTop - view.clientHeight < FOLLOW_PIXELS;
    change();
    if (atEnd) view.scrollTop = view.scrollHeight;
  }
}
