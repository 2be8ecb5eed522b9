// Lets the end-to-end tests choose the GPU that sardine_emulated finds.
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "tests/emulator/emulator.h"

namespace sardine::emulator {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): this runs before main.
[[gnu::constructor]] void ReadEnvironment() {
  const char* kind = std::getenv("EMULATED_GPU");
  const std::string gpu = kind == nullptr ? "" : kind;
  if (gpu == "absent") settings().devices = 0;
  settings().wrong_swizzle = gpu == "wrong";
  if (gpu == "old") settings().capability = 7;
  if (gpu == "old-driver") settings().driver = 11080;
  if (const char* path = std::getenv("EMULATED_GPU_PTX")) {
    ReplaceKernels((std::ostringstream() << std::ifstream(path).rdbuf()).str());
  }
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
