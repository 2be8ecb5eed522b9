// compressed-tensors' integers, AWQ and GPTQ.
#include <algorithm>
#include <numeric>

#include "base/status.h"
#include "engine/model/formats/held_while_read.h"
#include "engine/model/formats/packed_codes.h"
#include "engine/model/formats/quantized_modules.h"

namespace sardine::model {
namespace {

struct IntegerModule {
  std::string format;
  PackedCodes weights;
  ScaleGrid grid;
  std::optional<PackedCodes> zero_points;  // One for each scale.
  int zero_point_bias = 0;                 // Added to those as they are stored.
  std::vector<int32_t> order;

  // What it needs whole.
  struct Held {
    std::vector<std::byte> weights;  // Unless they are in rows.
    std::vector<std::byte> scales;
    std::vector<std::byte> zero_points;  // As the scales are.
  };

  // Less the middle of the codes' range, and in the order of the scales.
  absl::StatusOr<std::vector<float>> ReadZeroPoints() const {
    std::vector<float> all;
    if (!zero_points) return all;
    ASSIGN_OR_RETURN(const std::vector<std::byte> stored, zero_points->reader.ReadAll());
    ASSIGN_OR_RETURN(const std::vector<uint8_t> codes, zero_points->Unpack(stored, 0, grid.down()));
    all.resize(codes.size());
    const int added = zero_point_bias - (1 << (zero_points->bits - 1));
    const uint8_t* code = codes.data();
    for (int64_t row = 0; row < grid.down(); ++row) {
      for (int64_t i = 0; i < grid.across(); ++i) {
        all[grid.IndexOf(row, i)] = static_cast<float>(*code++ + added);
      }
    }
    return all;
  }

  absl::StatusOr<Held> Load(DType scale_type) const {
    Held held;
    ASSIGN_OR_RETURN(held.scales, grid.Load());
    ASSIGN_OR_RETURN(const std::vector<float> zeros, ReadZeroPoints());
    held.zero_points.resize(zeros.size() * SizeOf(scale_type));
    kernels::Narrow(zeros.data(), std::ssize(zeros), scale_type, held.zero_points.data());
    if (weights.in_rows()) return held;
    ASSIGN_OR_RETURN(held.weights, weights.reader.ReadAll());
    return held;
  }

  // `added` goes to each code that is held in more bits than it is stored in.
  absl::Status Read(const Held& held, int added, int64_t first,
                    std::span<const kernels::CodedRow> out) const {
    ASSIGN_OR_RETURN(std::vector<uint8_t> all,
                     weights.Unpack(held.weights, first, std::ssize(out)));
    for (size_t i = 0; added != 0 && i < all.size(); ++i) all[i] += added;
    for (int64_t i = 0; i < std::ssize(out); ++i) {
      const uint8_t* codes = &all[i * weights.columns];
      if (order.empty()) std::copy_n(codes, weights.columns, out[i].codes);
      std::ranges::transform(order, out[i].codes, [codes](int32_t input) { return codes[input]; });
      grid.CopyRow(held.scales, first + i, out[i].scales);
      if (zero_points) grid.CopyRow(held.zero_points, first + i, out[i].offsets);
    }
    return absl::OkStatus();
  }
};

// From each input's group. Empty if the groups are of neighbouring inputs.
absl::StatusOr<std::vector<int32_t>> ReadOrder(const StoredModule& module, std::string_view suffix,
                                               const ScaleGrid& grid) {
  std::vector<int32_t> order;
  if (!module.Has(suffix)) return order;
  ASSIGN_OR_RETURN(const TensorReader reader, module.Take(suffix));
  RETURN_IF_ERROR(reader.ExpectType("I32"));
  RETURN_IF_ERROR(reader.ExpectShape({module.columns}));
  if (reader.tensor.file->remote()) return order;
  std::vector<int32_t> groups(module.columns);
  RETURN_IF_ERROR(reader.Read(0, reader.bytes, groups.data()));
  // compressed-tensors leaves -1 where it has not reordered.
  if (std::ranges::count(groups, -1) == module.columns) return order;
  order.resize(module.columns);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t input) { return groups[input]; });
  for (int64_t i = 0; i < module.columns; ++i) {
    if (groups[order[i]] == i / grid.group()) continue;
    return Invalid(reader.Where(), " must put ", grid.group(), " inputs in each of ", grid.across(),
                   " groups");
  }
  if (std::ranges::is_sorted(order)) order.clear();
  return order;
}

// The width of a scheme of the config's that gives the weights their shape, or else of its first.
PackedCodes WithBits(const StoredModule& module, const TensorReader& weights, CodeLayout layout) {
  PackedCodes codes = {weights, layout, 8, module.rows, module.columns};
  if (layout == CodeLayout::kSignedBytes) return codes;
  int first = 0;
  for (const WeightScheme& scheme : module.config.schemes) {
    if (scheme.floats) continue;
    codes.bits = scheme.bits;
    if (weights.HasShape(codes.Shape())) return codes;
    if (first == 0) first = scheme.bits;
  }
  codes.bits = std::max(first, 1);
  return codes;
}

