// A small, fixed load of requests with ragged lengths, so that the steps have something to pack.

// The prompts' lengths in characters, for each request. A browser opens six connections to one
// server, and the chat and the picture need one each.
const WAVES = [
  [40, 170, 90],
  [260, 30, 120],
  [60, 330, 20],
  [150, 70, 210],
];
const NEW_TOKENS = 24;
// The next request leaves when this one has had so many tokens, so that prefills meet decodes.
const HEAD_START = 15;

// Repeating these makes text that the server can draft.
const SENTENCES = [
  "The boats go out at dusk and come home at dawn. ",
  "One fish, then two, then a whole school turns in the light. ",
  "Salt, oil and a bay leaf go into each tin. ",
];

function textsOf(lengths, wave, model) {
  // No tokenizer makes more than a token of an ASCII character, beside a few special ones.
  const limit = Math.max(1, Math.floor(model.max_model_len / 2) - 4);
  return lengths.map((length, i) =>
    `${wave}${i} ${SENTENCES[i].repeat(10)}`.slice(0, Math.min(length, limit)).trim(),
  );
}

/** A salt of its own keeps the prefix cache from answering for the prompts. */
const fieldsFor = (model) => ({ model: model.id, cache_salt: `crowd ${Math.random()}` });

async function generate(api, model, prompt, onHeadStart) {
  const max_tokens = Math.min(NEW_TOKENS, Math.floor(model.max_model_len / 2));
  const body = { ...fieldsFor(model), prompt, max_tokens, ignore_eos: true, temperature: 0 };
  let tokens = 0;
  try {
    for await (const chunk of api.stream("v1/completions", body)) {
      tokens += chunk.choices.length;
      if (tokens >= HEAD_START) onHeadStart();
    }
  } finally {
    onHeadStart();
  }
}

function encode(api, model, texts) {
  const [path, body] = {
    embed: ["v1/embeddings", { input: texts }],
    rerank: ["v1/rerank", { query: "a", documents: texts }],
    classify: ["classify", { input: texts }],
    token_classify: ["pooling", { input: texts }],
  }[model.jobs[0]];
  return api.json(path, { ...fieldsFor(model), ...body });
}

/** `model` is an entry of /v1/models. It waits for every request, and throws the first error. */
export async function sendCrowd(api, model) {
  const errors = [];
  const requests = [];
  const track = (request) => requests.push(request.catch((error) => errors.push(error)));
  for (const [wave, lengths] of WAVES.entries()) {
    const texts = textsOf(lengths, wave, model);
    if (model.jobs.includes("generate")) {
      await new Promise((resolve) => track(generate(api, model, texts, resolve)));
    } else {
      track(encode(api, model, texts));
    }
  }
  await Promise.all(requests);
  if (errors.length > 0) throw errors[0];
}
