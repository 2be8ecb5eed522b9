#include "server/cli/command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <set>
#include <span>
#include <utility>

#include "base/status.h"
#include "server/cli/foreign_flags.h"
#include "server/cli/settings.h"

namespace sardine::cli {
namespace {

constexpr int kUsageError = 2;

// `only` lists the settings that the command takes, or is empty for all.
void AddSettings(CLI::App& command, CommandLine& line, const std::set<std::string>& only = {}) {
  command
      .add_option_function<std::string>(
          "--config", [&line](const std::string& path) { line.config = path; },
          "A JSON file with settings as its keys")
      ->type_name("FILE");
  for (const SettingSpec& spec : SettingSpecs()) {
    if (spec.name == "model" || (!only.empty() && !only.contains(spec.name))) continue;
    std::function<void(const std::string&)> store = [&line, name = spec.name](const auto& text) {
      line.flags[name] = text;
    };
    if (spec.value.empty()) {
      command.add_flag_callback("--" + spec.name, [store] { store("true"); }, spec.help);
      continue;
    }
    const std::string help =
        spec.fallback.empty() ? spec.help : Cat(spec.help, " (default: ", spec.fallback, ")");
    command.add_option_function("--" + spec.name, store, help)
        ->type_name(spec.value)
        ->multi_option_policy(spec.separator != '\0' ? CLI::MultiOptionPolicy::Join
                                                     : CLI::MultiOptionPolicy::TakeLast)
        ->delimiter(spec.separator);
  }
}

CLI::Option* AddModel(CLI::App& command, CommandLine& line, const std::string& help) {
  return command
      .add_option_function<std::string>(
          "MODEL", [&line](const std::string& model) { line.models = {model}; }, help)
      ->type_name("");
}

void AddSampling(CLI::App& command, service::GenerateRequest& request) {
  command.add_option("--max-tokens", request.max_tokens, "The most tokens to generate");
  command.add_option("--temperature", request.temperature, "0 always takes the best token");
  command.add_option("--top-p", request.top_p, "The share of the probability to draw from");
  command.add_option("--seed", request.seed, "Makes the draws repeatable");
  command.add_option("--stop", request.stop, "Text to stop at; may be repeated")
      ->allow_extra_args(false);
}

void DeclareExplain(CLI::App& command, ExplainOptions& options) {
  std::string group;
  const auto add = [&](const char* flag, auto& value, const char* help) {
    return command.add_option(flag, value, help)->group(group)->type_name("N");
  };
  const auto add_list = [&](const char* flag, std::vector<int32_t>& values, const char* help) {
    add(flag, values, help)->type_name("N,N")->delimiter(',')->allow_extra_args(false);
  };
  group = "Sequences";
  add_list("--lengths", options.lengths, "Each sequence's queries");
  add_list("--key-lengths", options.key_lengths, "Its keys (default: as many)");
  add("--key-rows", options.key_rows, "The rows of k, for keys that are padded, gappy or paged");
  add_list("--key-starts", options.key_starts, "Each sequence's first key");
  add_list("--page-table", options.page_table, "Each sequence's pages, equally many");
  add("--page-size", options.page_size, "The rows in a page");
  group = "Mask";
  add("--causal", options.causal,
      "bottom-right, top-left, dont-care, offsets or none (default: "
      "bottom-right, but none with --right)")
      ->type_name("HOW");
  add_list("--offsets", options.offsets, "The position of each sequence's first query");
  add("--window", options.window, "The keys that a causal query sees, counting its own");
  add("--left", options.left, "How far a query sees back");
  add("--right", options.right, "How far it sees ahead");
  add("--chunk", options.chunk, "It sees only its own chunk of this size");
  add("--sink-tokens", options.sink_tokens, "The first keys, which no window hides");
  group = "Neighborhood";
  add_list("--grid", options.grid, "One to three extents, in place of --lengths");
  add_list("--kernel-size", options.kernel_size, "For each axis or for all, as are the next three");
  add_list("--stride", options.stride, "How many neighbouring queries share a window");
  add_list("--dilation", options.dilation, "The distance between a window's keys");
  add_list("--causal-axes", options.causal_axes, "1 for an axis that is causal");
  add("--additional-keys", options.additional_keys, "Keys that every query sees");
  group = "Kernel";
  add("--heads", options.heads, "Query heads (default: 1)");
  add("--kv-heads", options.kv_heads, "Key and value heads (default: as many)");
  add("--head-size", options.head_size, "The size of a head (default: 64)");
  add("--dtype", options.dtype, "f32, f16, bf16, e4m3 or e5m2 (default: f32)")->type_name("TYPE");
  add("--softcap", options.softcap, "The cap on scores");
  add("--kernel", options.kernel, "Consider this kernel alone")->type_name("NAME");
  add("--gpu", options.gpu, "Suppose a GPU of this architecture, such as 90");
  group = "Picture";
  add("--tile", options.tile, "The side of the tiles that are drawn");
}

void DeclareBench(CLI::App& command, bench::BenchOptions& options) {
  command
      .add_option("SERVER", options.sources,
                  "http://, https://, grpc:// or grpcs://HOST:PORT, or a saved report")
      ->type_name("")
      ->required();
  std::string group;
  const auto add = [&](const char* flag, const char* type, auto& value, const char* help) {
    return command.add_option(flag, value, help)
        ->group(group)
        ->type_name(type)
        ->allow_extra_args(false);
  };
  const auto add_switch = [&](const char* flag, bool& value, const char* help) {
    command.add_flag(flag, value, help)->group(group);
  };
  group = "Server";
  add("--api", "NAME", options.api,
      "completions, chat, embeddings or rerank (default: as each prompt is)");
  add("--model", "NAME", options.model, "The model to ask for (default: the first for the job)");
  add("--api-key", "KEY", options.api_key, "A bearer token (default: OPENAI_API_KEY)");
  add("--timeout", "SECONDS", options.timeout, "For each request (default: 600)");
  add("--tls-ca", "FILE", options.tls_ca, "The authorities to trust (default: SSL_CERT_FILE)");
  add("--tls-client-cert", "FILE", options.tls_client_cert, "A certificate to show to the server");
  add("--tls-client-key", "FILE", options.tls_client_key, "Its private key");
  group = "Requests";
  add("--file", "FILE", options.file, "Replay JSON lines or ShareGPT conversations");
  add("--prompt-tokens", "LENGTH", options.prompt_tokens,
      "N, uniform:MIN,MAX or lognormal:MU,SIGMA[,OFFSET[,MAX]] (default: 128)");
  add("--output-tokens", "LENGTH", options.output_tokens, "Likewise (default: 64)");
  add("--query-tokens", "LENGTH", options.query_tokens, "Likewise, for rerank (default: 16)");
  add("--shared-prefix", "N", options.shared_prefix, "Further tokens that all prompts start with");
  add_switch("--words", options.words, "Send random words in place of token ids");
  add("--vocab", "N", options.vocab, "Random ids are below this (default: 30000)");
  add("--batch", "N", options.batch, "Inputs in a request to embed (default: 1) or rerank (16)");
  add("--temperature", "X", options.temperature, "0, the default, always takes the best token");
  add("--top-p", "X", options.top_p, "The share of the probability to draw from");
  add_switch("--stop-at-eos", options.stop_at_eos, "Let the model end an output early");
  add("--extra", "JSON", options.extra, "Further fields for each request");
  add("--seed", "N", options.seed, "Repeats the prompts and arrivals (default: a new one)");
  group = "Load";
  add("--clients", "N,N", options.clients, "Requests in flight, a run for each (default: 1)")
      ->delimiter(',');
  add("--rate", "X,X", options.rates, "Requests a second, a run for each, sent without waiting")
      ->delimiter(',');
  add("--burstiness", "X", options.burstiness, "1, the default, is Poisson, and less is burstier");
  add("--requests", "N", options.requests, "In a run (default: a file's, 4 a client, or 100)");
  add("--duration", "SECONDS", options.duration, "How long each run sends requests");
  add("--warmup", "N", options.warmup, "Requests before the first run (default: 3)");
  group = "Goodput";
  add("--max-ttft", "MS", options.limits.ttft, "A limit on the time to the first token");
  add("--max-tpot", "MS", options.limits.tpot, "A limit on the time per output token");
  add("--max-latency", "MS", options.limits.latency, "A limit on a whole request's time");
  add_switch("--sweep", options.sweep, "Find the highest rate that meets the limits");
  add_switch("--check", options.check, "Exit with 1 if a run misses the limits");
  add("--good-share", "X", options.good_share, "The requests that must meet them (default: 0.95)");
  group = "Reports";
  add("--label", "TEXT", options.labels, "A name, once for each server");
  add("--json", "FILE", options.json, "Save the runs");
  add("--html", "FILE", options.html, "Plot them on one page");
}

struct FileArgument {
  const char* name;
  const char* help;
};

void DeclareBatch(CLI::App& command, CommandLine& line, FileArgument input, FileArgument output) {
  AddModel(command, line, SettingSpecs().front().help)->required();
  command.add_option(input.name, line.input, input.help)->type_name("")->required();
  command.add_option(output.name, line.output, output.help)->type_name("")->required();
  AddSettings(command, line,
              {"served-model-name",
               "gpu-paths",
               "gpu-trial-timeout",
               "tensor-parallel-size",
               "pipeline-parallel-size",
               "nnodes",
               "node-rank",
               "master-addr",
               "master-port",
               "rank-timeout",
               "chat-template",
               "allow-special-tokens",
               "device",
               "gpu-memory-share",
               "threads",
               "dtype",
               "quantize",
               "kv-dtype",
               "max-model-len",
               "max-batch-tokens",
               "max-seqs",
               "kv-cache-tokens",
               "no-prefix-cache",
               "no-speculation",
               "draft-model",
               "draft-tokens",
               "log-level",
               "default-chat-template-kwargs",
               "logprobs-mode",
               "auto-truncate",
               "lora",
               "max-images",
               "max-image-bytes",
               "max-image-pixels",
               "max-image-tokens",
               "image-cache-mib",
               "allowed-media-domains",
               "allowed-local-media-path"});
}

void Declare(CLI::App& app, CommandLine& line) {
  app.set_version_flag("--version", "sardine " SARDINE_VERSION);
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(32);
  const std::set<std::string> to_connect = {"host",    "grpc-port",       "tls-cert",
                                            "tls-key", "tls-client-cert", "tls-client-key"};
  std::set<std::string> for_clients = to_connect;
  for_clients.insert({"api-key", "api-key-file", "device", "threads", "gpu-memory-share", "dtype",
                      "quantize", "kv-dtype", "max-model-len", "served-model-name", "log-level",
                      "gpu-paths", "gpu-trial-timeout", "tensor-parallel-size",
                      "pipeline-parallel-size"});

  CLI::App& serve = *app.add_subcommand("serve", "Serve models over gRPC and HTTP");
  serve.footer(
      "Each setting is also a key of the --config file, and a variable such as SARDINE_GRPC_PORT.\n"
      "The flags of vLLM and llama-server work too, where they mean the same.");
  const SettingSpec model = SettingSpecs().front();
  serve
      .add_option("MODEL", line.models,
                  Cat(model.help, "; several may be given, and each as NAME=MODEL (default: ",
                      model.fallback, ")"))
      ->type_name("");
  AddSettings(serve, line);

  CLI::App& generate = *app.add_subcommand(
      "generate", "Continue a prompt, with MODEL or else with the running server");
  generate
      .add_option("PROMPT", line.words,
                  "After MODEL, if that is given. - is read from standard input")
      ->type_name("");
  AddSampling(generate, line.request);
  AddSettings(generate, line, for_clients);

  CLI::App& chat = *app.add_subcommand(
      "chat", "Talk, a line a turn, with MODEL or else with the running server");
  AddModel(chat, line, model.help);
  chat.add_option("--system", line.system, "A system message to start with");
  chat.add_option("--image", line.images,
                  "A file or URL to show with the first turn; may be repeated")
      ->allow_extra_args(false);
  AddSampling(chat, line.request);
  std::set<std::string> for_chat = for_clients;
  for_chat.insert({"chat-template", "allow-special-tokens", "default-chat-template-kwargs",
                   "max-images", "max-image-bytes", "max-image-pixels", "max-image-tokens"});
  AddSettings(chat, line, for_chat);

  DeclareBatch(*app.add_subcommand("batch", "Answer a file of requests, with no server"), line,
               {"INPUT", "A request on each line, plain or in OpenAI's batch format"},
               {"OUTPUT", "For the results; those that it has already are kept"});

  CLI::App& verify =
      *app.add_subcommand("verify", "Check that a batch's results are exactly what MODEL gives");
  verify.footer(
      "Give the settings that the batch had. Each line that differs, is missing or cannot be "
      "checked\nis printed, and makes the exit status 1.");
  DeclareBatch(verify, line, {"REQUESTS", "The input of sardine batch"},
               {"RESULTS", "Its output, which is only read"});

  CLI::App& info =
      *app.add_subcommand("info", "Describe MODEL, or else the running server's model");
  AddModel(info, line, model.help);
  AddSettings(info, line, for_clients);

  CLI::App& explain =
      *app.add_subcommand("explain", "Draw an attention mask, and say which kernel would run it");
  AddSettings(explain, line, {"device"});
  DeclareExplain(explain, line.explain);

  DeclareBench(
      *app.add_subcommand("bench", "Measure this or any OpenAI-compatible server under load"),
      line.bench);

  AddSettings(*app.add_subcommand("health", "Exit with 0 if the running server is serving"), line,
              to_connect);
}

// In reverse, as CLI11 wants them. It would give `--flag=` the next argument for its value, so that
// `--api-key=$UNSET --no-speculation` had a key that anybody can guess.
std::vector<std::string> ArgumentsOf(const std::vector<std::string>& typed) {
  std::vector<std::string> arguments;
  bool options = true;
  for (std::string argument : typed) {
    options = options && argument != "--";
    if (options && argument.starts_with("--") && argument.find('=') == argument.size() - 1) {
      argument.pop_back();
      arguments.push_back(std::exchange(argument, ""));
    }
    arguments.push_back(argument);
  }
  std::ranges::reverse(arguments);
  return arguments;
}

}  // namespace

std::variant<CommandLine, int> ParseCommandLine(int argc, char** argv) {
  CLI::App app("Sardine: an inference server where packing never changes an answer", "sardine");
  CommandLine line;
  Declare(app, line);
  std::vector<std::string> typed(argv + 1, argv + argc);
  if (!typed.empty() && typed[0] == "serve") {
    absl::StatusOr<TranslatedFlags> ours = TranslateFlags(std::span(typed).subspan(1));
    if (!ours.ok()) {
      std::cerr << "sardine: " << ours.status().message() << "; see --help\n";
      return kUsageError;
    }
    typed.resize(1);
    typed.insert(typed.end(), ours->arguments.begin(), ours->arguments.end());
    line.unneeded_flags = std::move(ours->unneeded);
  }
  try {
    app.parse(ArgumentsOf(typed));
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    std::cerr << "sardine: " << error.what() << "; see --help\n";
    return kUsageError;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kUsageError;
  }
  line.command = app.get_subcommands().front()->get_name();
  return line;
}

}  // namespace sardine::cli
