#include "server/cli/batch_settings.h"

#include "base/file.h"

namespace sardine::cli {

Settings ForBatch(Settings settings) {
  ModelSettings& model = settings.models.front();
  model.runtime.target_gap_ms = 0;
  model.runtime.identify = true;
  // It is the batch that keeps the queue short.
  model.max_queue = 1 << 20;
  settings.queue_timeout = 0;
  if (settings.log_level == "info") settings.log_level = "warning";
  return settings;
}

batch::BatchModel NamesOf(const ModelSettings& model) {
  const std::string without_revision =
      Exists(model.model) ? model.model : model.model.substr(0, model.model.find('@'));
  const bool renamed = model.served_model_name != model.model;
  std::vector<std::string> adapters;
  adapters.reserve(model.adapters.size());
  for (const AdapterSetting& adapter : model.adapters) adapters.push_back(adapter.name);
  return {renamed ? model.served_model_name : batch::PlainName(model.model),
          {batch::PlainName(model.served_model_name), batch::PlainName(model.model),
           batch::PlainName(without_revision)},
          std::move(adapters)};
}

std::map<std::string, verify::ModelFacts::Variant> VariantsOf(const service::ServedModel& model) {
  std::map<std::string, verify::ModelFacts::Variant> variants = {
      {"", {model.info.identity, model.info.fingerprint}}};
  for (const engine::AdapterInfo& adapter : model.Status().adapters) {
    const std::string name = adapter.name == model.default_adapter ? "" : adapter.name;
    variants[name] = {adapter.identity, adapter.fingerprint};
  }
  return variants;
}

// Enough for two steps in flight, and for the next to be ready.
int64_t BatchWidth(const ModelSettings& model) { return int64_t{4} * model.runtime.max_sequences; }

}  // namespace sardine::cli
