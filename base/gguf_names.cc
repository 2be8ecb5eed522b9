#include "base/gguf_names.h"

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "base/status.h"

namespace sardine {

bool HasGgufName(std::string_view name) {
  return absl::EndsWithIgnoreCase(std::string(name), ".gguf");
}

std::string GgufSplitSuffix(int64_t part, int64_t count) {
  return Cat("-", absl::Dec(part, absl::kZeroPad5), "-of-", absl::Dec(count, absl::kZeroPad5),
             ".gguf");
}

std::vector<std::string> GgufSplitsOf(const std::string& name) {
  const size_t size = GgufSplitSuffix(1, 1).size();
  if (name.size() < size) return {name};
  const std::string stem = name.substr(0, name.size() - size);
  const std::string suffix = name.substr(stem.size());
  int64_t part = 0;
  int64_t count = 0;
  if (!absl::SimpleAtoi(suffix.substr(1, 5), &part) ||
      !absl::SimpleAtoi(suffix.substr(10, 5), &count) || suffix != GgufSplitSuffix(part, count) ||
      count < 1 || count > kMaxGgufSplits) {
    return {name};
  }
  std::vector<std::string> names;
  for (int64_t i = 1; part == 1 && i <= count; ++i)
    names.push_back(stem + GgufSplitSuffix(i, count));
  return names;
}

}  // namespace sardine
