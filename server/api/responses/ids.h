// An item's id holds its response's, so that a reference to it needs no index of its own.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "server/net/request_id.h"

namespace sardine::api::responses {

inline constexpr std::string_view kResponsePrefix = "resp_";

inline std::string NewResponseId() {
  return Cat(kResponsePrefix, absl::Hex(net::RandomBits(), absl::kZeroPad16),
             absl::Hex(net::RandomBits(), absl::kZeroPad16));
}

struct ItemId {
  std::string response;
  size_t index = 0;  // In its output.

  // `kind` is such as "msg".
  std::string ToString(std::string_view kind) const {
    return Cat(kind, "_", response.substr(kResponsePrefix.size()), "_", index);
  }

  static std::optional<ItemId> Parse(const std::string& text) {
    const std::vector<std::string> parts = absl::StrSplit(text, absl::MaxSplits('_', 2));
    size_t index = 0;
    if (parts.size() != 3 || !absl::SimpleAtoi(parts[2], &index)) return std::nullopt;
    return ItemId{Cat(kResponsePrefix, parts[1]), index};
  }
};

}  // namespace sardine::api::responses
