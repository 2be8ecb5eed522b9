#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/file.h"

namespace sardine::batch {

struct Line {
  std::string text;    // With no byte order mark and no whitespace around it.
  bool cut = false;    // Whether `text` is only its start.
  bool ended = false;  // By a newline.
  int64_t number = 0;  // From 1, counting blank lines too.
  int64_t offset = 0;
  int64_t size = 0;   // In the file, its newline included.
  int64_t zeros = 0;  // How many of those bytes are.
};

// The lines of a file that are not blank, in bounded memory.
class LineReader {
 public:
  static constexpr int64_t kBlockBytes = 1 << 18;
  // Fills `block` with the file's bytes from `offset` on.
  using BlockReader = std::function<absl::Status(int64_t offset, std::string& block)>;

  // `file` must outlive it. By default its blocks are simply read.
  LineReader(const File& file, size_t max_bytes, BlockReader read = nullptr)
      : file_(file), max_bytes_(max_bytes), read_(std::move(read)) {}

  // False at the end of the file.
  absl::StatusOr<bool> Next(Line& line);

 private:
  absl::Status ReadLine(Line& line);

  const File& file_;
  const size_t max_bytes_;
  const BlockReader read_;
  std::string block_;
  std::string_view unread_;  // Of the block.
  int64_t offset_ = 0;       // Of that, in the file.
  int64_t lines_ = 0;
};

}  // namespace sardine::batch
