// The table of settings, and the parsers of their values. settings.cc finds the values.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "server/cli/settings.h"
#include "server/service/adapter_name.h"

namespace sardine::cli {
namespace {

using Parser = decltype(SettingSpec::parse);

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

absl::Status ParseTemplateArguments(const std::string& text, Settings& settings) {
  Json& arguments = settings.runtime.policy.template_arguments;
  arguments = Json::Parse(text, "default-chat-template-kwargs").value_or(Json());
  if (arguments.IsObject()) return absl::OkStatus();
  return Invalid("must be a JSON object, not ", Quote(text));
}

std::vector<std::string> PartsOf(const std::string& text, char separator) {
  return absl::StrSplit(text, separator, absl::SkipWhitespace());
}

absl::Status ParseAdapters(const std::string& text, Settings& settings) {
  settings.adapters.clear();
  for (const std::string& entry : PartsOf(text, '\n')) {
    const auto [name, source] =
        std::pair<std::string, std::string>(absl::StrSplit(entry, absl::MaxSplits('=', 1)));
    if (source.empty()) return Invalid("must be NAME=FOLDER_OR_ID, not ", Quote(entry));
    if (!service::IsFitForAdapterName(name)) {
      return Invalid("must have a name that is ", service::kAdapterNameRule, ", not ", Quote(name));
    }
    settings.adapters.push_back({name, source});
  }
  return absl::OkStatus();
}

absl::Status ParseGpuPaths(const std::string& text, Settings& settings) {
  kernels::gpu::FastPaths& paths = settings.runtime.compute.gpu_paths;
  paths = {};
  for (std::string word : PartsOf(text, ',')) {
    absl::StripAsciiWhitespace(&word);
    std::string names;
    bool known = word == "none";
    for (const auto& [name, flag] : kernels::gpu::kPathNames) {
      if (word == name || word == "all") known = paths.*flag = true;
      names += Cat(", ", name);
    }
    if (!known) return Invalid("must be some of all, none", names, ", not ", Quote(word));
  }
  return absl::OkStatus();
}

absl::Status ParseMediaDomains(const std::string& text, Settings& settings) {
  std::vector<std::string>& domains = settings.images.allowed_domains;
  domains = PartsOf(text, ',');
  for (std::string& domain : domains) absl::StripAsciiWhitespace(&domain);
  return absl::OkStatus();
}

absl::Status ParseMediaFolders(const std::string& text, Settings& settings) {
  const std::vector<std::string> folders = PartsOf(text, '\n');
  settings.images.allowed_folders.assign(folders.begin(), folders.end());
  return absl::OkStatus();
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

}  // namespace

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define FIELD(member) [](Settings& settings) -> auto& { return settings.member; }

std::vector<SettingSpec> SettingSpecs() {
  constexpr int32_t kMaxTokens = 1 << 30;
  constexpr int32_t kDay = 86400;
  constexpr int32_t kMaxGroupSize = 64;
  return {
      {"model", "MODEL", "HuggingFaceTB/SmolLM2-360M-Instruct",
       "A folder, a GGUF file, or org/name[:GGUF tag][@revision] on the Hugging Face hub",
       Text(FIELD(model))},
      {"no-model", "", "", "Serve attention alone", Switch(true, FIELD(no_model))},
      {"host", "HOST", "127.0.0.1", "The address to listen on", ParseHost},
      {"grpc-port", "PORT", "50051", "The gRPC port; 0 picks a free one",
       Integer(0, 65535, FIELD(grpc_port))},
      {"http-port", "PORT", "8000", "The HTTP port; 0 picks a free one",
       Integer(0, 65535, FIELD(http_port))},
      {"api-key", "KEY", "", "A key that clients must send as a bearer token", ParseApiKey},
      {"api-key-file", "FILE", "", "Such keys, one on each line", Text(FIELD(keys.file))},
      {"admin-key-file", "FILE", "",
       "Keys that may change the adapters and weights, and cause sleep",
       Text(FIELD(admin_key_file))},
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
       /*separator=*/','},
      {"allowed-hosts", "LIST", "",
       "Further names under which a server with no key is called, or *",
       [](const std::string& text, Settings& settings) { return settings.sites.SetHosts(text); },
       /*separator=*/','},
      {"served-model-name", "NAME", "", "The name that clients see (default: MODEL)",
       Text(FIELD(served_model_name))},
      {"lora", "NAME=FOLDER_OR_ID", "", "An adapter, chosen by a request's model; may be repeated",
       ParseAdapters, /*separator=*/'\n'},
      {"lora-memory-mib", "MIB", "",
       "Kept for adapters that are loaded later (default: up to 512 with an admin key)",
       Integer(0, 1 << 24, FIELD(adapter_room_mib))},
      {"max-images", "N", "32", "The most images in a request; 0 loads no vision tower",
       Integer(0, 1 << 12, FIELD(images.max_images))},
      {"max-image-bytes", "N", "20971520", "The largest image file",
       Integer(1, 1 << 30, FIELD(images.max_bytes))},
      {"max-image-pixels", "N", "50000000", "The most pixels in an image as it is sent",
       Integer(1, 1 << 30, FIELD(images.max_pixels))},
      {"max-image-tokens", "TOKENS", "",
       "An image is shrunk to fit this (default: the model's limit)",
       Integer(1, kMaxTokens, FIELD(runtime.vision.max_tokens))},
      {"image-cache-mib", "MIB", "256", "For images that have been encoded",
       Integer(0, 1 << 24, FIELD(image_cache_mib))},
      {"allowed-media-domains", "LIST", "", "Hosts from which a request's images may be fetched",
       ParseMediaDomains, /*separator=*/','},
      {"allowed-local-media-path", "FOLDER", "",
       "A folder whose images a request may name as file: URLs; may be repeated", ParseMediaFolders,
       /*separator=*/'\n'},
      {"chat-template", "FILE", "", "A Jinja template to use in place of the model's",
       Text(FIELD(runtime.chat.template_file))},
      {"allow-special-tokens", "", "", "Read special tokens typed in a chat as tokens, not as text",
       Switch(true, FIELD(runtime.chat.allow_special_tokens))},
      {"default-chat-template-kwargs", "JSON", "",
       "Variables for the chat template, unless a request sets them", ParseTemplateArguments},
      {"logprobs-mode", "MODE", "raw_logprobs",
       "raw_logprobs, or processed_logprobs for those that tokens are drawn with",
       OneOf<bool>({{"raw_logprobs", false}, {"processed_logprobs", true}},
                   FIELD(runtime.policy.processed_logprobs))},
      {"auto-truncate", "", "", "Cut inputs that are too long to embed, rerank or classify",
       Switch(true, FIELD(runtime.policy.auto_truncate))},
      {"device", "DEVICE", "auto", "auto (a GPU if there is one that we support), cpu or cuda",
       OneOf<std::optional<Device>>(
           {{"auto", std::nullopt}, {"cpu", Device::kCpu}, {"cuda", Device::kCuda}},
           FIELD(runtime.compute.device))},
      {"gpu-memory-share", "SHARE", "0.9", "The share of the GPU's free memory to use",
       ParseGpuMemoryShare},
      {"gpu-paths", "LIST", "all",
       "The GPU's fast paths that may be used: all, none, or some by name", ParseGpuPaths,
       /*separator=*/','},
      {"gpu-trial-timeout", "SECONDS", "30", "How long a trial of those may take at start-up",
       Integer(1, 3600, FIELD(runtime.compute.gpu_trial_timeout))},
      {"tensor-parallel-size", "N", "1", "The GPUs that share each layer, with a process for each",
       Integer(1, kMaxGroupSize, FIELD(group.shards))},
      {"pipeline-parallel-size", "N", "1", "The stages that the layers are divided among",
       Integer(1, kMaxGroupSize, FIELD(group.stages))},
      {"nnodes", "N", "1", "The machines that the stages are divided among",
       Integer(1, kMaxGroupSize, FIELD(group.nodes))},
      {"node-rank", "N", "0", "Which of them this is; 0 leads, and takes the requests",
       Integer(0, kMaxGroupSize - 1, FIELD(group.node))},
      {"master-addr", "HOST", "127.0.0.1", "The leader's address, where the other nodes join it",
       Text(FIELD(group.master_address))},
      {"master-port", "PORT", "29501", "Its port for that",
       Integer(1, 65535, FIELD(group.master_port))},
      {"rank-timeout", "SECONDS", "30", "How long a rank may be silent before it counts as lost",
       Integer(1, kDay, FIELD(group.rank_timeout))},
      {"threads", "N", "", "Compute threads (default: the cores that the process may use)",
       Integer(1, 1024, FIELD(threads))},
      {"dtype", "TYPE", "auto",
       "The type that weights are read in: auto (as stored), bf16, f16 or f32",
       OneOf<std::optional<DType>>({{"auto", std::nullopt},
                                    {"bf16", DType::kBf16},
                                    {"f16", DType::kF16},
                                    {"f32", DType::kF32}},
                                   FIELD(runtime.compute.dtype))},
      {"quantize", "TYPE", "none", "Round 16-bit weights as they are loaded: none, int8 or int4",
       OneOf<kernels::Quantization>({{"none", kernels::Quantization::kNone},
                                     {"int8", kernels::Quantization::kInt8},
                                     {"int4", kernels::Quantization::kInt4}},
                                    FIELD(runtime.compute.quantization))},
      {"kv-dtype", "TYPE", "scaled16",
       "How keys and values are held: scaled16, f16, bf16, f32 or int8",
       OneOf<DType>({{"scaled16", DType::kScaled16},
                     {"f16", DType::kF16},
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
      {"no-speculation", "", "", "Never draft tokens, and load no draft head",
       Switch(false, FIELD(runtime.speculation))},
      {"draft-model", "MODEL", "", "A small model with the same tokenizer, to draft tokens",
       Text(FIELD(draft_model))},
      {"draft-tokens", "N", "0", "How many a draft model or head proposes; 0 for as many as pay",
       Integer(0, scheduler::kLongestDraft, FIELD(runtime.draft_tokens))},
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

#undef FIELD

}  // namespace sardine::cli
