// The input is a config.json with a `quantization_config`, and with members of the target's own
// that describe one module: its `rows` and `columns`, the `count` of a stack, and its `tensors`,
// each as [type, size...]. Their data is random.
//
// A module that is accepted must be held as the reference decodes it.
#include <algorithm>
#include <numeric>

#include "base/json_writer.h"
#include "engine/model/formats/checkpoint.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/weight_properties.h"
#include "tests/support/temp_dir.h"

namespace sardine {
namespace {

constexpr int64_t kLargestSize = 512;
constexpr int64_t kMostBytes = 1 << 15;

// Random words would never put as many inputs in each group.
std::string ShuffledGroups(int64_t inputs, int64_t group, std::minstd_rand& random) {
  std::vector<int32_t> groups(inputs);
  for (int64_t i = 0; i < inputs; ++i) groups[i] = static_cast<int32_t>(i / group);
  std::ranges::shuffle(groups, random);
  return {reinterpret_cast<const char*>(groups.data()), groups.size() * sizeof(int32_t)};
}

absl::StatusOr<std::string> SafetensorsOf(const Json& input, std::minstd_rand& random) {
  ASSIGN_OR_RETURN(const int64_t group, input["group"].IntOr(32, 1, kLargestSize));
  JsonWriter header;
  header.BeginObject();
  std::string data;
  RETURN_IF_ERROR(input["tensors"].ForEachMember([&](const std::string& name, const Json& tensor) {
    std::string type;
    int64_t bytes = 0;
    header.Key(name).BeginObject().Key("shape").BeginArray();
    RETURN_IF_ERROR(tensor.ForEach([&](const Json& entry) -> absl::Status {
      if (type.empty()) {
        ASSIGN_OR_RETURN(type, entry.String());
        bytes = type.ends_with("64") ? 8 : type.ends_with("32") ? 4 : type.ends_with("16") ? 2 : 1;
        return absl::OkStatus();
      }
      ASSIGN_OR_RETURN(const int64_t size, entry.Int(0, kLargestSize));
      header.Int(size);
      bytes *= size;
      return bytes + std::ssize(data) <= kMostBytes ? absl::OkStatus() : Invalid("too large");
    }));
    header.EndArray().Key("dtype").String(type).Key("data_offsets").BeginArray();
    header.Int(std::ssize(data)).Int(std::ssize(data) + bytes).EndArray().EndObject();
    const bool groups = name.ends_with("g_idx") && type == "I32";
    data += groups ? ShuffledGroups(bytes / 4, group, random) : RandomData(bytes, random);
    return absl::OkStatus();
  }));
  const std::string text = header.EndObject().Take();
  const uint64_t size = text.size();
  return Cat(std::string_view(reinterpret_cast<const char*>(&size), sizeof(size)), text, data);
}

absl::Status Check(std::string_view text, const std::filesystem::path& folder) {
  std::minstd_rand random = RandomFrom(text);
  ASSIGN_OR_RETURN(const Json input, Json::Parse(text, "config.json"));
  ASSIGN_OR_RETURN(model::QuantizationConfig config,
                   model::QuantizationConfig::Read(input, folder));
  ASSIGN_OR_RETURN(const int64_t rows, input["rows"].Int(1, kLargestSize));
  ASSIGN_OR_RETURN(const int64_t columns, input["columns"].Int(1, kLargestSize));
  ASSIGN_OR_RETURN(const int count, input["count"].IntOr(0, 0, 4));
  ASSIGN_OR_RETURN(const std::string file, SafetensorsOf(input, random));
  PutFile(folder / "model.safetensors", file);
  ASSIGN_OR_RETURN(model::Checkpoint checkpoint,
                   model::Checkpoint::Open(folder, std::move(config)));
  const model::Tensors::Part part = {count > 0 ? "m" : "m.weight", rows, std::max(count - 1, 0),
                                     count};
  ASSIGN_OR_RETURN(const kernels::TensorSource source, checkpoint.Stack({&part, 1}, columns));
  SARDINE_CHECK(source.rows == rows && source.columns == columns);
  CheckHeld(source);
  return checkpoint.RefuseUnused("m");
}

}  // namespace

void FuzzOne(std::string_view input) {
  static const TempDir folder;
  CheckRefusal(Check(input, folder.path()));
}

}  // namespace sardine
