// Keeps the page in step with the server: waits for it, lists its models, and polls their steps.

import { Api } from "./api.js";
import { Chat } from "./chat.js";
import { sendCrowd } from "./crowd.js";
import { byId, setText } from "./dom.js";
import { promptForKeys } from "./key.js";
import { StepsView } from "./steps.js";

const BUSY_POLL_MS = 120;
const IDLE_POLL_MS = 500;
const RETRY_MS = 1000;

const api = new Api();
const chat = new Chat(api);
const view = new StepsView();
const chooser = byId("model");
const crowdButton = byId("crowd");

let model = null; // The entry of /v1/models that is in use.
let session = new AbortController();

const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const notify = (text) => setText(byId("notice"), text);
const mayPass = (error) => !error.status || error.status === 429 || error.status >= 500;

function use(chosen, canChat) {
  model = chosen;
  chat.setModel(canChat ? chosen.id : null, chosen?.images);
  crowdButton.disabled = !chosen?.jobs.length;
}

/** The models, each with `obstacle`: why it cannot chat, or nothing. */
async function listModels() {
  // Unlike any other refusal, this one is neither logged nor counted. A proxy may hide the route.
  await api.json("health").catch((error) => {
    if (mayPass(error)) throw error;
  });
  const { data } = await api.json("v1/models");
  for (const entry of data) {
    if (entry.jobs.includes("generate")) {
      const info = await api
        .json(`tokenizer_info?model=${encodeURIComponent(entry.id)}`)
        .catch(() => ({}));
      if (info.chat_template !== null) continue;
      entry.obstacle = "it has no chat template. Give it one with --chat-template";
    } else {
      entry.obstacle = `it does not generate text. It can ${entry.jobs.join(" and ")}`;
    }
  }
  return data;
}

function choose(models) {
  const chosen =
    models.find(({ id }) => id === chooser.value) ??
    models.find(({ obstacle }) => !obstacle) ??
    models[0];
  chooser.replaceChildren(...models.map(({ id }) => new Option(id, id)));
  chooser.value = chosen.id;
  chooser.hidden = false;
  use(chosen, !chosen.obstacle);
  notify(chosen.obstacle ? `${chosen.id} cannot chat, since ${chosen.obstacle}.` : "");
}

/** Returns when the server turns out to be a new one, which may have other models. */
async function followSteps(signal) {
  const path = `steps?model=${encodeURIComponent(model.id)}&after=`;
  let after = 0;
  let started = null;
  view.clear();
  while (!signal.aborted) {
    const reply = await api.json(path + after);
    started ??= reply.started;
    if (signal.aborted || reply.started !== started) return;
    view.add(reply.steps);
    after = reply.steps.at(-1)?.number ?? after;
    await sleep(reply.steps.length > 0 ? BUSY_POLL_MS : IDLE_POLL_MS);
    // A hidden tab gets no frames, and so does not poll.
    await new Promise(requestAnimationFrame);
  }
}

/** One try at the server, which lasts for as long as all goes well. Says whether to try again. */
async function connect(signal) {
  try {
    const models = await listModels();
    if (signal.aborted) return false;
    choose(models);
  } catch (error) {
    if (signal.aborted) return false;
    use(null, false);
    notify(`${mayPass(error) ? "Waiting" : "Cannot chat"}: ${error.message}.`);
    return mayPass(error);
  }
  try {
    setText(byId("steps-error"), "");
    await followSteps(signal);
  } catch (error) {
    if (signal.aborted) return false;
    setText(byId("steps-error"), `The steps cannot be shown: ${error.message}.`);
    return mayPass(error);
  }
  return true;
}

async function restart() {
  session.abort();
  session = new AbortController();
  const { signal } = session;
  while (!signal.aborted && (await connect(signal))) await sleep(RETRY_MS);
}

// It stays enabled while it is busy, so that it keeps the focus.
crowdButton.addEventListener("click", async () => {
  if (crowdButton.getAttribute("aria-disabled")) return;
  crowdButton.setAttribute("aria-disabled", "true");
  setText(byId("crowd-error"), "");
  await sendCrowd(api, model).catch((error) => {
    setText(byId("crowd-error"), `Error: ${error.message}`);
  });
  crowdButton.removeAttribute("aria-disabled");
});
chooser.addEventListener("change", () => {
  use(null, false);
  restart();
});
promptForKeys(api, restart);
byId("no-scripts").remove();
restart();
