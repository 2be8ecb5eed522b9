#include "server/cli/settings.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "base/status.h"
#include "server/cli/config_file.h"

namespace sardine::cli {
namespace {

constexpr size_t kMaxModels = 64;
constexpr const char* kWorkerVariable = "SARDINE_GROUP_WORKER";
// What an entry of the file's "models" may set.
constexpr std::string_view kModelSettings[] = {"model",
                                               "served-model-name",
                                               "chat-template",
                                               "allow-special-tokens",
                                               "device",
                                               "dtype",
                                               "quantize",
                                               "kv-dtype",
                                               "max-model-len",
                                               "max-batch-tokens",
                                               "target-gap",
                                               "max-seqs",
                                               "max-queue",
                                               "kv-cache-tokens",
                                               "no-prefix-cache",
                                               "no-speculation",
                                               "draft-model",
                                               "draft-tokens",
                                               "auto-truncate",
                                               "logprobs-mode",
                                               "default-chat-template-kwargs",
                                               "lora",
                                               "lora-memory-mib",
                                               "max-images",
                                               "max-image-bytes",
                                               "max-image-pixels",
                                               "max-image-tokens",
                                               "image-cache-mib"};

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
    list += text + spec.separator;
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
    if (value.IsArray() && spec->separator != '\0') return ApplyArray(*spec, value, settings);
    if (value.IsObject() && spec->value == "JSON") {
      return Apply(*spec, value.Compact(), value.Where(), settings);
    }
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
  if (count > 1 && !common.adapters.empty()) {
    return Invalid("with several models, lora goes in an entry of the config file's \"models\"");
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

absl::Status CheckAdapterNames(const std::vector<ModelSettings>& models) {
  std::set<std::string> names;
  for (const ModelSettings& model : models) names.insert(model.served_model_name);
  for (const ModelSettings& model : models) {
    for (const AdapterSetting& adapter : model.adapters) {
      if (names.insert(adapter.name).second) continue;
      return Invalid("lora: the name ", Quote(adapter.name),
                     " is taken by a model or another adapter");
    }
  }
  return absl::OkStatus();
}

absl::Status TakeWorkerVariable(const Environment& environment, Settings& settings) {
  const auto found = environment.find(kWorkerVariable);
  if (found == environment.end()) return absl::OkStatus();
  for (int worker = 1; worker < settings.group.RanksPerNode(); ++worker) {
    for (const Device device : {Device::kCpu, Device::kCuda}) {
      if (Cat(found->first, "=", found->second) != WorkerVariable(worker, device)) continue;
      settings.group.worker = worker;
      settings.models.front().runtime.compute.device = device;
      return absl::OkStatus();
    }
  }
  return Invalid(kWorkerVariable, " is for the server's own use; unset it");
}

}  // namespace

absl::Status CheckGroup(const Settings& settings) {
  const GroupSettings& group = settings.group;
  if (group.stages % group.nodes != 0) {
    return Invalid("nnodes is ", group.nodes, ", and nodes hold whole stages; make ",
                   "pipeline-parallel-size a multiple of it, and tensor-parallel-size the GPUs of ",
                   "one stage");
  }
  if (group.node >= group.nodes) {
    return Invalid("node-rank is ", group.node, ", and must be below nnodes, which is ",
                   group.nodes);
  }
  if (group.Place().ranks() == 1 || settings.models.size() == 1) return absl::OkStatus();
  return Invalid("tensor-parallel-size and pipeline-parallel-size divide one model, and there are ",
                 settings.models.size());
}

std::string WorkerVariable(int worker, Device device) {
  return Cat(kWorkerVariable, "=", worker, device == Device::kCuda ? " on cuda" : " on cpu");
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
  if (flags.contains("no-model") && flags.contains("lora")) {
    return Invalid("--lora and --no-model cannot both be given");
  }
  if (settings.no_model) return settings;
  ASSIGN_OR_RETURN(settings.models, ModelsOf(settings, models, listed, specs));
  RETURN_IF_ERROR(CheckAdapterNames(settings.models));
  RETURN_IF_ERROR(CheckGroup(settings));
  RETURN_IF_ERROR(TakeWorkerVariable(environment, settings));
  return settings;
}

absl::Status RefuseEmptySecrets(const std::map<std::string, std::string>& flags,
                                const Environment& environment) {
  for (const SettingSpec& spec : SettingSpecs()) {
    const bool guards = spec.name.starts_with("api-key") || spec.name == "admin-key-file" ||
                        spec.name.starts_with("tls-");
    const auto set = environment.find(VariableOf(spec));
    if (guards && !flags.contains(spec.name) && set != environment.end() && set->second.empty()) {
      return Invalid(set->first, " is set and empty; give it a value, or unset it");
    }
  }
  return absl::OkStatus();
}

}  // namespace sardine::cli
