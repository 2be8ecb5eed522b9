#include "engine/adapters/adapter_files.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/file.h"
#include "base/status.h"
#include "engine/adapters/adapter_config.h"
#include "engine/model/formats/safetensors.h"
#include "engine/model/shares/sources.h"

namespace sardine::adapters {
namespace {

constexpr std::string_view kConfigFile = "adapter_config.json";
constexpr std::string_view kWeightsFile = "adapter_model.safetensors";
constexpr std::string_view kWrapper = "base_model.model.";
constexpr std::string_view kDown = ".lora_A.weight";
constexpr std::string_view kUp = ".lora_B.weight";
// More numbers than a backend adds to the vectors of a term.
constexpr int64_t kPadding = 128;
// For a module that has no place, and is read only to see whether it has been trained.
constexpr int64_t kMaxIdleBytes = 256 << 20;

// The modules that a GGUF file has under another name, with the same rows or with paired ones.
constexpr auto kGgufModules = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.qkv_proj", "attn_qkv"},
    {"self_attn.o_proj", "attn_output"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.gate_up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
});

// What comes before the layers depends on the class that was trained, and on the version of
// transformers, so an adapter need not have what its base's checkpoint has.
std::string NameInModel(std::string_view module, const BaseModel& base) {
  size_t skipped = 0;
  for (const model::TensorNames& names : {base.names, model::TensorNames()}) {
    for (const std::string_view start : names.bases) {
      if (module.starts_with(start)) skipped = std::max(skipped, start.size());
    }
  }
  module.remove_prefix(skipped);
  constexpr std::string_view kLayers = "layers.";
  const size_t dot = module.find('.', kLayers.size());
  if (!base.gguf || !module.starts_with(kLayers) || dot == std::string_view::npos) {
    return std::string(module);
  }
  for (const auto& [usual, own] : kGgufModules) {
    if (module.substr(dot + 1) != usual) continue;
    return Cat(base.names.layers, module.substr(kLayers.size(), dot + 1 - kLayers.size()), own);
  }
  return std::string(module);
}

absl::StatusOr<std::vector<float>> ReadFinite(const model::TensorReader& reader, double scale) {
  ASSIGN_OR_RETURN(const std::vector<std::byte> bytes, reader.ReadAll());
  const DType dtype = reader.tensor.dtype.value_or(DType::kF32);
  std::vector<float> values(bytes.size() / SizeOf(dtype));
  kernels::Widen(dtype, bytes.data(), std::ssize(values), values.data());
  for (float& value : values) value *= static_cast<float>(scale);
  if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return values;
  return Invalid(reader.Where(), " has a number that is not finite");
}

// peft starts lora_B at zero, and leaves it so in a part that training did not run, such as a
// vision tower on text.
absl::Status CheckHasNoEffect(const model::TensorReader& up) {
  if (up.bytes <= kMaxIdleBytes) {
    ASSIGN_OR_RETURN(const std::vector<float> values, ReadFinite(up, 1));
    if (std::ranges::count(values, 0) == std::ssize(values)) return absl::OkStatus();
  }
  return Unsupported(up.Where(),
                     " is for a module that the model lacks, or that takes no adapter: ",
                     "only the linear modules of the language model's layers do, less its experts");
}

absl::StatusOr<model::TensorReader> TakeFloats(model::TensorTable& table, const std::string& name) {
  ASSIGN_OR_RETURN(model::TensorReader reader, table.Take(name));
  RETURN_IF_ERROR(reader.ExpectType("BF16 F16 F32"));
  return reader;
}

absl::Status CheckShape(const model::TensorReader& reader, std::array<int64_t, 2> wanted) {
  if (std::ranges::equal(reader.shape, wanted)) return absl::OkStatus();
  return Invalid(reader.Where(), " has shape ", model::ShapeText(reader.shape),
                 ", and the model and the adapter's rank imply ", model::ShapeText(wanted));
}

// How many of a part's rows this rank has.
int64_t HeldRows(const model::Site& site, const model::Tensors::Part& part) {
  int32_t first = 0;
  for (const model::Tensors::Part& before : std::span(site.modules.data(), &part)) {
    first += static_cast<int32_t>(before.rows);
  }
  const model::Share held = site.Held();
  int64_t rows = 0;
  for (const kernels::Range run : held.runs()) {
    rows += run.From(first).Intersect({0, static_cast<int32_t>(part.rows)}).size();
  }
  return rows;
}

absl::StatusOr<model::TensorTable> OpenTensors(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kWeightsFile;
  if (const std::filesystem::path pickle = folder / "adapter_model.bin";
      !Exists(path) && Exists(pickle)) {
    return Unsupported(pickle.string(), " is a pickle; save the adapter as safetensors");
  }
  ASSIGN_OR_RETURN(model::TensorIndex index, model::ReadSafetensorsHeader(path));
  if (index.empty()) return Invalid(path.string(), " has no tensors");
  return model::TensorTable(path, std::move(index));
}

}  // namespace

absl::StatusOr<std::optional<std::string>> BaseOfAdapter(const std::filesystem::path& folder) {
  const bool has_weights =
      Exists(folder / "model.safetensors") || Exists(folder / "model.safetensors.index.json");
  if (!Exists(folder / kConfigFile) || has_weights) return std::nullopt;
  ASSIGN_OR_RETURN(const Json json, Json::Load(folder / kConfigFile));
  const Json base = json["base_model_name_or_path"];
  ASSIGN_OR_RETURN(std::string name, base.StringOr(""));
  if (!name.empty()) return name;
  return Invalid(base.Where(), " names no model; give the base as the model, and this with --lora");
}

