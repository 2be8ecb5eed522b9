// Files from the hosts that the operator lists. Errors go on from the name of a field.
#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "base/url.h"
#include "server/images/policy.h"

namespace sardine::images {

// Whether it can be one of Policy::allowed_domains.
bool IsDomain(std::string_view text);

// An http or https URL of a listed host. Nothing is looked up.
absl::StatusOr<Url> AllowedUrl(const Policy& policy, std::string_view text);

// Sends no credentials, uses no proxy, and follows a few redirects among the listed hosts. It gives
// up after `timeout` in all, and within a second or so once `ended` holds.
absl::StatusOr<std::string> Download(const Policy& policy, std::string_view url,
                                     std::chrono::milliseconds timeout,
                                     absl::FunctionRef<bool()> ended);

}  // namespace sardine::images
