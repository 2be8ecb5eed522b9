#include "engine/vision/tower_weights.h"

#include <algorithm>

#include "base/portable_math.h"
#include "base/status.h"
#include "engine/model/layers/weight_loader.h"

namespace sardine::vision {
namespace {

using model::Modules;

// Where nothing is found, errors name the first.
std::string BaseWith(const model::Tensors& tensors, std::span<const std::string_view> bases,
                     const std::string& tensor) {
  for (const std::string_view base : bases) {
    if (tensors.Has(Cat(base, tensor))) return std::string(base);
  }
  return std::string(bases.front());
}

// Backends turn element j of a head with j + size / 2. Where each stored half is rotated by itself,
// we read the quarters of a head in this order.
constexpr std::array kStoredQuarters = {0, 2, 1, 3};

Modules ByQuarters(const model::Tensors::Part& module, int head_dim) {
  const int64_t quarter = head_dim / 4;
  Modules parts;
  for (int64_t head = 0; head < module.rows; head += head_dim) {
    for (const int stored : kStoredQuarters) {
      parts.push_back({.name = module.name,
                       .rows = quarter,
                       .selection = {module.rows, module.rows, head + stored * quarter, quarter}});
    }
  }
  return parts;
}

class TowerLoader {
 public:
  TowerLoader(const TowerConfig& config, model::Tensors& tensors, kernels::WeightStore& store,
              kernels::Quantization quantization)
      : config_(config),
        names_(config.names),
        tensors_(tensors),
        loader_{.tensors = tensors,
                .store = store,
                .norms = config.norms,
                .quantization_of = [quantization](const std::string& /*tensor*/,
                                                  DType /*dtype*/) { return quantization; }},
        exact_ends_(quantization != kernels::Quantization::kInt16),
        base_(BaseWith(tensors, names_.bases, Cat(names_.patches, ".weight"))),
        merger_base_(BaseWith(
            tensors, names_.merger_bases,
            Cat(config.mergers[0].output, config.mergers[0].transposed ? "" : ".weight"))) {}

  absl::Status Load(TowerWeights& weights) const {
    ASSIGN_OR_RETURN(
        weights.patches,
        loader_.LoadLinear({{Cat(base_, names_.patches), config_.width}}, config_.patch.inputs(),
                           {.bias = config_.patch.bias, .exact = exact_ends_}));
    RETURN_IF_ERROR(FindPositions(weights));
    if (config_.rotation != Rotation::kNone) RETURN_IF_ERROR(LoadRotation(weights));
    if (!names_.head_norms[0].empty()) {
      RETURN_IF_ERROR(LoadNorm({.config = config_.norms}, config_.key_width(), weights.value_norm));
    }
    for (int i = 0; i < config_.layers; ++i) {
      RETURN_IF_ERROR(LoadLayer(Cat(base_, names_.layers, i, "."), weights.layers.emplace_back()));
    }
    for (const MergerConfig& merger : config_.mergers) {
      RETURN_IF_ERROR(LoadMerger(merger, weights.mergers.emplace_back()));
    }
    if (!names_.unused.empty()) tensors_.Skip(Cat(base_, names_.unused));
    RETURN_IF_ERROR(tensors_.RefuseUnused(base_));
    return tensors_.RefuseUnused(merger_base_);
  }

 private:
  absl::Status FindPositions(TowerWeights& weights) const {
    const auto [kind, side] = config_.positions;
    if (kind == PositionConfig::Kind::kNone) return absl::OkStatus();
    const bool by_axis = kind == PositionConfig::Kind::kByAxis;
    const std::string name = Cat(base_, names_.positions);
    for (int axis = 0; axis < (by_axis ? 2 : 1); ++axis) {
      const model::Tensors::Part part = {name, by_axis ? side : side * side, axis, by_axis ? 2 : 0};
      ASSIGN_OR_RETURN(weights.position_sources.emplace_back(),
                       tensors_.Stack({&part, 1}, config_.width));
      if (!weights.position_sources.back().read) {
        return Unsupported("tensor ", name, " is quantized, and must be BF16, F16 or F32");
      }
    }
    return absl::OkStatus();
  }

