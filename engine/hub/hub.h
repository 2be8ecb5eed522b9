// From the MODEL of a command line to a local folder or file, by way of the Hugging Face hub if
// need be. Downloads go to the cache that huggingface_hub uses. See docs/hub.md.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/file.h"

namespace sardine::hub {

struct DownloadProgress {
  std::string file;
  int64_t done = 0;  // Bytes, those kept from an earlier try included. It falls on a fresh start.
  int64_t total = 0;
};

// The callbacks are optional, and run on the thread that calls ResolveModel.
struct HubOptions {
  std::filesystem::path cache;  // Holds the models--org--name folders.
  std::string endpoint = "https://huggingface.co";
  std::string token;  // Sent to the endpoint's scheme, host and port only.
  bool offline = false;

  std::string ca_file;  // Empty for the system's certificates, as is `ca_folder`.
  std::string ca_folder;
  std::string http_proxy;
  std::string https_proxy;
  std::string no_proxy;

  // How long a request may go without a byte.
  std::chrono::milliseconds timeout = std::chrono::seconds(10);
  // The same, for the one try that the hub gets when the cached files would do.
  std::chrono::milliseconds quick_timeout = std::chrono::seconds(3);
  // Retries in a row that bring a file no further. Each waits twice as long as the one before.
  int retries = 5;
  std::chrono::milliseconds first_backoff = std::chrono::milliseconds(500);
  // The longest that we wait when the hub says how long. Its rate limits last 5 minutes.
  std::chrono::seconds longest_wait = std::chrono::minutes(10);

  // Called at the start and the end of each download, and a few times a second between.
  std::function<void(const DownloadProgress&)> progress;
  // One-line news: a retry, a wait for another process, a start with files that may be missing.
  std::function<void(const std::string&)> notice;
  // Called once the small files are there and before any weights are fetched, with what
  // ResolveModel will give. `open` gives the files of the weights, as remote ones where they are
  // still missing. An error ends the download. Not called unless there are weights to fetch, and
  // never for an adapter.
  std::function<absl::Status(const std::filesystem::path& model, const FileOpener& open)>
      check_before_weights;
};

// The options that the HF_*, certificate and proxy variables in `environment` ask for. It reads the
// token file if no variable holds a token. An empty variable counts as unset.
HubOptions HubOptionsFromEnvironment(const std::map<std::string, std::string>& environment);

// `model` is a folder or a GGUF file, which is returned as it is, or a hub id with an optional
// `:tag` and `@revision`. That gives a snapshot in the cache with the files that serving needs, all
// from one commit, or the GGUF file in it. The snapshot of an adapter has no model's weights, and
// perhaps no config.json. A complete snapshot costs no request and no write.
// Errors are one line and start with the model. Safe to call from many threads and processes at
// once.
absl::StatusOr<std::filesystem::path> ResolveModel(std::string_view model,
                                                   const HubOptions& options);

}  // namespace sardine::hub
