#include "tests/support/temp_dir.h"

#include <cstdlib>
#include <fstream>
#include <string>

#include "base/status.h"

namespace sardine {

TempDir::TempDir() {
  std::string name = std::filesystem::temp_directory_path() / "sardine-test-XXXXXX";
  SARDINE_CHECK(mkdtemp(name.data()) != nullptr);
  path_ = name;
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempDir::Write(std::string_view name, std::string_view content) const {
  std::filesystem::path path = path_ / name;
  std::filesystem::create_directories(path.parent_path());
  SARDINE_CHECK((std::ofstream(path, std::ios::binary) << content).good());
  return path;
}

}  // namespace sardine
