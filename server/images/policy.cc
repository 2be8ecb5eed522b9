#include "server/images/policy.h"

#include "base/status.h"
#include "server/images/download.h"

namespace sardine::images {

absl::Status CheckPolicy(const Policy& policy) {
  for (const std::string& domain : policy.allowed_domains) {
    if (!IsDomain(domain)) {
      return Invalid("allowed-media-domains has ", Quote(domain),
                     ", which is neither HOST nor HOST:PORT");
    }
  }
  for (const std::filesystem::path& folder : policy.allowed_folders) {
    if (std::error_code error; !std::filesystem::is_directory(folder, error)) {
      return Invalid("allowed-local-media-path has ", Quote(folder.string()),
                     ", which is not a folder");
    }
  }
  return absl::OkStatus();
}

absl::Status TooManyBytes(const Policy& policy) {
  return Invalid("is larger than --max-image-bytes, which is ", policy.max_bytes);
}

}  // namespace sardine::images
