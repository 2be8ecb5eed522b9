// A batch's input, which is read several times and must be the same each time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "server/batch/line_reader.h"

namespace sardine::batch {

class InputFile {
 public:
  // `changed` follows the file's name in the error if it is not. It must outlive this.
  InputFile(File file, std::string_view changed) : file_(std::move(file)), changed_(changed) {}

  const File& file() const { return file_; }
  const std::filesystem::path& path() const { return file_.path(); }

  // From the start. It fails sooner than give a byte that an earlier one did not. This must outlive
  // it.
  LineReader Lines(size_t max_bytes);

  // Whether the path still leads to the bytes that were read, and to no more.
  absl::Status CheckUnchanged();

 private:
  absl::Status ReadBlock(const File& file, int64_t offset, std::string& block);
  absl::Status Changed() const;

  const File file_;
  const std::string_view changed_;
  std::vector<size_t> hashes_;  // Of each block that has been read.
};

}  // namespace sardine::batch
