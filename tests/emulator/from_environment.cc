// Lets the end-to-end tests choose the GPU that sardine_emulated finds.
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/status.h"
#include "tests/emulator/emulator.h"

namespace sardine::emulator {
namespace {

// Such as "hang:Hopper", with Settings::mishap_in after the colon.
void PlantMishap(std::string_view text) {
  const std::string_view kind = text.substr(0, text.find(':'));
  SARDINE_CHECK(kind == "wrong" || kind == "fault" || kind == "hang");
  settings().mishap = kind == "wrong"   ? Mishap::kWrongSums
                      : kind == "fault" ? Mishap::kFault
                                        : Mishap::kHang;
  settings().mishap_in = text.substr(kind.size() + 1);
}

// NOLINTBEGIN(concurrency-mt-unsafe): this runs before main.
[[gnu::constructor]] void ReadEnvironment() {
  const char* kind = std::getenv("EMULATED_GPU");
  const std::string gpu = kind == nullptr ? "" : kind;
  if (gpu == "absent") settings().devices = 0;
  settings().wrong_swizzle = gpu == "wrong";
  if (gpu == "old") settings().capability = 7;
  if (gpu == "old-driver") settings().driver = 11080;
  if (const char* architecture = std::getenv("EMULATED_GPU_SM")) {
    settings().capability = std::stoi(architecture) / 10;
    settings().minor = std::stoi(architecture) % 10;
  }
  if (const char* count = std::getenv("EMULATED_GPU_COUNT")) settings().devices = std::stoi(count);
  if (const char* mishap = std::getenv("EMULATED_GPU_MISHAP")) PlantMishap(mishap);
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