// The names of a format's tensors, after the module's, and their layouts.
struct IntegerFormat {
  std::string_view scales;
  std::string_view zero_points;
  std::string_view groups;
  CodeLayout weight_layout;
  CodeLayout zero_point_layout;
};

absl::StatusOr<IntegerFormat> FormatOf(const StoredModule& module, const TensorReader& weights) {
  using enum CodeLayout;
  if (!weights.name.ends_with(".qweight")) {
    const CodeLayout layout = weights.tensor.type_name == "I8" ? kSignedBytes : kAlongColumns;
    return IntegerFormat{"_scale", "_zero_point", "_g_idx", layout, kAlongRows};
  }
  if (module.config.method == "awq") return IntegerFormat{"scales", "qzeros", "g_idx", kAwq, kAwq};
  if (module.config.method == "gptq") {
    return IntegerFormat{"scales", "qzeros", "g_idx", kGptqWeights, kGptqZeroPoints};
  }
  return Unsupported(weights.Where(), " needs a quant_method of awq or gptq, not ",
                     module.config.method);
}

absl::Status AddZeroPoints(const StoredModule& module, const IntegerFormat& format,
                           IntegerModule& out) {
  if (!module.Has(format.zero_points) && !out.grid.needs_zero_points()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const TensorReader reader, module.Take(format.zero_points));
  PackedCodes codes = {reader, format.zero_point_layout, out.weights.bits, out.grid.down(),
                       out.grid.across()};
  if (reader.tensor.type_name == "I8" && format.zero_point_layout == CodeLayout::kAlongRows) {
    codes.layout = CodeLayout::kSignedBytes;
    codes.bits = 8;
  }
  RETURN_IF_ERROR(codes.Check());
  out.zero_points = codes;
  out.zero_point_bias = module.config.zeros_too_low ? 1 : 0;
  if (reader.tensor.file->remote()) return absl::OkStatus();
  // GPTQ stores them even where it is symmetric, and a product is faster without.
  ASSIGN_OR_RETURN(const std::vector<float> zeros, out.ReadZeroPoints());
  if (std::ranges::count(zeros, 0.0F) == std::ssize(zeros)) out.zero_points.reset();
  return absl::OkStatus();
}

absl::StatusOr<IntegerModule> Describe(const StoredModule& module, const TensorReader& weights) {
  ASSIGN_OR_RETURN(const IntegerFormat format, FormatOf(module, weights));
  IntegerModule out = {.weights = WithBits(module, weights, format.weight_layout)};
  RETURN_IF_ERROR(out.weights.Check());
  const bool transposed = !out.weights.in_rows();
  out.format = transposed ? module.config.method : Cat("int", out.weights.bits);
  ASSIGN_OR_RETURN(const TensorReader scales, module.Take(format.scales));
  RETURN_IF_ERROR(scales.ExpectType("F16 BF16 F32"));
  const int bits = format.weight_layout == CodeLayout::kSignedBytes ? 0 : out.weights.bits;
  ASSIGN_OR_RETURN(out.grid, ScaleGrid::Of(module, scales, /*floats=*/false, bits, transposed));
  RETURN_IF_ERROR(AddZeroPoints(module, format, out));
  ASSIGN_OR_RETURN(out.order, ReadOrder(module, format.groups, out.grid));
  // It repeats the shape that the others have been held to.
  if (module.Has("_shape")) RETURN_IF_ERROR(module.table.Take(module.name + "_shape").status());
  return out;
}

}  // namespace

absl::StatusOr<CodedMatrix> ReadIntegerCodes(const StoredModule& module,
                                             const TensorReader& weights) {
  ASSIGN_OR_RETURN(IntegerModule described, Describe(module, weights));
  const auto stored = std::make_shared<const IntegerModule>(std::move(described));
  // No kernel takes codes of 1 or 7 bits.
  const int bits = stored->weights.bits;
  kernels::Coding coding = {.bits = bits == 1 || bits == 7 ? bits + 1 : bits};
  coding.zero = 1 << (coding.bits - 1);
  stored->grid.Describe(coding);
  if (stored->zero_points) coding.offsets = kernels::Offsets::kZeroPoint;
  const auto held = std::make_shared<HeldWhileRead<IntegerModule::Held>>(
      module.rows, [=] { return stored->Load(coding.scale_type); });
  const auto read = [=](int64_t first, std::span<const kernels::CodedRow> out) -> absl::Status {
    ASSIGN_OR_RETURN(const auto whole, held->Take(std::ssize(out)));
    return stored->Read(*whole, coding.zero - (1 << (bits - 1)), first, out);
  };
  return CodedMatrix{
      {.rows = module.rows, .columns = module.columns, .coded = {{coding, read, stored->order}}},
      stored->format};
}

}  // namespace sardine::model
