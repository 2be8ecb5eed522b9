// Helpers for the document. Text only ever enters it as text nodes and attribute values.

export const byId = (id) => document.getElementById(id);

/** A new element. Children that are strings become text. */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** Leaves the same text alone, since a screen reader would announce it again. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export const count = (number, noun) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

let lastOptionId = 0;

/** Lets the pointer or the arrow keys choose one child of a listbox, which is a single tab stop. */
export class Picker {
  #list;
  #onPick;
  #picked = null;

  /** `onPick` hears of each option that is picked, and not of one that is only marked. */
  constructor(list, onPick) {
    this.#list = list;
    this.#onPick = onPick;
    const point = (event) => this.pick(event.target.closest("[role=option]"));
    list.addEventListener("pointermove", point);
    list.addEventListener("click", point);
    list.addEventListener("keydown", (event) => this.#press(event));
  }

  add(option) {
    option.id = `option-${++lastOptionId}`;
    option.setAttribute("role", "option");
    this.#list.append(option);
  }

  mark(option) {
    this.#picked?.removeAttribute("aria-selected");
    this.#picked = option;
    option.setAttribute("aria-selected", "true");
    this.#list.setAttribute("aria-activedescendant", option.id);
  }

  pick(option) {
    if (!option) return;
    this.mark(option);
    this.#onPick(option);
  }

  #press(event) {
    const targets = {
      ArrowLeft: this.#picked?.previousElementSibling,
      ArrowRight: this.#picked?.nextElementSibling,
      Home: this.#list.firstElementChild,
      End: this.#list.lastElementChild,
    };
    if (!Object.hasOwn(targets, event.key) || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.pick(targets[event.key]);
    this.#picked?.scrollIntoView({ block: "nearest" });
  }
}
