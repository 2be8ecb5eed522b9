// A reply's tokens, shaded by probability, and the alternatives to the one that is picked.

import { count, element, Picker } from "./dom.js";

// Each token is an element, and tens of thousands would make the page slow.
const PAGE_TOKENS = 1000;

const UTF8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
const escaped = (byte) => `\\x${byte.toString(16).padStart(2, "0")}`;

/** Shows line ends and control characters, and the bytes of a token that is part of a character. */
function spelling({ bytes }) {
  try {
    return UTF8.decode(Uint8Array.from(bytes))
      .replaceAll("\n", "↵")
      .replace(/\p{Cc}/gu, (control) => escaped(control.charCodeAt(0)));
  } catch {
    return bytes.map(escaped).join("");
  }
}

function percent(logprob) {
  const value = 100 * Math.exp(logprob);
  return value < 0.1 ? "<0.1%" : `${value.toFixed(1)}%`;
}

function alternativeRow(entry, chosen) {
  const bar = element("i");
  bar.style.width = `${100 * Math.exp(entry.logprob)}%`;
  const name = element("th", "code", spelling(entry).replaceAll(" ", "·"));
  name.scope = "row";
  const cells = [name, element("td", "bar", bar), element("td", "", percent(entry.logprob))];
  return element("tr", chosen ? "chosen" : "", ...cells);
}

export class TokenView {
  #summary = element("summary");
  #list = element("div", "token-list code");
  #more = element("button", "hint", "Show more tokens");
  #table = element("table", "alternatives");
  #entries = [];
  #limit = PAGE_TOKENS;
  #picker = new Picker(this.#list, (token) => this.#show(token));
  root = element("details", "tokens", this.#summary, this.#list, this.#more, this.#table);

  constructor() {
    this.root.hidden = true;
    this.#list.tabIndex = 0;
    this.#list.setAttribute("role", "listbox");
    this.#list.setAttribute("aria-label", "Tokens");
    this.#list.setAttribute("aria-orientation", "horizontal");
    this.#table.setAttribute("aria-label", "Alternatives");
    this.#more.addEventListener("click", () => {
      this.#limit += PAGE_TOKENS;
      this.#fill();
      this.#list.focus();
    });
  }

  /** `entries` are from the chunks' `logprobs.content`. */
  add(entries) {
    if (entries.length === 0) return;
    for (const entry of entries) this.#entries.push(entry);
    this.#summary.textContent = `Probabilities of ${count(this.#entries.length, "token")}`;
    this.root.hidden = false;
    this.#fill();
  }

  #fill() {
    const end = Math.min(this.#entries.length, this.#limit);
    for (let index = this.#list.childElementCount; index < end; ++index) {
      const entry = this.#entries[index];
      const text = spelling(entry);
      const token = element("span", "", text);
      token.dataset.index = index;
      token.style.setProperty("--doubt", 1 - Math.exp(entry.logprob));
      token.setAttribute("aria-label", `${text}, ${percent(entry.logprob)}`);
      this.#picker.add(token);
      if (index === 0) this.#picker.pick(token);
    }
    this.#more.hidden = end === this.#entries.length;
  }

  #show(token) {
    const entry = this.#entries[token.dataset.index];
    const isChosen = (other) =>
      other.logprob === entry.logprob && String(other.bytes) === String(entry.bytes);
    const top = entry.top_logprobs;
    const rows = top.some(isChosen) ? top : [...top, entry];
    this.#table.replaceChildren(...rows.map((row) => alternativeRow(row, isChosen(row))));
  }
}
