#include "server/cli/explain.h"

#include <algorithm>
#include <bit>
#include <iostream>
#include <map>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/integers.h"
#include "base/status.h"
#include "kernels/attention/dispatcher.h"
#include "kernels/attention/mask_matrix.h"
#include "server/cli/mask_picture.h"
#include "server/service/attention_calls.h"

namespace sardine::cli {
namespace {

constexpr int64_t kMostDrawn = 64;  // Rows or columns.

template <typename T>
absl::StatusOr<T> Choose(const char* flag, const std::string& text,
                         const std::map<std::string, T>& choices) {
  if (choices.contains(text)) return choices.at(text);
  const auto name = [](std::string* out, const auto& choice) { out->append(choice.first); };
  return Invalid(flag, " must be one of ", absl::StrJoin(choices, ", ", name), ", not ",
                 Quote(text));
}

absl::StatusOr<std::vector<int32_t>> OffsetsOf(const char* flag,
                                               const std::vector<int32_t>& lengths) {
  const absl::StatusOr<Pack> pack = Pack::From(PackForm::kLengths, {lengths});
  if (!pack.ok()) return Annotate(pack.status(), flag);
  return pack->cu_seqlens();
}

// Gives the number of key rows.
absl::StatusOr<int64_t> ReadLayout(const ExplainOptions& options, Layout& layout) {
  ASSIGN_OR_RETURN(layout.cu_seqlens_q, OffsetsOf("--lengths", options.lengths));
  const std::vector<int32_t>& lengths =
      options.key_lengths.empty() ? options.lengths : options.key_lengths;
  if (lengths.size() != options.lengths.size()) {
    return Invalid("--key-lengths must have as many entries as --lengths");
  }
  ASSIGN_OR_RETURN(const std::vector<int32_t> offsets, OffsetsOf("--key-lengths", lengths));
  if (options.key_rows) {
    layout = {layout.cu_seqlens_q, {},     options.key_starts, options.page_table,
              options.page_size,   lengths};
    return *options.key_rows;
  }
  if (!options.key_starts.empty() || !options.page_table.empty() || options.page_size != 0) {
    return Invalid("--key-starts, --page-table and --page-size need --key-rows");
  }
  layout.cu_seqlens_k = offsets;
  return offsets.back();
}

absl::StatusOr<std::vector<NeighborhoodAxis>> ReadAxes(const ExplainOptions& options) {
  for (const auto& [flag, values] :
       {std::pair("--kernel-size", &options.kernel_size), std::pair("--stride", &options.stride),
        std::pair("--dilation", &options.dilation),
        std::pair("--causal-axes", &options.causal_axes)}) {
    if (values->size() <= std::min<size_t>(1, options.grid.size()) ||
        values->size() == options.grid.size())
      continue;
    return Invalid(flag, " needs --grid, and one entry or one for each of its axes");
  }
  std::vector<NeighborhoodAxis> axes;
  for (size_t a = 0; a < options.grid.size(); ++a) {
    const auto own = [a](const std::vector<int32_t>& values, int32_t fallback) {
      return values.empty() ? fallback : values[std::min(a, values.size() - 1)];
    };
    if (options.grid[a] < 1) return Invalid("--grid has an extent of ", options.grid[a]);
    axes.push_back({own(options.kernel_size, -1), own(options.stride, 1), own(options.dilation, 1),
                    own(options.causal_axes, 0) != 0, options.grid[a]});
  }
  return axes;
}

absl::StatusOr<Mask> ReadMask(const ExplainOptions& options) {
  Mask mask = {.offsets = options.offsets,
               .left = options.left,
               .right = options.right,
               .window = options.window,
               .chunk = options.chunk,
               .sink_tokens = options.sink_tokens};
  ASSIGN_OR_RETURN(mask.neighborhood, ReadAxes(options));
  std::string causal = options.offsets.empty() ? "bottom-right" : "offsets";
  if (!options.grid.empty() || options.right) causal = "none";
  ASSIGN_OR_RETURN(mask.causal,
                   Choose<Causal>("--causal", options.causal.empty() ? causal : options.causal,
                                  {{"none", Causal::kNone},
                                   {"top-left", Causal::kTopLeft},
                                   {"bottom-right", Causal::kBottomRight},
                                   {"dont-care", Causal::kDontCare},
                                   {"offsets", Causal::kOffsets}}));
  return mask;
}

absl::StatusOr<AttentionInputs> ReadInputs(const ExplainOptions& options) {
  if (options.lengths.empty() == options.grid.empty())
    return Invalid("explain needs either --lengths or --grid");
  AttentionInputs inputs = {.softcap = options.softcap, .kernel = options.kernel};
  ASSIGN_OR_RETURN(inputs.mask, ReadMask(options));
  ASSIGN_OR_RETURN(const DType dtype, Choose<DType>("--dtype", options.dtype,
                                                    {{"f32", DType::kF32},
                                                     {"f16", DType::kF16},
                                                     {"bf16", DType::kBf16},
                                                     {"e4m3", DType::kF8E4M3},
                                                     {"e5m2", DType::kF8E5M2}}));
  kernels::plan::Shape queries = {1};
  queries.insert(queries.end(), options.grid.begin(), options.grid.end());
  kernels::plan::Shape keys = queries;
  if (options.grid.empty()) {
    ASSIGN_OR_RETURN(keys[0], ReadLayout(options, inputs.layout));
    queries[0] = inputs.layout.cu_seqlens_q.back();
  } else if (!options.key_lengths.empty() || !options.key_starts.empty() ||
             !options.page_table.empty() || options.key_rows) {
    return Invalid("--grid has a key for each query, so no flag can place its keys");
  }
  const auto tensor = [&](kernels::plan::Shape rows, int64_t heads) {
    rows.insert(rows.end(), {heads, options.head_size});
    return Tensor{dtype, rows};
  };
  const int32_t kv_heads = options.kv_heads.value_or(options.heads);
  inputs.q = tensor(queries, options.heads);
  inputs.k = inputs.v = tensor(keys, kv_heads);
  if (options.additional_keys != 0) {
    inputs.additional_k = inputs.additional_v = tensor({1, options.additional_keys}, kv_heads);
  }
  return inputs;
}

absl::StatusOr<std::string> Picture(const AttentionInputs& inputs, const ExplainOptions& options) {
  const auto rows = [](const Tensor& tensor) {
    return kernels::plan::ElementsOf(std::span(tensor.shape).first(tensor.shape.size() - 2));
  };
  const int64_t side = std::max(rows(inputs.q), rows(inputs.k) + options.additional_keys);
  const auto fitting = static_cast<int32_t>(std::bit_ceil<uint64_t>(CeilDiv(side, kMostDrawn)));
  const int32_t tile = options.tile.value_or(std::max(4, fitting));
  if (tile < 1 || CeilDiv<int64_t>(side, tile) > 16 * kMostDrawn) {
    return Invalid("--tile must be at least ", std::max<int64_t>(1, CeilDiv(side, 16 * kMostDrawn)),
                   ", not ", tile);
  }
  const kernels::attention::MaskMatrix matrix = {.inputs = inputs,
                                                 .limits = {.plan = {.steps = 1 << 28}}};
  const absl::StatusOr<TileLists> tiles = ExportTiles(matrix, {tile, tile});
  if (absl::IsResourceExhausted(tiles.status())) return "the mask is too large to draw\n";
  RETURN_IF_ERROR(tiles.status());
  if (side > kMostDrawn) return DrawMask(nullptr, *tiles);
  ASSIGN_OR_RETURN(const HostTensor dense, ExportDense(matrix, DType::kBool));
  return DrawMask(&dense, *tiles);
}

std::string Saving(int64_t cells, int64_t without) {
  const double share =
      without == 0 ? 0 : 100 - 100.0 * static_cast<double>(cells) / static_cast<double>(without);
  return absl::StrFormat("%d cells, of which the mask saves %.0f%%", without, share);
}

void Print(const Explanation& e) {
  std::cout << "\n# visible or full, + partial, . hidden or skipped\n\nkernel    "
            << (e.kernel.empty() ? "none" : Cat(e.kernel, " on ", e.architecture)) << '\n';
  for (const KernelVerdict& verdict : e.candidates) {
    if (verdict.kernel == e.kernel) break;
    std::cout << "  not " << verdict.kernel << ": " << verdict.refusal << '\n';
  }
  std::cout
      << absl::StrFormat(
             "plan      %d full and %d partial tiles of up to %dx%d, with %d cells, in %d bytes\n",
             e.full_tiles, e.partial_tiles, e.tile_queries, e.tile_keys, e.tile_cells, e.plan_bytes)
      << "visible   " << e.visible_cells << " cells\n"
      << "padding   " << Saving(e.visible_cells, e.padded_cells) << '\n'
      << "one mask  " << Saving(e.visible_cells, e.dense_cells) << '\n';
}

}  // namespace

absl::Status RunExplain(const Settings& settings, const ExplainOptions& options) {
  service::ExplainCall question = {.gpu = options.gpu};
  ASSIGN_OR_RETURN(question.call.inputs, ReadInputs(options));
  // The device is the call's, so that asking for a GPU that is missing is explained too.
  const std::optional<Device> device = settings.runtime.compute.device;
  question.call.inputs.device = device;
  ASSIGN_OR_RETURN(
      const auto attention,
      kernels::attention::MakeDispatcher({.device = device == Device::kCpu ? device : std::nullopt,
                                          .limits = {.plan = {.steps = 1 << 28, .bytes = 1 << 30}},
                                          .open_gpu = kernels::gpu::OpenGpuAttention}));
  ASSIGN_OR_RETURN(const service::ExplainResult result, service::Answer(*attention, question));
  ASSIGN_OR_RETURN(const std::string picture, Picture(question.call.inputs, options));
  std::cout << picture;
  Print(result.explanation);
  return result.explanation.kernel.empty() ? Unsupported("no kernel can do this")
                                           : absl::OkStatus();
}

}  // namespace sardine::cli
