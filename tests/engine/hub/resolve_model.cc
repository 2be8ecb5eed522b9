// resolve_model MODEL [--refuse]
// Calls ResolveModel with the environment's options and a short backoff. The folder goes to stdout,
// and each callback and the error to a line of stderr. --refuse fails the check before the weights.
#include <iostream>
#include <map>
#include <string>
#include <string_view>

#include "base/status.h"
#include "engine/hub/hub.h"

int main(int argc, char** argv, char** variables) {
  if (argc < 2) return 2;
  std::map<std::string, std::string> environment;
  for (; *variables != nullptr; ++variables) {
    const std::string entry = *variables;
    const size_t equals = entry.find('=');
    environment[entry.substr(0, equals)] = entry.substr(equals + 1);
  }
  sardine::hub::HubOptions options = sardine::hub::HubOptionsFromEnvironment(environment);
  options.retries = 3;
  options.first_backoff = std::chrono::milliseconds(5);
  options.notice = [](const std::string& line) { std::cerr << "notice: " << line << '\n'; };
  options.progress = [](const sardine::hub::DownloadProgress& now) {
    std::cerr << "progress: " << now.file << ' ' << now.done << ' ' << now.total << '\n';
  };
  if (argc > 2 && std::string_view(argv[2]) == "--refuse") {
    options.check_before_weights = [](const std::filesystem::path& folder,
                                      const sardine::FileOpener& /*open*/) {
      return sardine::Unsupported("refused ", folder.string());
    };
  }
  const auto folder = sardine::hub::ResolveModel(argv[1], options);
  if (!folder.ok()) {
    std::cerr << "error: " << folder.status().message() << '\n';
    return 1;
  }
  std::cout << folder->string() << '\n';
  return 0;
}
