// The input is an adapter_config.json, and then lines of "NAME ROWS COLUMNS" for its tensors.
//
// What is accepted must fit the model's matrices as a backend expects, and be finite.
#include <cmath>
#include <sstream>
#include <string>

#include "base/json_writer.h"
#include "engine/adapters/adapter_files.h"
#include "engine/model/layers/weight_loader.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/temp_dir.h"

namespace sardine {
namespace {

constexpr int64_t kMaxSide = 64;

// Its data are small numbers, or zeros for a name that ends in lora_B and has "idle" in it.
std::string SafetensorsOf(std::string_view lines) {
  std::istringstream in{std::string(lines)};
  JsonWriter header;
  header.BeginObject();
  std::string data;
  std::string name;
  for (int64_t rows = 0, columns = 0; in >> name >> rows >> columns;) {
    if (std::min(rows, columns) < 0 || std::max(rows, columns) > kMaxSide) continue;
    const int64_t start = std::ssize(data);
    data.append(2 * rows * columns, name.find("idle") == std::string::npos ? '\x3C' : '\0');
    header.Key(name).BeginObject().Key("dtype").String("BF16");
    header.Key("shape").BeginArray().Int(rows).Int(columns).EndArray();
    header.Key("data_offsets").BeginArray().Int(start).Int(std::ssize(data)).EndArray().EndObject();
  }
  const std::string text = header.EndObject().Take();
  const uint64_t size = text.size();
  return Cat(std::string_view(reinterpret_cast<const char*>(&size), sizeof(size)), text, data);
}

// Separate modules, paired rows, and one module that is spread over two matrices.
adapters::BaseModel BaseOf(bool gguf) {
  adapters::BaseModel base = {.gguf = gguf};
  if (gguf) base.names.layers = "blk.";
  model::Modules qkv = {{gguf ? "blk.0.attn_q" : "layers.0.self_attn.q_proj", 8},
                        {gguf ? "blk.0.attn_v" : "layers.0.self_attn.v_proj", 4}};
  qkv[0].pairing = {.rows = 8, .head = 4};
  const model::Modules fused = model::Split("layers.0.in_proj", {4, 4, 2}, /*runs=*/2);
  base.sites = {{qkv, 6}, {{fused[0], fused[2]}, 6}, {{fused[1]}, 6}};
  return base;
}

void CheckSite(const kernels::AdapterSource::Site& site) {
  int end = 0;
  for (const kernels::AdapterSource::Term& term : site.terms) {
    SARDINE_CHECK(term.first_row >= end && term.rank >= 1 && term.rank <= kernels::kMaxRank);
    end = term.first_row + term.rows;
    SARDINE_CHECK(std::ssize(term.down) == term.rank * site.inputs);
    SARDINE_CHECK(std::ssize(term.up) == term.rank * term.rows);
    for (const float value : term.up) SARDINE_CHECK(std::isfinite(value));
  }
  SARDINE_CHECK(end <= site.rows);
}

}  // namespace

void FuzzOne(std::string_view input) {
  static const TempDir folder;
  PutFile(folder.path() / "adapter_config.json", Cat(" ", TakePart(input)));
  PutFile(folder.path() / "adapter_model.safetensors", SafetensorsOf(input));
  CheckRefusal(adapters::BaseOfAdapter(folder.path()).status());
  for (const bool gguf : {false, true}) {
    const adapters::BaseModel base = BaseOf(gguf);
    const auto files = adapters::AdapterFiles::Open(folder.path(), base);
    CheckRefusal(files.status());
    if (!files.ok()) continue;
    const absl::StatusOr<kernels::AdapterSource> source = files->Read();
    CheckRefusal(source.status());
    if (!source.ok()) continue;
    SARDINE_CHECK(source->sites.size() == base.sites.size() && files->Digest().ok());
    for (const kernels::AdapterSource::Site& site : source->sites) CheckSite(site);
  }
}

}  // namespace sardine
