// What this process may use of its machine. `root` is "/" outside tests.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace sardine::cli {

// `cores`, or the whole cores that the cgroup's CPU quota pays for if those are fewer; at least 1.
// Threads beyond the quota would be frozen in the middle of a step while the others spin.
int UsableCores(const std::filesystem::path& root, int cores);

// The memory that the system has available, or the lowest limit of the cgroup and its ancestors if
// that is less. memory.high counts too, since past it the kernel throttles the process.
int64_t UsableMemory(const std::filesystem::path& root);

// What is left of the limit on the address space, if there is one.
std::optional<int64_t> SpareAddressSpace();

// A hash of this program, with the version of the C library whose sine and cosine it uses.
std::string BuildId();

}  // namespace sardine::cli