  absl::Status LoadRotation(TowerWeights& weights) const {
    const int half = config_.head_dim / 2;
    std::vector<float> frequencies;
    std::vector<float> axes;
    for (const bool first : {true, false}) {
      for (int i = 0; i < half; i += 2) {
        // Rounded to f32 at each stage, as in transformers.
        const float exponent = static_cast<float>(i) / static_cast<float>(half);
        frequencies.push_back(
            1 / static_cast<float>(PortablePow(static_cast<float>(config_.theta), exponent)));
        axes.push_back(first == (config_.rotation == Rotation::kLinesFirst) ? 1 : 2);
      }
    }
    ASSIGN_OR_RETURN(weights.frequencies, kernels::Upload(loader_.store, frequencies));
    ASSIGN_OR_RETURN(weights.axes, kernels::Upload(loader_.store, axes));
    return absl::OkStatus();
  }

  absl::Status LoadLayer(const std::string& prefix, TowerLayer& layer) const {
    for (size_t i = 0; i < layer.norms.size(); ++i) {
      if (names_.norms[i].empty()) continue;
      ASSIGN_OR_RETURN(layer.norms[i],
                       loader_.LoadNorm(Cat(prefix, names_.norms[i]), config_.width));
    }
    if (!names_.head_norms[0].empty()) {
      ASSIGN_OR_RETURN(layer.q_norm, LoadHeadNorm(Cat(prefix, names_.head_norms[0])));
      ASSIGN_OR_RETURN(layer.k_norm, LoadHeadNorm(Cat(prefix, names_.head_norms[1])));
    }
    const int width = config_.width;
    const int inner = config_.intermediate;
    const int keys = config_.key_width();
    const Modules qkv = model::ModulesOf(prefix, names_.qkv, {config_.query_width(), keys, keys});
    const Modules up = model::ModulesOf(prefix, names_.up, {inner, config_.gated() ? inner : 0});
    const int rotated = config_.rotation == Rotation::kHalvesByColumnAndLine ? 2 : 0;
    if (config_.clipped) {
      for (int i = 0; i < std::ssize(qkv); ++i) {
        RETURN_IF_ERROR(LoadProduct({qkv[i]}, width, {}, i < rotated, layer.qkv.emplace_back()));
      }
      for (const auto& module : up) {
        RETURN_IF_ERROR(LoadProduct({module}, width, {}, 0, layer.up.emplace_back()));
      }
    } else {
      RETURN_IF_ERROR(LoadProduct(qkv, width, {}, rotated, layer.qkv.emplace_back()));
      RETURN_IF_ERROR(LoadProduct(up, width,
                                  {.activation = config_.activation, .gated = config_.gated()}, 0,
                                  layer.up.emplace_back()));
    }
    RETURN_IF_ERROR(LoadProduct({{Cat(prefix, names_.output), width}}, config_.query_width(), {}, 0,
                                layer.output));
    return LoadProduct({{Cat(prefix, names_.down), width}}, inner, {}, 0, layer.down);
  }

  // The heads of the first `by_quarters` modules are read by kStoredQuarters.
  absl::Status LoadProduct(const Modules& modules, int inputs, model::LinearOptions options,
                           int by_quarters, Product& product) const {
    Modules parts;
    for (int i = 0; i < std::ssize(modules); ++i) {
      const model::Tensors::Part module = {Cat(modules[i].name, names_.matrix), modules[i].rows};
      const Modules own = i < by_quarters ? ByQuarters(module, config_.head_dim) : Modules{module};
      parts.insert(parts.end(), own.begin(), own.end());
    }
    options.bias = config_.bias;
    ASSIGN_OR_RETURN(product.matrix, loader_.LoadLinear(std::move(parts), inputs, options));
    if (!config_.clipped) return absl::OkStatus();
    float* bound = product.bounds.data();
    for (const char* name : {".input_min", ".input_max", ".output_min", ".output_max"}) {
      ASSIGN_OR_RETURN(const std::vector<float> value,
                       tensors_.Array(modules[0].name + name, 1, 1));
      *bound++ = value[0];
    }
    const auto [input_min, input_max, output_min, output_max] = product.bounds;
    if (input_min <= input_max && output_min <= output_max) return absl::OkStatus();
    return Invalid("the bounds of ", modules[0].name, " are not in order");
  }

