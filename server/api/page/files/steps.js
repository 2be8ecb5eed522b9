// The picture of the steps: a column for each recent one, and one step drawn as a padded batch.

import { byId, count, element, Picker, setText } from "./dom.js";

const COLUMNS = 64;

function block(kind, tokens) {
  const made = element("i", kind);
  made.style.setProperty("--tokens", tokens);
  return made;
}

/** One sequence's tokens: those that were known, and then its drafts. */
function sequenceOf({ kind, tokens, drafted = 0, accepted = 0 }) {
  const parts = [
    [kind, tokens - drafted],
    ["accepted", accepted],
    ["rejected", drafted - accepted],
  ];
  const sequence = block("sequence", tokens);
  sequence.append(...parts.filter(([, size]) => size > 0).map((part) => block(...part)));
  return sequence;
}

const sum = (items, field) => items.reduce((total, item) => total + item[field], 0);

/** The server lists only this key's sequences. The others are known by their totals. */
const unlistedOf = (step) => ({
  sequences: step.sequences - step.pieces.length,
  tokens: step.tokens - sum(step.pieces, "tokens"),
});

const describe = (step) =>
  `Step ${step.number}: ${count(step.tokens, "token")} of ${count(step.sequences, "sequence")} ` +
  `in ${(1000 * step.seconds).toFixed(1)} ms. ` +
  (step.padding_avoided > 0
    ? `A padded batch would have ${count(step.tokens + step.padding_avoided, "token")}.`
    : "It needed no padding.");

function columnOf(step) {
  const packed = element("span", "packed", ...step.pieces.map(sequenceOf));
  const unlisted = unlistedOf(step);
  if (unlisted.sequences > 0) {
    packed.append(block("sequence unlisted", unlisted.tokens));
    packed.lastChild.style.setProperty("--lines", unlisted.sequences);
  }
  const avoided = element("span", "avoided");
  if (step.padding_avoided > 0) avoided.append(block("padding", step.padding_avoided));
  const column = element("div", "", packed, avoided);
  column.setAttribute("aria-label", describe(step));
  return column;
}

/** A line for each sequence, padded to the longest. The unlisted share one, of their mean length. */
function paddedLinesOf(step) {
  const longest = (step.tokens + step.padding_avoided) / step.sequences;
  const line = (sequence, tokens) => {
    sequence.style.width = `${(100 * tokens) / longest}%`;
    return element("div", "padding", sequence);
  };
  const lines = step.pieces.map((piece) => line(sequenceOf(piece), piece.tokens));
  const unlisted = unlistedOf(step);
  if (unlisted.sequences > 0) {
    lines.push(line(element("i", "sequence unlisted"), unlisted.tokens / unlisted.sequences));
    lines.at(-1).style.setProperty("--lines", unlisted.sequences);
  }
  return lines;
}

export class StepsView {
  #timeline = byId("timeline");
  #steps = new Map(); // By column, oldest first.
  #picked = null; // The user's choice.
  #picker = new Picker(this.#timeline, (column) => {
    this.#picked = column;
    this.#show(column);
  });

  constructor() {
    this.#timeline.style.setProperty("--columns", COLUMNS);
    this.clear();
  }

  clear() {
    this.#steps.clear();
    this.#timeline.replaceChildren();
    this.#timeline.removeAttribute("aria-activedescendant");
    setText(byId("steps-total"), "No steps yet. Send a message or a crowd.");
    byId("step").hidden = true;
  }

  add(steps) {
    if (steps.length === 0) return;
    for (const step of steps.slice(-COLUMNS)) {
      const column = columnOf(step);
      this.#steps.set(column, step);
      this.#picker.add(column);
    }
    while (this.#steps.size > COLUMNS) {
      this.#steps.delete(this.#timeline.firstElementChild);
      this.#timeline.firstElementChild.remove();
    }
    this.#summarize([...this.#steps.values()]);
    const studied = this.#steps.has(this.#picked) && this.#timeline.matches(":hover, :focus");
    if (!studied) this.#show(this.#mostRagged());
  }

  #summarize(steps) {
    for (const field of ["tokens", "padding_avoided"]) {
      const most = Math.max(1, ...steps.map((step) => step[field]));
      this.#timeline.style.setProperty(`--most-${field.replace("_", "-")}`, most);
    }
    const [tokens, padding] = [sum(steps, "tokens"), sum(steps, "padding_avoided")];
    setText(
      byId("steps-total"),
      `${count(steps.length, "step")} computed ${count(tokens, "token")}, ` +
        `and avoided ${padding.toLocaleString("en")} of padding.`,
    );
  }

  /** The latest of those that avoided the most padding. */
  #mostRagged() {
    const padding = (column) => this.#steps.get(column).padding_avoided;
    return [...this.#steps.keys()].reduce((a, b) => (padding(a) > padding(b) ? a : b));
  }

  #show(column) {
    const step = this.#steps.get(column);
    this.#picker.mark(column);
    byId("step").hidden = false;
    setText(byId("step-caption"), describe(step));
    byId("step-rows").replaceChildren(...paddedLinesOf(step));
  }
}
