#include "tests/fuzz/fuzz.h"

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>

#include "base/utf8.h"

namespace sardine {

std::string_view TakePart(std::string_view& input) {
  constexpr std::string_view kDivider = "\n---\n";
  const std::string_view part = input.substr(0, input.find(kDivider));
  input.remove_prefix(std::min(input.size(), part.size() + kDivider.size()));
  return part;
}

std::minstd_rand RandomFrom(std::string_view input) {
  return std::minstd_rand(std::hash<std::string_view>()(input));
}

void PutFile(const std::filesystem::path& path, std::string_view content) {
  // ext4 writes a file to the disk at once if it has been truncated, so this makes a new one.
  std::filesystem::remove(path);
  if (content.empty()) return;
  std::FILE* file = std::fopen(path.c_str(), "wb");
  SARDINE_CHECK(file != nullptr);
  SARDINE_CHECK(std::fwrite(content.data(), content.size(), 1, file) == 1);
  SARDINE_CHECK(std::fclose(file) == 0);
}

void CheckRefusal(const absl::Status& status) {
  if (status.ok()) return;
  const std::string message(status.message());
  FUZZ_CHECK(!absl::IsInternal(status) && !absl::IsUnknown(status), message);
  FUZZ_CHECK(!message.empty() && IsValidUtf8(message), message);
  FUZZ_CHECK(message.find_first_of("\r\n") == std::string::npos, message);
}

void PropertyFailed(const char* property, const char* file, int line, std::string_view evidence) {
  std::fwrite(evidence.data(), 1, evidence.size(), stderr);
  std::fputc('\n', stderr);
  internal::CheckFailed(property, file, line);
}

}  // namespace sardine

// libFuzzer can only stop by the wall clock, which gives a busy machine less fuzzing. So a run ends
// at the soft limit on processor time, with the signal that asks libFuzzer to leave in good order.
extern "C" int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  std::signal(SIGXCPU, [](int) { std::raise(SIGUSR1); });
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  sardine::FuzzOne({reinterpret_cast<const char*>(data), size});
  return 0;
}
