// One reply as it streams in: its thinking, text, tool calls and tokens, each shown apart.

import { count, element } from "./dom.js";
import { TokenView } from "./tokens.js";

function textBlock(className) {
  const block = element("div", className);
  block.dir = "auto";
  return block;
}

/** Keeps to one text node, which lays out faster than many. */
function extend(block, text) {
  if (!text) return;
  if (block.hasChildNodes()) block.firstChild.appendData(text);
  else block.append(text);
}

export class Reply {
  #thought = textBlock("text");
  #thinking = element("details", "thinking", element("summary", "", "Thinking"), this.#thought);
  #text = textBlock("text answer");
  #form = element("form", "calls");
  #tokens = new TokenView();
  #footer = element("p", "hint");
  #calls = [];
  #finish = null;
  #lastChunk = null;
  root = element("article", "reply", this.#thinking, this.#text, this.#form, this.#tokens.root);

  constructor(showTokens) {
    this.root.setAttribute("aria-label", "Reply");
    this.root.setAttribute("aria-busy", "true");
    this.root.append(this.#footer);
    this.#thinking.hidden = true;
    this.#thinking.open = true;
    this.#tokens.root.open = showTokens;
  }

  get showsTokens() {
    return this.#tokens.root.open;
  }

  /** Calls that were cut short cannot be answered. */
  get awaitsResults() {
    return this.#finish === "tool_calls";
  }

  /** What goes into the chat's history, or null if the model has said nothing. */
  get message() {
    const message = { role: "assistant", content: this.#text.textContent };
    if (!this.#thinking.hidden) message.reasoning_content = this.#thought.textContent;
    if (!this.awaitsResults) return this.#finish || message.content ? message : null;
    message.tool_calls = this.#calls.map(({ id, name, code }) => ({
      id,
      type: "function",
      function: { name, arguments: code.textContent },
    }));
    return message;
  }

  take(chunks) {
    const choices = chunks.flatMap((chunk) => chunk.choices);
    const joined = (field) => choices.map(({ delta }) => delta[field] ?? "").join("");
    extend(this.#thought, joined("reasoning_content"));
    this.#thinking.hidden = !this.#thought.hasChildNodes();
    extend(this.#text, joined("content"));
    for (const call of choices.flatMap(({ delta }) => delta.tool_calls ?? [])) this.#takeCall(call);
    this.#tokens.add(choices.flatMap(({ logprobs }) => logprobs?.content ?? []));
    this.#finish ??= choices.at(-1)?.finish_reason ?? null;
    this.#lastChunk = chunks.at(-1) ?? this.#lastChunk;
  }

  /** Call one of these three when the stream is over. */
  complete(seconds) {
    const { usage, seed } = this.#lastChunk;
    const { prompt_tokens, prompt_tokens_details, completion_tokens } = usage;
    const cached = prompt_tokens_details?.cached_tokens;
    const facts = [
      count(prompt_tokens, "prompt token") + (cached ? ` (${cached} cached)` : ""),
      `${count(completion_tokens, "new token")} in ${seconds.toFixed(2)} s`,
      `seed ${seed}`,
    ];
    if (this.#finish === "length") facts.push("cut off at the token limit");
    this.#end(facts.join(" · "));
  }

  stop() {
    this.#end("Stopped");
  }

  fail(error) {
    this.#footer.className = "error";
    this.#footer.setAttribute("role", "alert");
    this.#end(`Error: ${error.message}`);
  }

  /** Gives each call a field. `send` gets the tool messages, and says if the model took them. */
  askForResults(send) {
    const button = element("button", "primary", "Send results");
    const inputs = this.#calls.map(({ name, card }) => {
      const input = element("textarea", "code");
      card.append(element("label", "", `Result of ${name}`, input));
      return input;
    });
    const lock = (locked) => {
      button.hidden = locked;
      for (const input of inputs) input.readOnly = locked;
    };
    this.#form.append(button);
    this.#form.addEventListener("submit", async (event) => {
      event.preventDefault();
      const results = this.#calls.map(({ id }, i) => ({
        role: "tool",
        tool_call_id: id,
        content: inputs[i].value,
      }));
      lock(true);
      lock(await send(results));
    });
    inputs[0].focus();
  }

  #takeCall({ index, id, function: { name, arguments: more } }) {
    if (id) {
      const code = element("div", "text code arguments");
      const title = element("h2", "", "Tool call ", element("code", "", name));
      const card = element("div", "call", title, code);
      this.#calls[index] = { id, name, code, card };
      this.#form.append(card);
    }
    extend(this.#calls[index].code, more);
  }

  #end(note) {
    this.#footer.textContent = note;
    this.root.removeAttribute("aria-busy");
  }
}
