// Lets the end-to-end tests choose the GPU that sardine_emulated finds.
#include <cstdlib>
#include <filesystem>

#include "tests/emulator/emulator.h"

namespace sardine::emulator {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): this runs before main.
[[gnu::constructor]] void ReadEnvironment() {
  const char* kind = std::getenv("EMULATED_GPU");
  const std::string gpu = kind == nullptr ? "" : kind;
  settings().present = gpu != "absent";
  settings().wrong_swizzle = gpu == "wrong";
  if (gpu == "old") settings().capability = 7;
  if (const char* mib = std::getenv("EMULATED_GPU_MIB")) {
    settings().memory_bytes = std::stoll(mib) << 20;
  }
  if (const char* path = std::getenv("EMULATED_GPU_LOST_IF_EXISTS")) {
    settings().lost = [path] { return std::filesystem::exists(path); };
  }
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace
}  // namespace sardine::emulator
