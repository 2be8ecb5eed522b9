#include "tests/fuzz/scripted_service.h"

#include <utility>
#include <vector>

#include "base/utf8.h"
#include "tests/engine/text/tiny_tokenizer.h"

namespace sardine {

ScriptedService::ScriptedService(const Options& options) {
  const bool reranks = options.chat_template.empty();
  const TempDir folder;
  folder.Write("tokenizer_config.json", R"({"eos_token": "</s>"})");
  if (!reranks) folder.Write("chat_template.jinja", options.chat_template);
  // Ids below 256 are bytes, and the last word ends within a character.
  text::TinyTokenizer tiny = text::TinyTokenizer::ByteLevel({"go S", "TO", "P now", "\xF0\x9F"});
  info_.generation.eos_ids = {tiny.Add("</s>"), 7};
  for (const char* marker : {"<tool_call>", "[TOOL_CALLS]", "</think>"}) tiny.Add(marker);
  if (options.sees) processor_ = std::make_unique<ScriptedProcessor>(tiny.Add("<image>"));
  info_.pictures = processor_.get();
  tokenizer_ = tiny.Load(folder).value();
  chat_ =
      chat::ChatTemplate::Load(text::TemplateSources::Read(folder.path()), *tokenizer_, {}).value();

  info_.config.vocabulary = 300;  // Padded, as a real one is.
  info_.config.encoder = reranks;
  if (reranks) info_.config.head = model::Head::kClassifier;
  info_.config.classifier.labels = {"a", "b", "c"};
  info_.vectors.use =
      reranks ? model::VectorConfig::Use::kReranking : model::VectorConfig::Use::kEmbedding;
  info_.vectors.normalize = !reranks;
  info_.vectors.prompts = {{"query", "q: "}};
  info_.vectors.dimensions = 3;
  info_.vectors.max_tokens = info_.memory.context = options.context;
  // With a prefix cache, an input's path would depend on those before it.
  const engine::EngineOptions engine = {
      {.pages = reranks ? 0 : 4 * options.context / kernels::kPageTokens,
       .max_sequences = 4,
       .prefix_cache = false},
      /*batch_tokens=*/options.context,
      tokenizer_->size()};
  engine::LiveWeights* weights = &weights_;
  if (options.sees) weights = &seeing_weights_;
  service_ = std::make_unique<service::Service>(service::ServedModel{options.name,
                                                                     info_,
                                                                     *tokenizer_,
                                                                     plans_,
                                                                     engine,
                                                                     model_.forward(),
                                                                     chat_.get(),
                                                                     weights,
                                                                     {.max_images = 4}},
                                                service::ServiceOptions{.max_queue = 4});
}

void ScriptedService::SetReply(std::string_view reply) {
  const size_t valid = ValidUtf8Prefix(reply);
  std::vector<int32_t> script =
      tokenizer_->Encode(reply.substr(0, valid), {.add_special_tokens = false}).value();
  for (const char byte : reply.substr(valid)) script.push_back(static_cast<uint8_t>(byte));
  script.push_back(info_.generation.eos_ids[0]);
  model_.SetScript(std::move(script));
}

bool ScriptedService::Idle() const {
  const service::Load load = service_->GetLoad();
  return load.waiting + load.scheduler.running + load.scheduler.pages_in_use == 0 &&
         !seeing_weights_.in_use() && weights_.holders() == 0;
}

}  // namespace sardine
