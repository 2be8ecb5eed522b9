// The input is a safetensors header, and then perhaps a checkpoint's index. It is also tried as a
// whole file.
//
// Each byte of data must belong to one tensor, and be read back as it is stored. No index may reach
// a file beside the folder.
#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "engine/model/formats/checkpoint.h"
#include "engine/model/formats/safetensors.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/temp_dir.h"

namespace sardine {
namespace {

constexpr int64_t kMaxFileBytes = 1 << 16;

std::string WithLength(std::string_view header) {
  const uint64_t size = header.size();
  return Cat(std::string_view(reinterpret_cast<const char*>(&size), sizeof(size)), header);
}

// The model's folder, which lies beside weights that no index may reach.
struct Folders {
  Folders() {
    root.Write(
        "outside",
        WithLength(R"({"outside": {"dtype": "F32", "shape": [0], "data_offsets": [0, 0]}})"));
    std::filesystem::create_directory(model);
  }

  const TempDir root;
  const std::filesystem::path model = root.path() / "model";
};

// Each byte after the header belongs to exactly one tensor, and shapes account for their bytes.
void CheckLayout(const model::TensorIndex& tensors, std::string_view file) {
  uint64_t header_bytes = 0;
  file.copy(reinterpret_cast<char*>(&header_bytes), sizeof(header_bytes));
  const int64_t start = sizeof(header_bytes) + header_bytes;
  std::vector<int> owners(file.size());
  for (const auto& [name, tensor] : tensors) {
    FUZZ_CHECK(tensor.offset >= start && tensor.bytes >= 0, name);
    FUZZ_CHECK(tensor.bytes <= std::ssize(file) - tensor.offset, name);
    for (int64_t i = 0; i < tensor.bytes; ++i) ++owners[tensor.offset + i];
    if (!tensor.dtype) continue;
    double bytes = SizeOf(*tensor.dtype);
    for (const int64_t size : tensor.shape) bytes *= static_cast<double>(size);
    FUZZ_CHECK(bytes == static_cast<double>(tensor.bytes), name);
  }
  SARDINE_CHECK(std::all_of(owners.begin() + start, owners.end(), [](int n) { return n == 1; }));
}

absl::StatusOr<model::TensorIndex> ReadHeader(const std::filesystem::path& path,
                                              std::string_view file) {
  PutFile(path, file);
  absl::StatusOr<model::TensorIndex> tensors = model::ReadSafetensorsHeader(path);
  CheckRefusal(tensors.status());
  if (tensors.ok()) CheckLayout(*tensors, file);
  return tensors;
}

// The size that a refusal says the file should have, or 0.
int64_t DescribedSize(const absl::Status& status) {
  constexpr std::string_view kWords = "its header describes ";
  const std::string message(status.message());
  const size_t at = message.rfind(kWords);
  int64_t size = 0;
  const bool found = at != std::string::npos && message.find(": cut short: it has") < at;
  return found && absl::SimpleAtoi(message.substr(at + kWords.size()), &size) ? size : 0;
}

// A matrix comes back as the file's own bytes, and whatever has elements can be read.
void CheckReads(model::Checkpoint& checkpoint, const model::TensorIndex& tensors,
                std::string_view file) {
  for (const auto& [name, tensor] : tensors) {
    if (!checkpoint.Has(name)) continue;
    FUZZ_CHECK(checkpoint.Equal(name, name).value() == tensor.dtype.has_value(), name);
    if (tensor.dtype && tensor.bytes > 0 && tensor.shape.size() == 3) {
      const auto count = static_cast<int>(tensor.shape[0]);
      const kernels::TensorSource last =
          checkpoint.Stack({{{name, tensor.shape[1], count - 1, count}}}, tensor.shape[2]).value();
      std::string bytes(tensor.bytes / count, '\0');
      FUZZ_CHECK(last.read(0, last.rows, bytes.data()).ok(), name);
      FUZZ_CHECK(file.substr(tensor.offset, tensor.bytes).ends_with(bytes), name);
    }
    if (!tensor.dtype || tensor.bytes == 0 || tensor.shape.size() != 2) {
      const int64_t size = tensor.shape.empty() ? 1 : tensor.shape.back();
      const bool is_vector =
          std::ranges::count(tensor.shape, 1) + (size == 1 ? 0 : 1) == std::ssize(tensor.shape);
      const absl::Status status = checkpoint.Vector(name, size).status();
      FUZZ_CHECK(status.ok() == (tensor.dtype && is_vector), name);
      continue;
    }
    const kernels::TensorSource source =
        checkpoint.Stack({{{name, tensor.shape[0]}}}, tensor.shape[1]).value();
    std::string bytes(tensor.bytes, '\0');
    FUZZ_CHECK(source.read(0, source.rows, bytes.data()).ok(), name);
    FUZZ_CHECK(bytes == file.substr(tensor.offset, tensor.bytes), name);
  }
  SARDINE_CHECK(checkpoint.Parameters() * 2 <= std::ssize(file));
  CheckRefusal(checkpoint.RefuseUnused(""));
}

}  // namespace

void FuzzOne(std::string_view input) {
  static const Folders folders;
  const std::filesystem::path single = folders.model / "model.safetensors";
  const std::filesystem::path shard = folders.model / "shard";
  ReadHeader(shard, input).IgnoreError();

  std::minstd_rand random = RandomFrom(input);
  std::string file = WithLength(TakePart(input));
  absl::StatusOr<model::TensorIndex> tensors = ReadHeader(shard, file);
  // Few mutations would keep the data as long as the header says, so it is made to measure.
  if (const int64_t size = DescribedSize(tensors.status()); size > 0 && size <= kMaxFileBytes) {
    while (std::ssize(file) <= size) file += static_cast<char>(random());
    SARDINE_CHECK(!ReadHeader(shard, file).ok());
    file.pop_back();
    tensors = ReadHeader(shard, file);
  }
  if (!tensors.ok()) return;

  PutFile(single, input.empty() ? file : "");
  PutFile(folders.model / "model.safetensors.index.json", input);
  absl::StatusOr<model::Checkpoint> checkpoint = model::Checkpoint::Open(folders.model);
  CheckRefusal(checkpoint.status());
  SARDINE_CHECK(checkpoint.ok() || !input.empty());
  if (!checkpoint.ok()) return;
  SARDINE_CHECK(!checkpoint->Has("outside") || tensors->contains("outside"));
  CheckReads(*checkpoint, *tensors, file);
}

}  // namespace sardine
