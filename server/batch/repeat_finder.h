// Finds the strings of a long list that have come before, with the list on disk and not in memory.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/file.h"

namespace sardine::batch {

// Hashes are dealt into buckets, which are then searched one at a time.
class RepeatFinder {
 public:
  // A long list takes 24 bytes a string in a nameless file, in the folder of `beside`.
  explicit RepeatFinder(std::filesystem::path beside) : beside_(std::move(beside)) {}
  RepeatFinder(const RepeatFinder&) = delete;
  RepeatFinder& operator=(const RepeatFinder&) = delete;
  ~RepeatFinder();

  // In the order of their places.
  absl::Status Add(std::string_view text, int64_t place);
  // For each place below `places`, whether its string has an earlier place too.
  absl::StatusOr<std::vector<bool>> Repeats(int64_t places) const;

 private:
  static constexpr size_t kBlockRecords = 256;

  struct Record {
    std::array<uint64_t, 2> hash;
    int64_t place;
  };

  struct Bucket {
    std::vector<int64_t> stored;  // Where its full blocks are in the file.
    std::vector<Record> rest;
  };

  absl::Status Store(Bucket& bucket);

  const std::filesystem::path beside_;
  std::array<Bucket, 256> buckets_;
  int fd_ = -1;                 // To write the file,
  std::optional<File> reader_;  // and to read it.
  int64_t stored_bytes_ = 0;
};

}  // namespace sardine::batch
