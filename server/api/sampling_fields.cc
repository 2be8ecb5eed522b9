#include "server/api/sampling_fields.h"

namespace sardine::api {
namespace {

std::optional<uint64_t> SeedOf(const Json& value, FieldReader& fields) {
  if (const absl::StatusOr<uint64_t> seed = value.Uint64(); seed.ok()) return *seed;
  const std::optional<int64_t> seed = fields.Int(value);
  // To vLLM and llama.cpp, -1 is no seed.
  return seed.value_or(-1) == -1 ? std::nullopt : std::optional<uint64_t>(seed);
}

}  // namespace

void ReadSamplingFields(FieldReader& fields, service::GenerateRequest& out) {
  out.temperature = fields.Float(fields.Take("temperature"));
  out.top_p = fields.Float(fields.Take("top_p"));
  out.top_k = fields.Int(fields.Take("top_k"));
  out.min_p = fields.Float(fields.Take("min_p"));
  out.seed = SeedOf(fields.Take("seed"), fields);
  out.repetition_penalty = fields.Float(fields.Take("repetition_penalty"));
  out.frequency_penalty = fields.Float(fields.Take("frequency_penalty"));
  out.presence_penalty = fields.Float(fields.Take("presence_penalty"));
  out.priority = fields.Int(fields.Take("priority")).value_or(0);
}

Json ReadTemplateArguments(FieldReader& fields) {
  const Json arguments = fields.Take("chat_template_kwargs");
  if (arguments.IsNull()) return {};
  if (!arguments.IsObject()) fields.Expect(arguments, "an object");
  return arguments.Detached();
}

}  // namespace sardine::api
