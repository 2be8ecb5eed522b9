// The commands of `sardine`. An error becomes exit status 1, and one line on standard error unless
// its message is empty.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/cli/settings.h"
#include "server/service/types.h"

namespace sardine::cli {

struct Invocation {
  Settings settings;
  Environment environment;
  // Whether the command line names a model. `generate`, `chat` and `info` then load it themselves,
  // and otherwise ask the server at the settings' host and port.
  bool has_model = false;
};

// Runs until SIGTERM or SIGINT, and then drains. A second signal, or one during loading, ends the
// process at once. SIGHUP reloads keys and certificates. Call it before any thread is started.
absl::Status RunServe(const Invocation& invocation, const std::vector<std::string>& unneeded_flags);

// Any command that loads a model, on a rank of its group other than 0. It runs until the leader
// stops or the group is lost. Call it before any thread is started.
absl::Status RunFollower(const Invocation& invocation);

// Streams the text to standard output. `request` holds the prompt as text.
absl::Status RunGenerate(const Invocation& invocation, const service::GenerateRequest& request);

// Takes each line of standard input as a turn, and streams the reply. A turn that is refused is
// reported and left out of the conversation, and makes the command fail at its end. `request` holds
// the settings for every turn. `images` go with the first turn, and a line "/image FILE" adds one
// to the next.
absl::Status RunChat(const Invocation& invocation, const service::GenerateRequest& request,
                     const std::optional<std::string>& system,
                     const std::vector<std::string>& images);

// Answers the requests of one JSONL file in another, from where an earlier run stopped.
absl::Status RunBatch(const Invocation& invocation, const std::string& input,
                      const std::string& output);

// Fails unless `results` is what RunBatch gives for `requests`. Prints each line that is not.
absl::Status RunVerify(const Invocation& invocation, const std::string& requests,
                       const std::string& results);

// Prints GetModelInfo as JSON.
absl::Status RunInfo(const Invocation& invocation);

// Fails unless the server says SERVING.
absl::Status RunHealth(const Invocation& invocation);

}  // namespace sardine::cli
