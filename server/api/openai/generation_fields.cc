#include "server/api/openai/generation_fields.h"

#include "absl/strings/numbers.h"
#include "server/api/openai/response_format.h"
#include "server/api/sampling_fields.h"
#include "server/service/input_processor.h"

namespace sardine::api::openai {
namespace {

std::vector<std::pair<int64_t, float>> ReadLogitBias(const Json& object, FieldReader& fields) {
  std::vector<std::pair<int64_t, float>> biases;
  if (!object.IsNull() && !object.IsObject()) fields.Expect(object, "an object");
  fields.Limit(object, service::kMaxListedTokens);
  if (!fields.ok()) return biases;
  fields.Check(object.ForEachMember([&](const std::string& key, const Json& value) {
    // One spelling of each id, so that none can come twice.
    int64_t id = 0;
    if (!absl::SimpleAtoi(key, &id) || Cat(id) != key) {
      return InvalidField("a key of ", Field::AsSent("logit_bias"), " must be a token id, not ",
                          Quote(key));
    }
    if (const auto bias = fields.Float(value)) biases.emplace_back(id, *bias);
    return absl::OkStatus();
  }));
  return biases;
}

std::vector<std::string> ReadStops(const Json& value, FieldReader& fields) {
  if (value.IsNull()) return {};
  if (value.IsString()) return {*value.String()};
  if (!value.IsArray()) fields.Expect(value, "a string or an array of strings");
  fields.Limit(value, service::kMaxStops, "strings");
  std::vector<std::string> stops;
  fields.ForEach(value, [&](const Json& stop) {
    if (auto text = fields.String(stop)) stops.push_back(*std::move(text));
  });
  return stops;
}

void ReadSampling(FieldReader& fields, service::GenerateRequest& out) {
  ReadSamplingFields(fields, out);
  out.logit_bias = ReadLogitBias(fields.Take("logit_bias"), fields);
  if (const Json allowed = fields.Take("allowed_token_ids"); !allowed.IsNull()) {
    out.allowed_token_ids = fields.Ids(allowed, service::kMaxAllowedTokens);
  }
  out.n = fields.Int(fields.Take("n")).value_or(1);
}

TokenFields ReadTokenFields(FieldReader& fields, service::GenerateRequest& out) {
  out.skip_special_tokens = fields.Bool(fields.Take("skip_special_tokens")).value_or(true);
  out.return_prompt_ids = fields.Bool(fields.Take("return_token_ids")).value_or(false);
  out.prompt_logprobs = fields.Int(fields.Take("prompt_logprobs"));
  return {.ids = out.return_prompt_ids,
          .names_as_ids = fields.Bool(fields.Take("return_tokens_as_token_ids")).value_or(false),
          .prompt_logprobs = out.prompt_logprobs.has_value()};
}

}  // namespace

CommonFields ReadCommonFields(FieldReader& fields, FieldNames& names) {
  CommonFields common;
  Generation& generation = common.generation;
  service::GenerateRequest& settings = generation.settings;
  ReadSampling(fields, settings);
  settings.max_tokens = fields.Int(fields.Take("max_tokens"));
  if (const auto newer = fields.Int(fields.Take("max_completion_tokens"))) {
    settings.max_tokens = newer;
    names["max_tokens"] = "max_completion_tokens";
  }
  settings.min_tokens = fields.Int(fields.Take("min_tokens")).value_or(0);
  settings.stop = ReadStops(fields.Take("stop"), fields);
  settings.stop_token_ids = fields.Ids(fields.Take("stop_token_ids"), service::kMaxListedTokens);
  settings.ignore_eos = fields.Bool(fields.Take("ignore_eos")).value_or(false);
  settings.format = ReadResponseFormat(fields);
  settings.truncate_prompt_tokens = fields.Int(fields.Take("truncate_prompt_tokens"));
  common.tokens = ReadTokenFields(fields, settings);

  generation.stream = fields.Bool(fields.Take("stream")).value_or(false);
  const Json options = fields.Take("stream_options");
  fields.RefuseOthers(options, {"include_usage", "continuous_usage_stats", "include_obfuscation"});
  common.include_usage = fields.Bool(options["include_usage"]).value_or(false);
  common.continuous_usage =
      fields.Bool(options["continuous_usage_stats"]).value_or(false) && generation.stream;

  fields.Ignore({"metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key",
                 "prompt_cache_options", "prompt_cache_retention", "cache_prompt"});
  fields.RefuseUnless({{"best_of", "1"},
                       {"use_beam_search", "false"},
                       {"length_penalty", "1"},
                       {"bad_words", "[]"},
                       {"include_stop_str_in_output", "false"},
                       {"spaces_between_special_tokens", "true"}});
  return common;
}

}  // namespace sardine::api::openai
