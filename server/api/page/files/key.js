// The dialog that asks for the API key. The key is kept in memory only.

import { byId } from "./dom.js";

/** Asks whenever the server refuses `api` for its key, and calls `onChange` once it has another. */
export function promptForKeys(api, onChange) {
  const dialog = byId("key-dialog");
  const button = byId("change-key");
  const ask = (problem) => {
    byId("key-error").textContent = problem;
    button.textContent = api.key ? "Change key" : "Enter key";
    button.hidden = false;
    if (!dialog.open) dialog.showModal();
  };
  api.onUnauthorized = (error) => ask(api.key ? `Error: ${error.message}` : "");
  button.addEventListener("click", () => ask(""));
  byId("key-form").addEventListener("submit", (event) => {
    event.preventDefault();
    api.key = byId("key").value.trim();
    byId("key").value = "";
    button.textContent = "Change key";
    dialog.close();
    onChange();
  });
}