absl::StatusOr<AdapterFiles> AdapterFiles::Open(const std::filesystem::path& folder,
                                                const BaseModel& base) {
  ASSIGN_OR_RETURN(const Json json, Json::Load(folder / kConfigFile));
  ASSIGN_OR_RETURN(const AdapterConfig config, AdapterConfig::Read(json));
  ASSIGN_OR_RETURN(model::TensorTable table, OpenTensors(folder));
  AdapterFiles files(base);
  for (const model::Site& site : base.sites) {
    for (const model::Tensors::Part& part : site.modules) {
      files.places_.emplace(part.name, std::pair(&site, &part));
    }
  }
  for (const auto& [name, tensor] : table.index()) {
    if (table.IsTaken(name)) continue;
    if (!name.starts_with(kWrapper) || !(name.ends_with(kDown) || name.ends_with(kUp))) {
      return Unsupported(table.listing().string(), ": tensor ", Quote(name),
                         " is not supported: it is no lora_A or lora_B of a linear module");
    }
    const std::string stem = name.substr(0, name.size() - kDown.size());
    const std::string path = stem.substr(std::min(stem.size(), kWrapper.size()));
    Module module;
    ASSIGN_OR_RETURN(module.down, TakeFloats(table, Cat(stem, kDown)));
    ASSIGN_OR_RETURN(module.up, TakeFloats(table, Cat(stem, kUp)));
    const std::string own_name = NameInModel(path, base);
    if (!files.places_.contains(own_name)) {
      RETURN_IF_ERROR(CheckHasNoEffect(module.up));
      continue;
    }
    ASSIGN_OR_RETURN(const AdapterConfig::Module settings, config.Of(path));
    module.rank = settings.rank;
    module.scale = settings.scale;
    RETURN_IF_ERROR(files.Add(own_name, std::move(module)));
  }
  if (!files.modules_.empty()) return files;
  return Invalid(table.listing().string(), " has no tensor for any module of the model");
}

absl::Status AdapterFiles::Add(const std::string& name, Module module) {
  if (modules_.contains(name)) return Invalid(module.up.Where(), " is the second for its module");
  for (auto [place, end] = places_.equal_range(name); place != end; ++place) {
    const auto [site, part] = place->second;
    RETURN_IF_ERROR(CheckShape(module.down, {module.rank, site->inputs}));
    RETURN_IF_ERROR(CheckShape(module.up, {part->StoredRows(), module.rank}));
    const int64_t rows = HeldRows(*site, *part);
    if (rows == 0 && part->rows > 0) continue;
    most_bytes_ += (module.rank + 1) * (site->inputs + rows + kPadding) * SizeOf(DType::kF32);
  }
  rank_ = std::max(rank_, module.rank);
  modules_.emplace(name, std::move(module));
  return absl::OkStatus();
}

// Parts of one module that follow each other share its product with lora_A.
absl::Status AdapterFiles::AddTerm(const model::Tensors::Part& part, bool continues,
                                   kernels::AdapterSource::Site& site) const {
  const Module& module = modules_.at(part.name);
  if (!continues) {
    ASSIGN_OR_RETURN(std::vector<float> down, ReadFinite(module.down, 1));
    site.terms.push_back({.first_row = site.rows, .rank = module.rank, .down = std::move(down)});
  }
  kernels::AdapterSource::Term& term = site.terms.back();
  ASSIGN_OR_RETURN(const std::vector<float> up, ReadFinite(module.up, module.scale));
  const bool in_our_order = base_.names.paired_by_converter && part.pairing.rows > 0;
  for (int64_t row = 0; row < part.rows; ++row) {
    const auto stored = up.begin() + (in_our_order ? row : part.StoredRow(row)) * module.rank;
    term.up.insert(term.up.end(), stored, stored + module.rank);
  }
  term.rows += static_cast<int>(part.rows);
  return absl::OkStatus();
}

// Every rank reads all, a site at a time, and so refuses the same.
absl::StatusOr<kernels::AdapterSource> AdapterFiles::Read() const {
  kernels::AdapterSource source;
  for (const model::Site& site : base_.sites) {
    kernels::AdapterSource::Site& own = source.sites.emplace_back(
        kernels::AdapterSource::Site{.inputs = site.inputs, .gated = site.gated});
    std::string_view before;
    for (const model::Tensors::Part& part : site.modules) {
      if (modules_.contains(part.name)) RETURN_IF_ERROR(AddTerm(part, part.name == before, own));
      own.rows += static_cast<int>(part.rows);
      before = part.name;
    }
    own = model::ShareOfTerms(std::move(own), site.Held());
  }
  return source;
}

absl::StatusOr<std::string> AdapterFiles::Digest() const {
  std::string digest;
  for (const auto& [name, module] : modules_) {
    digest += Cat(name, " ", std::bit_cast<uint64_t>(module.scale));
    for (const model::TensorReader* reader : {&module.down, &module.up}) {
      ASSIGN_OR_RETURN(const uint64_t hash, reader->digest->Finish());
      digest += Cat(" ", reader->tensor.type_name, " ", reader->bytes, " ", hash, "\n");
    }
  }
  return digest;
}

}  // namespace sardine::adapters
