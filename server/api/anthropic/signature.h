// A thinking block's signature proves nothing here. Where the thinking is omitted, it carries the
// text back to us instead.
#pragma once

#include <string>
#include <string_view>

#include "absl/strings/escaping.h"
#include "base/status.h"

namespace sardine::api::anthropic {

inline constexpr std::string_view kSignatureStart = "sardine:";

inline std::string SignatureWith(const std::string& thinking) {
  return Cat(kSignatureStart, absl::Base64Escape(thinking));
}

// Empty for another server's.
inline std::string ThinkingIn(const std::string& signature) {
  std::string thinking;
  const bool ours = signature.starts_with(kSignatureStart) &&
                    absl::Base64Unescape(signature.substr(kSignatureStart.size()), &thinking);
  return ours ? thinking : "";
}

}  // namespace sardine::api::anthropic
