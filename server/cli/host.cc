#include "server/cli/host.h"

#include <gnu/libc-version.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/file.h"
#include "base/status.h"

namespace sardine::cli {
namespace {

using std::filesystem::path;

constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

// The folders whose limits apply to us: our own cgroup and its ancestors, in version 2 and in
// version 1's hierarchy for `controller`.
std::vector<path> CgroupFolders(const path& root, const std::string& controller) {
  const path base = root / "sys/fs/cgroup";
  std::vector<path> folders = {base, base / controller};
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const bool unified = fields[1].empty();
    if (!unified && Cat(",", fields[1], ",").find(Cat(",", controller, ",")) == std::string::npos) {
      continue;
    }
    path folder = unified ? base : base / controller;
    for (const path& part : path(fields[2]).relative_path()) folders.push_back(folder /= part);
  }
  return folders;
}

// The positive numbers that a file starts with. "max" and -1 both mean no limit, and give none.
std::vector<int64_t> Numbers(const path& file) {
  std::ifstream in(file);
  std::vector<int64_t> numbers;
  for (int64_t number = 0; in >> number && number > 0;) numbers.push_back(number);
  return numbers;
}

}  // namespace

int UsableCores(const path& root, int cores) {
  int64_t usable = cores;
  for (const path& folder : CgroupFolders(root, "cpu")) {
    std::vector<int64_t> quota_and_period = Numbers(folder / "cpu.max");
    for (const char* name : {"cpu.cfs_quota_us", "cpu.cfs_period_us"}) {
      for (const int64_t number : Numbers(folder / name)) quota_and_period.push_back(number);
    }
    if (quota_and_period.size() == 2) {
      usable = std::min(usable, quota_and_period[0] / quota_and_period[1]);
    }
  }
  return static_cast<int>(std::max<int64_t>(1, usable));
}

int64_t UsableMemory(const path& root) {
  int64_t usable = kNoLimit;
  std::ifstream info(root / "proc/meminfo");
  for (std::string word; info >> word;) {
    if (int64_t kib = 0; word == "MemAvailable:" && info >> kib) usable = kib * 1024;
  }
  for (const path& folder : CgroupFolders(root, "memory")) {
    for (const char* name : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      for (const int64_t limit : Numbers(folder / name)) usable = std::min(usable, limit);
    }
  }
  return usable;
}

std::optional<int64_t> SpareAddressSpace() {
  rlimit limit = {};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur >= kNoLimit) return std::nullopt;
  const std::vector<int64_t> pages = Numbers("/proc/self/statm");
  const int64_t used = pages.empty() ? 0 : pages[0] * sysconf(_SC_PAGESIZE);
  return static_cast<int64_t>(limit.rlim_cur) - used;
}

std::string BuildId() {
  const std::string program = ReadFile("/proc/self/exe", kNoLimit).value_or(SARDINE_VERSION);
  return Cat(std::hash<std::string>()(program), "/", gnu_get_libc_version());
}

}  // namespace sardine::cli
