#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <iterator>

#include "base/status.h"
#include "engine/path_trial.h"
#include "server/bench/command.h"
#include "server/cli/command_line.h"
#include "server/cli/commands.h"

namespace sardine::cli {
namespace {

Environment ReadEnvironment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string::npos) environment[text.substr(0, equals)] = text.substr(equals + 1);
  }
  return environment;
}

std::string ReadStandardInput() {
  std::string text(std::istreambuf_iterator<char>(std::cin), {});
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

absl::Status Run(CommandLine& line) {
  const std::string& command = line.command;
  if (command == "bench") return bench::RunBench(line.bench, ReadEnvironment());
  if (command == "generate") {
    if (line.words.empty() || line.words.size() > 2) {
      return Invalid("generate takes [MODEL] PROMPT; put a prompt of several words in quotes");
    }
    if (line.words.size() == 2) line.models = {line.words.front()};
    line.request.input = line.words.back() == "-" ? ReadStandardInput() : line.words.back();
  }
  if (command != "serve" && line.models.empty()) line.flags["no-model"] = "true";
  Invocation invocation = {.environment = ReadEnvironment(), .has_model = !line.models.empty()};
  // To go on would drop the file's keys and TLS.
  if (line.config == "") return Invalid("--config must name a file");
  if (command == "serve") RETURN_IF_ERROR(RefuseEmptySecrets(line.flags, invocation.environment));
  ASSIGN_OR_RETURN(invocation.settings, ReadSettings(line.flags, invocation.environment,
                                                     line.config.value_or(""), line.models));
  // A command that calls a running server may have that server's settings.
  if (command == "serve" && invocation.settings.no_model) {
    RETURN_IF_ERROR(CheckGroup(invocation.settings));
  }
  if (!invocation.settings.no_model && invocation.settings.group.Place().rank() > 0) {
    return RunFollower(invocation);
  }
  if (command == "serve") return RunServe(invocation, line.unneeded_flags);
  if (command == "batch") return RunBatch(invocation, line.input, line.output);
  if (command == "verify") return RunVerify(invocation, line.input, line.output);
  if (command == "explain") return RunExplain(invocation.settings, line.explain);
  if (command == "generate") return RunGenerate(invocation, line.request);
  if (command == "chat") {
    for (const char* flag :
         {"chat-template", "allow-special-tokens", "default-chat-template-kwargs", "max-images",
          "max-image-bytes", "max-image-pixels", "max-image-tokens"}) {
      if (invocation.has_model || !line.flags.contains(flag)) continue;
      return Invalid("--", flag, " needs MODEL; a running server keeps its own setting");
    }
    return RunChat(invocation, line.request, line.system, line.images);
  }
  return command == "info" ? RunInfo(invocation) : RunHealth(invocation);
}

int ExitStatusOf(absl::Status status) {
  if (!std::cout.flush()) status.Update(absl::DataLossError("cannot write to standard output"));
  if (!status.message().empty()) std::cerr << "sardine: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}

int Main(int argc, char** argv) {
  if (argc == 3 && argv[1] == engine::kTrialCommand) {
    return ExitStatusOf(engine::AnswerPathTrial(argv[2], kernels::gpu::OpenCuda));
  }
  std::variant<CommandLine, int> parsed = ParseCommandLine(argc, argv);
  if (const int* exit_status = std::get_if<int>(&parsed)) return *exit_status;
  return ExitStatusOf(Run(std::get<CommandLine>(parsed)));
}

}  // namespace
}  // namespace sardine::cli

int main(int argc, char** argv) {
  const int status = sardine::cli::Main(argc, argv);
  std::cout.flush();
  // Static destructors would wait for the log's thread, which a full pipe can hold for ever.
  std::_Exit(status);
}
