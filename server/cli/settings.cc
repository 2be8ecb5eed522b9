#include "server/cli/settings.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "base/status.h"
#include "server/cli/config_file.h"

namespace sardine::cli {
namespace {

using Parser = decltype(SettingSpec::parse);

constexpr size_t kMaxModels = 64;
// What an entry of the file's "models" may set.
constexpr std::string_view kModelSettings[] = {"model",           "served-model-name",
                                               "chat-template",   "allow-special-tokens",
                                               "device",          "dtype",
                                               "quantize",        "kv-dtype",
                                               "max-model-len",   "max-batch-tokens",
                                               "target-gap",      "max-seqs",
                                               "max-queue",       "kv-cache-tokens",
                                               "no-prefix-cache", "no-speculation"};

template <typename Store>
Parser Integer(int32_t min, int32_t max, Store store) {
  return [=](const std::string& text, Settings& settings) {
    int32_t value = 0;
    if (!absl::SimpleAtoi(text, &value) || value < min || value > max) {
      return Invalid("must be an integer from ", min, " to ", max, ", not ", Quote(text));
    }
    store(settings) = value;
    return absl::OkStatus();
  };
}

template <typename T, typename Store>
Parser OneOf(const std::vector<std::pair<std::string, T>>& choices, Store store) {
  return [=](const std::string& text, Settings& settings) {
    std::vector<std::string> names;
    for (const auto& [name, value] : choices) {
      names.push_back(name);
      if (name != absl::AsciiStrToLower(text)) continue;
      store(settings) = value;
      return absl::OkStatus();
    }
    return Invalid("must be one of ", absl::StrJoin(names, ", "), ", not ", Quote(text));
  };
}

template <typename Store>
Parser Text(Store store) {
  return [=](const std::string& text, Settings& settings) {
    if (text.empty() || std::any_of(text.begin(), text.end(), absl::ascii_iscntrl)) {
      return Invalid("must be one line of text, not ", Quote(text));
    }
    store(settings) = text;
    return absl::OkStatus();
  };
}

absl::Status ParseGpuMemoryShare(const std::string& text, Settings& settings) {
  double& share = settings.runtime.compute.gpu_memory_share;
  if (absl::SimpleAtod(text, &share) && share > 0 && share <= 1) return absl::OkStatus();
  return Invalid("must be a number above 0 and at most 1, not ", Quote(text));
}

absl::Status ParseApiKey(const std::string& text, Settings& settings) {
  // A secret that was made with echo ends with a newline.
  settings.keys.key = std::string(absl::StripAsciiWhitespace(text));
  if (net::IsFitForApiKey(settings.keys.key)) return absl::OkStatus();
  return Invalid("must be 1 to 1024 ASCII characters, with no space");
}

absl::Status ParseHost(const std::string& text, Settings& settings) {
  const bool bracketed =
      text.starts_with('[') && text.ends_with(']') && absl::StrContains(text, ':');
  return Text([](Settings& own) -> auto& { return own.host; })(
      bracketed ? text.substr(1, text.size() - 2) : text, settings);
}

// Stores `when_on` for a switch that is on, and else its opposite.
template <typename Store>
Parser Switch(bool when_on, Store store) {
  return [=](const std::string& text, Settings& settings) {
    bool on = false;
    if (!absl::SimpleAtob(text, &on)) return Invalid("must be true or false, not ", Quote(text));
    store(settings) = on == when_on;
    return absl::OkStatus();
  };
}

int EditDistance(const std::string& a, const std::string& b) {
  std::vector<int> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    int diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const int changed = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({changed, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

absl::Status UnknownKey(const Json& value, const std::string& name,
                        const std::vector<SettingSpec>& specs) {
  for (int distance = 1; distance <= 3; ++distance) {
    for (const SettingSpec& spec : specs) {
      if (EditDistance(name.substr(0, 64), spec.name) != distance) continue;
      return Invalid(value.Where(), " is not a setting; did you mean ", spec.name, "?");
    }
  }
  return Invalid(value.Where(), " is not a setting; sardine serve --help lists them");
}

absl::Status Apply(const SettingSpec& spec, const std::string& text, const std::string& origin,
                   Settings& settings) {
  const absl::Status status = spec.parse(text, settings);
  return status.ok() ? status : absl::Status(status.code(), Cat(origin, " ", status.message()));
}

absl::Status ApplyArray(const SettingSpec& spec, const Json& array, Settings& settings) {
  std::string list;
  RETURN_IF_ERROR(array.ForEach([&](const Json& element) -> absl::Status {
    ASSIGN_OR_RETURN(const std::string text, element.String());
    list += text + ",";
    return absl::OkStatus();
  }));
  return Apply(spec, list, array.Where(), settings);
}

std::string VariableOf(const SettingSpec& spec) {
  return "SARDINE_" + absl::AsciiStrToUpper(absl::StrReplaceAll(spec.name, {{"-", "_"}}));
}

// `object` is a whole config file, or else the entry of one model.
absl::Status ApplyMembers(const Json& object, bool whole, const std::vector<SettingSpec>& specs,
                          Settings& settings) {
  std::set<std::string> seen;
  return object.ForEachMember([&](const std::string& key, const Json& value) {
    if (whole && key == "models") return absl::OkStatus();
    const std::string name = absl::StrReplaceAll(key, {{"_", "-"}});
    const auto spec = std::find_if(specs.begin(), specs.end(),
                                   [&](const SettingSpec& known) { return known.name == name; });
    if (spec == specs.end()) return UnknownKey(value, name, specs);
    if (!whole && std::ranges::count(kModelSettings, name) == 0) {
      return Invalid(value.Where(), " is a setting of the whole server, not of one model");
    }
    if (!seen.insert(name).second) return Invalid(value.Where(), " is given in two spellings");
    if (value.IsNull()) return absl::OkStatus();
    if (value.IsArray() && spec->list) return ApplyArray(*spec, value, settings);
    if (value.IsArray() || value.IsObject()) {
      // It is not shown, since it may be a list of keys.
      return Invalid(value.Where(), " must be a single value, not ",
                     value.IsArray() ? "an array" : "an object");
    }
    const absl::StatusOr<int64_t> integer = value.Int(INT64_MIN, INT64_MAX);
    const std::string text = integer.ok() ? Cat(*integer) : value.String().value_or(value.Brief());
    return Apply(*spec, text, value.Where(), settings);
  });
}

// `entry` may be null.
absl::Status AddModel(Settings own, const Json& entry, const std::vector<SettingSpec>& specs,
                      std::vector<ModelSettings>& models) {
  if (entry.IsObject()) RETURN_IF_ERROR(entry["model"].String().status());
  RETURN_IF_ERROR(entry.IsString() ? Apply(specs[0], *entry.String(), entry.Where(), own)
                                   : ApplyMembers(entry, /*whole=*/false, specs, own));
  if (entry.Has("max-model-len") || entry.Has("max_model_len")) own.runtime.context_is_cap = false;
  // A folder may have an equals sign in its path.
  const size_t equals = Exists(own.model) ? std::string::npos : own.model.find('=');
  if (equals == 0 || equals + 1 == own.model.size()) {
    return Invalid("a model must be given as MODEL or NAME=MODEL, not ", Quote(own.model));
  }
  if (equals != std::string::npos) {
    own.served_model_name = own.model.substr(0, equals);
    own.model.erase(0, equals + 1);
  }
  if (own.served_model_name.empty()) own.served_model_name = own.model;
  if (std::ranges::count(models, own.served_model_name, &ModelSettings::served_model_name) > 0) {
    return Invalid("two models have the name ", Quote(own.served_model_name),
                   "; name them as NAME=MODEL");
  }
  models.push_back(static_cast<const ModelSettings&>(own));
  return absl::OkStatus();
}

// Those of the command line, or else the `listed` ones of the file, or else the one of `common`.
absl::StatusOr<std::vector<ModelSettings>> ModelsOf(Settings common,
                                                    const std::vector<std::string>& given,
                                                    const Json& listed,
                                                    const std::vector<SettingSpec>& specs) {
  const size_t count = given.empty() ? listed.size() : given.size();
  if (count > kMaxModels) return Invalid("there are ", count, " models; the limit is ", kMaxModels);
  if (count > 1 &&
      !(common.served_model_name.empty() && common.runtime.chat.template_file.empty())) {
    return Invalid("with several models, served-model-name and chat-template go in an entry of ",
                   "the config file's \"models\"; a name can also be given as NAME=MODEL");
  }
  common.runtime.context_is_cap = count > 1;
  std::vector<ModelSettings> models;
  for (const std::string& text : given) {
    RETURN_IF_ERROR(Apply(specs[0], text, "MODEL", common));
    RETURN_IF_ERROR(AddModel(common, {}, specs, models));
  }
  if (!given.empty()) return models;
  if (listed.IsNull()) RETURN_IF_ERROR(AddModel(common, {}, specs, models));
  RETURN_IF_ERROR(listed.ForEach([&](const Json& entry) {
    if (entry.IsString() || entry.IsObject()) return AddModel(common, entry, specs, models);
    return Invalid(entry.Where(), " must be a string or an object, not ", entry.Brief());
  }));
  if (models.empty()) return Invalid(listed.Where(), " is empty");
  return models;
}

}  // namespace

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define FIELD(member) [](Settings& settings) -> auto& { return settings.member; }

std::vector<SettingSpec> SettingSpecs() {
  constexpr int32_t kMaxTokens = 1 << 30;
  constexpr int32_t kDay = 86400;
  return {
      {"model", "MODEL", "HuggingFaceTB/SmolLM2-360M-Instruct",
       "A folder, or org/name[@revision] on the Hugging Face hub", Text(FIELD(model))},
      {"no-model", "", "", "Serve attention alone", Switch(true, FIELD(no_model))},
      {"host", "HOST", "127.0.0.1", "The address to listen on", ParseHost},
      {"grpc-port", "PORT", "50051", "The gRPC port; 0 picks a free one",
       Integer(0, 65535, FIELD(grpc_port))},
      {"http-port", "PORT", "8000", "The HTTP port; 0 picks a free one",
       Integer(0, 65535, FIELD(http_port))},
      {"api-key", "KEY", "", "A key that clients must send as a bearer token", ParseApiKey},
      {"api-key-file", "FILE", "", "Such keys, one on each line", Text(FIELD(keys.file))},
      {"tls-cert", "FILE", "", "The server's certificate chain, in PEM form",
       Text(FIELD(tls.certificate))},
      {"tls-key", "FILE", "", "Its private key", Text(FIELD(tls.key))},
      {"tls-client-ca", "FILE", "", "Clients must show a certificate that one of these signed",
       Text(FIELD(tls.client_ca))},
      {"tls-client-cert", "FILE", "", "What commands show to such a server, in place of --tls-cert",
       Text(FIELD(client_tls.certificate))},
      {"tls-client-key", "FILE", "", "Its private key", Text(FIELD(client_tls.key))},
      {"allowed-origins", "LIST", "", "Origins whose web pages may call the server, or *",
       [](const std::string& text, Settings& settings) { return settings.sites.SetOrigins(text); },
       /*list=*/true},
      {"allowed-hosts", "LIST", "",
       "Further names under which a server with no key is called, or *",
       [](const std::string& text, Settings& settings) { return settings.sites.SetHosts(text); },
       /*list=*/true},
      {"served-model-name", "NAME", "", "The name that clients see (default: MODEL)",
       Text(FIELD(served_model_name))},
      {"chat-template", "FILE", "", "A Jinja template to use in place of the model's",
       Text(FIELD(runtime.chat.template_file))},
      {"allow-special-tokens", "", "", "Read special tokens typed in a chat as tokens, not as text",
       Switch(true, FIELD(runtime.chat.allow_special_tokens))},
      {"device", "DEVICE", "auto", "auto (a GPU if there is one that we support), cpu or cuda",
       OneOf<std::optional<Device>>(
           {{"auto", std::nullopt}, {"cpu", Device::kCpu}, {"cuda", Device::kCuda}},
           FIELD(runtime.compute.device))},
      {"gpu-memory-share", "SHARE", "0.9", "The share of the GPU's free memory to use",
       ParseGpuMemoryShare},
      {"threads", "N", "", "Compute threads (default: the cores that the process may use)",
       Integer(1, 1024, FIELD(threads))},
      {"dtype", "TYPE", "auto", "How weights are held: auto (as stored), bf16, f16 or f32",
       OneOf<std::optional<DType>>({{"auto", std::nullopt},
                                    {"bf16", DType::kBf16},
                                    {"f16", DType::kF16},
                                    {"f32", DType::kF32}},
                                   FIELD(runtime.compute.dtype))},
      {"quantize", "TYPE", "none", "Round the weights as they are loaded: none, int8 or int4",
       OneOf<kernels::Quantization>({{"none", kernels::Quantization::kNone},
                                     {"int8", kernels::Quantization::kInt8},
                                     {"int4", kernels::Quantization::kInt4}},
                                    FIELD(runtime.compute.quantization))},
      {"kv-dtype", "TYPE", "f16", "How keys and values are held: f16, bf16, f32 or int8",
       OneOf<DType>({{"f16", DType::kF16},
                     {"bf16", DType::kBf16},
                     {"f32", DType::kF32},
                     {"int8", DType::kInt8}},
                    FIELD(runtime.compute.kv_dtype))},
      {"max-model-len", "TOKENS", "",
       "The most tokens in a prompt and its output (default: the model's limit)",
       Integer(2, kMaxTokens, FIELD(runtime.context))},
      {"max-batch-tokens", "TOKENS", "",
       "The most tokens in a step (default: 512, and 2048 on a GPU)",
       Integer(1, 1 << 16, FIELD(runtime.batch_tokens))},
      {"target-gap", "MS", "200",
       "Steps shrink to keep a stream's tokens this close together; 0 for full steps",
       Integer(0, 1000 * kDay, FIELD(runtime.target_gap_ms))},
      {"max-seqs", "N", "128", "The most sequences that run at once",
       Integer(1, 1 << 16, FIELD(runtime.max_sequences))},
      {"max-queue", "N", "1024", "The most sequences that wait beyond those",
       Integer(0, 1 << 20, FIELD(max_queue))},
      {"queue-timeout", "SECONDS", "600", "How long a request may wait to start; 0 for no limit",
       Integer(0, kDay, FIELD(queue_timeout))},
      {"max-connections", "N", "10000", "The most connections to each port",
       Integer(1, 1 << 20, FIELD(max_connections))},
      {"idle-timeout", "SECONDS", "75", "How long a connection may go with no request",
       Integer(1, kDay, FIELD(idle_timeout))},
      {"kv-cache-tokens", "TOKENS", "",
       "The size of the KV cache (default: about 2 GiB, and what is free on a GPU)",
       Integer(1, kMaxTokens, FIELD(runtime.kv_tokens))},
      {"mask-cache-size", "N", "32", "The most attention masks that are kept",
       Integer(0, 1 << 16, FIELD(mask_cache_size))},
      {"no-prefix-cache", "", "", "Compute every prompt in full",
       Switch(false, FIELD(runtime.prefix_cache))},
      {"no-speculation", "", "", "Never guess tokens ahead from a sequence's own text",
       Switch(false, FIELD(runtime.speculation))},
      {"drain-delay", "SECONDS", "0", "How long after SIGTERM new requests are still taken",
       Integer(0, kDay, FIELD(drain_delay))},
      {"drain-timeout", "SECONDS", "30", "How long those in hand may go on after that",
       Integer(0, kDay, FIELD(drain_timeout))},
      {"step-timeout", "SECONDS", "300", "Health fails while one step takes longer than this",
       Integer(1, kDay, FIELD(step_timeout))},
      {"log-level", "LEVEL", "info", "debug, info, warning or error",
       OneOf<std::string>(
           {{"debug", "debug"}, {"info", "info"}, {"warning", "warning"}, {"error", "error"}},
           FIELD(log_level))},
      {"log-format", "FORMAT", "text", "text, or json for an object on each line",
       OneOf<bool>({{"text", false}, {"json", true}}, FIELD(json_log))},
  };
}

absl::StatusOr<Settings> ReadSettings(const std::map<std::string, std::string>& flags,
                                      const Environment& environment,
                                      const std::string& config_path,
                                      const std::vector<std::string>& models) {
  const std::vector<SettingSpec> specs = SettingSpecs();
  Settings settings;
  for (const SettingSpec& spec : specs) {
    if (!spec.fallback.empty()) RETURN_IF_ERROR(spec.parse(spec.fallback, settings));
  }
  Json listed;
  if (!config_path.empty()) {
    ASSIGN_OR_RETURN(const Json file, ReadConfigFile(config_path));
    RETURN_IF_ERROR(ApplyMembers(file, /*whole=*/true, specs, settings));
    listed = file["models"];
    if (!listed.IsNull() && !file["model"].IsNull()) {
      return Invalid(config_path, ": model and models cannot both be given");
    }
  }
  for (const SettingSpec& spec : specs) {
    // Other SARDINE_* variables are no error: Kubernetes sets some for a service of that name.
    const std::string variable = VariableOf(spec);
    if (const auto flag = flags.find(spec.name); flag != flags.end()) {
      RETURN_IF_ERROR(Apply(spec, flag->second, "--" + spec.name, settings));
    } else if (const auto set = environment.find(variable);
               set != environment.end() && !set->second.empty()) {
      RETURN_IF_ERROR(Apply(spec, set->second, variable, settings));
      if (spec.name == "model") listed = Json();
    }
  }
  if (!models.empty()) {
    if (flags.contains("no-model")) return Invalid("MODEL and --no-model cannot both be given");
    settings.no_model = false;
  }
  if (settings.no_model) return settings;
  ASSIGN_OR_RETURN(settings.models, ModelsOf(settings, models, listed, specs));
  return settings;
}

absl::Status RefuseEmptySecrets(const std::map<std::string, std::string>& flags,
                                const Environment& environment) {
  for (const SettingSpec& spec : SettingSpecs()) {
    const bool guards = spec.name.starts_with("api-key") || spec.name.starts_with("tls-");
    const auto set = environment.find(VariableOf(spec));
    if (guards && !flags.contains(spec.name) && set != environment.end() && set->second.empty()) {
      return Invalid(set->first, " is set and empty; give it a value, or unset it");
    }
  }
  return absl::OkStatus();
}

}  // namespace sardine::cli