  absl::StatusOr<kernels::Owned<kernels::Rows>> LoadHeadNorm(const std::string& module) const {
    ASSIGN_OR_RETURN(const std::vector<float> stored,
                     tensors_.Vector(module + ".weight", config_.head_dim));
    std::vector<float> values = stored;
    const int quarter = config_.head_dim / 4;
    for (int i = 0; config_.rotation == Rotation::kHalvesByColumnAndLine && i < 4; ++i) {
      std::copy_n(&stored[kStoredQuarters[i] * quarter], quarter, &values[i * quarter]);
    }
    return kernels::Upload(loader_.store, values);
  }

  absl::Status LoadNorm(const MergerNorm& which, int size, model::Norm& norm) const {
    if (which.name.empty()) {
      norm.epsilon = which.config.epsilon;
      ASSIGN_OR_RETURN(norm.weight, kernels::Upload(loader_.store, std::vector(size, 1.0F)));
      return absl::OkStatus();
    }
    model::WeightLoader own = loader_;
    own.norms = which.config;
    ASSIGN_OR_RETURN(norm,
                     own.LoadNorm((which.in_tower ? base_ : merger_base_) + which.name, size));
    return absl::OkStatus();
  }

  absl::Status LoadMerger(const MergerConfig& config, Merger& merger) const {
    const int joined = config_.JoinedWidth();
    if (config.patch_norm) {
      RETURN_IF_ERROR(LoadNorm(*config.patch_norm, config_.width, merger.patch_norm));
    }
    for (int i = 0; i < 2 && !config.standardization[i].empty(); ++i) {
      ASSIGN_OR_RETURN(merger.standardization[i],
                       tensors_.Vector(Cat(base_, config.standardization[i]), joined));
    }
    if (config.token_norm) RETURN_IF_ERROR(LoadNorm(*config.token_norm, joined, merger.token_norm));
    model::LinearOptions options = {config.bias, kernels::Activation::kGelu, false, exact_ends_};
    if (!config.hidden.empty()) {
      ASSIGN_OR_RETURN(merger.hidden, loader_.LoadLinear({{merger_base_ + config.hidden, joined}},
                                                         joined, options));
    }
    options.activation = kernels::Activation::kNone;
    const model::Tensors::Part output = {merger_base_ + config.output, config_.hidden};
    kernels::MatrixSource source;
    if (config.transposed) {
      ASSIGN_OR_RETURN(source.weights, tensors_.Transposed(output, joined));
    } else {
      ASSIGN_OR_RETURN(source, loader_.Read({output}, joined, options));
    }
    ASSIGN_OR_RETURN(merger.output, loader_.store.LoadMatrix(source));
    return absl::OkStatus();
  }

  const TowerConfig& config_;
  const TowerNames& names_;
  model::Tensors& tensors_;
  const model::WeightLoader loader_;
  const bool exact_ends_;  // Whether the patches' and the mergers' products stay as they are.
  const std::string base_;
  const std::string merger_base_;
};

int64_t BytesOf(const kernels::TensorSource& source) {
  return source.rows * source.columns * SizeOf(source.dtype);
}

}  // namespace

absl::Status LoadTowerWeights(const TowerConfig& config, model::Tensors& tensors,
                              kernels::WeightStore& store, kernels::Quantization quantization,
                              TowerWeights& weights) {
  return TowerLoader(config, tensors, store, quantization).Load(weights);
}

int64_t PositionBytes(const TowerWeights& weights) {
  int64_t bytes = 0;
  for (const kernels::TensorSource& source : weights.position_sources) bytes += BytesOf(source);
  return bytes;
}

absl::StatusOr<PositionTable> ReadPositions(const TowerConfig& config,
                                            const TowerWeights& weights) {
  PositionTable table = {config.positions, config.width};
  table.bytes.resize(PositionBytes(weights));
  std::byte* next = table.bytes.data();
  for (const kernels::TensorSource& source : weights.position_sources) {
    table.dtype = source.dtype;
    RETURN_IF_ERROR(source.read(0, source.rows, next));
    next += BytesOf(source);
  }
  return table;
}

}  // namespace sardine::vision
