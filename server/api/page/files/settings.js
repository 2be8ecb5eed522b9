// Turns the settings form into the fields of a chat request.

import { byId } from "./dom.js";

const NUMBERS = ["temperature", "top_p", "max_tokens", "seed", "top_logprobs"];

const EXAMPLE_TOOL = {
  type: "function",
  function: {
    name: "high_water",
    description: "Gives the time of the next high water at a port.",
    parameters: {
      type: "object",
      properties: { port: { type: "string", maxLength: 40 } },
      required: ["port"],
    },
  },
};

function problemWithTools(text) {
  if (text.trim() === "") return "";
  try {
    return Array.isArray(JSON.parse(text)) ? "" : "The tools must be a JSON list.";
  } catch (error) {
    return `The tools are not JSON: ${error.message}`;
  }
}

export class Settings {
  #form = byId("settings-form");
  #inputs = this.#form.elements;

  constructor() {
    const { tools } = this.#inputs;
    tools.addEventListener("input", () => tools.setCustomValidity(""));
    byId("example-tool").addEventListener("click", () => {
      tools.value = JSON.stringify([EXAMPLE_TOOL], null, 2);
    });
  }

  /** Whether they can be sent. If not, the user is shown the field at fault. */
  check() {
    const { tools } = this.#inputs;
    tools.setCustomValidity(problemWithTools(tools.value));
    if (this.#form.checkValidity()) return true;
    byId("settings").open = true;
    return this.#form.reportValidity();
  }

  /** A field that is left empty is not sent, and so has the model's default. */
  request(messages) {
    const { system, reasoning_effort, tools, tool_choice } = this.#inputs;
    const first = system.value === "" ? [] : [{ role: "system", content: system.value }];
    const body = { messages: [...first, ...messages], logprobs: true };
    for (const name of NUMBERS) {
      if (this.#inputs[name].value !== "") body[name] = this.#inputs[name].valueAsNumber;
    }
    if (reasoning_effort.value) body.reasoning_effort = reasoning_effort.value;
    if (tools.value.trim() !== "") {
      body.tools = JSON.parse(tools.value);
      // A call that was required after each result too would never let the model answer.
      const answers = tool_choice.value === "required" && messages.at(-1).role === "tool";
      body.tool_choice = answers ? "auto" : tool_choice.value;
    }
    return body;
  }
}
