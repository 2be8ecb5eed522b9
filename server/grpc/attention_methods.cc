#include "server/grpc/attention_methods.h"

#include <algorithm>

#include "base/status.h"
#include "kernels/plan/tensors.h"
#include "server/service/attention_calls.h"

namespace sardine::rpc {
namespace {

using Integers = google::protobuf::RepeatedField<int32_t>;

// The contract's enums are in the library's order, and its types start at 1.
static_assert(v1::DTYPE_BOOL == static_cast<int>(DType::kBool) + 1);
static_assert(v1::CAUSAL_OFFSETS == static_cast<int>(Causal::kOffsets));
static_assert(v1::Pack::FORM_ID_MASK == static_cast<int>(PackForm::kIdMask));

std::vector<int32_t> Vector(const Integers& values) { return {values.begin(), values.end()}; }

void Set(Integers* to, const std::vector<int32_t>& values) {
  to->Add(values.begin(), values.end());
}

kernels::plan::TileShape FromProto(const v1::TileSize& size) {
  const TileLists fallback;
  return {size.has_queries() ? size.queries() : fallback.tile_queries,
          size.has_keys() ? size.keys() : fallback.tile_keys};
}

// Reads a request, and keeps the first error. What it gives refers to the request.
class Reader {
 public:
  const absl::Status& status() const { return status_; }

  std::optional<DType> Type(std::string_view name, v1::DType dtype) {
    if (!v1::DType_IsValid(dtype)) status_.Update(Invalid(name, " is no known type: ", dtype));
    if (!status_.ok() || dtype == v1::DTYPE_UNSPECIFIED) return std::nullopt;
    return static_cast<DType>(dtype - 1);
  }

  service::AttendCall Call(const v1::AttendRequest& request) {
    service::AttendCall call = {.inputs = Inputs(request), .alibi = request.alibi()};
    if (request.has_pack()) status_.Update(ReadPack(request.pack(), call.pack));
    for (const v1::AttendResponse& part : request.merge_with()) {
      call.merge_with.push_back(
          {View("merge_with.output", part.output()), View("merge_with.lse", part.lse())});
      if (call.merge_with.size() <= kMaxParts) continue;
      status_.Update(Invalid("merge_with has more than ", kMaxParts, " parts"));
      break;
    }
    return call;
  }

 private:
  static constexpr size_t kMaxParts = 1024;

  Tensor View(std::string_view name, const v1::Tensor& tensor) {
    status_.Update(kernels::plan::CheckShape(
        name, {tensor.shape().data(), static_cast<size_t>(tensor.shape_size())}));
    if (!status_.ok()) return {};
    const std::optional<DType> dtype = Type(Cat(name, ".dtype"), tensor.dtype());
    const Tensor view = {dtype.value_or(DType::kF32),
                         {tensor.shape().begin(), tensor.shape().end()},
                         std::as_bytes(std::span(tensor.data()))};
    if (!dtype && !view.absent()) status_.Update(Invalid(name, ".dtype is not set"));
    return view;
  }

  TileLists Lists(const v1::TileLists& lists) {
    const kernels::plan::TileShape tile = FromProto(lists.tile());
    TileLists out = {tile.queries,
                     tile.keys,
                     {},
                     Vector(lists.kv_num_blocks()),
                     Vector(lists.kv_indices()),
                     Vector(lists.full_kv_num_blocks()),
                     Vector(lists.full_kv_indices())};
    if (lists.shape_size() == std::ssize(out.shape)) {
      std::copy(lists.shape().begin(), lists.shape().end(), out.shape.begin());
    } else {
      status_.Update(Invalid("mask.tiles.shape must have 4 entries, not ", lists.shape_size()));
    }
    return out;
  }

  Mask ReadMask(const v1::Mask& mask) {
    if (!v1::Causal_IsValid(mask.causal())) {
      status_.Update(Invalid("mask.causal is no known alignment: ", mask.causal()));
    }
    Mask out = {.causal = static_cast<Causal>(mask.causal()),
                .offsets = Vector(mask.offsets()),
                .window = mask.window(),
                .chunk = mask.chunk(),
                .sink_tokens = mask.sink_tokens(),
                .dense = View("mask.dense", mask.dense())};
    if (mask.has_left()) out.left = mask.left();
    if (mask.has_right()) out.right = mask.right();
    if (mask.has_tiles()) out.tiles = Lists(mask.tiles());
    for (const v1::NeighborhoodAxis& axis : mask.neighborhood()) {
      out.neighborhood.push_back(
          {axis.has_kernel() ? axis.kernel() : -1, axis.has_stride() ? axis.stride() : 1,
           axis.has_dilation() ? axis.dilation() : 1, axis.causal(), axis.extent()});
    }
    return out;
  }

  std::optional<Device> ReadDevice(const std::string& name) {
    if (name == "cpu") return Device::kCpu;
    if (name == "cuda") return Device::kCuda;
    if (!name.empty()) status_.Update(Invalid("device must be cpu or cuda, not ", Quote(name)));
    return std::nullopt;
  }

  AttentionInputs Inputs(const v1::AttendRequest& in) {
    return {.q = View("q", in.q()),
            .k = View("k", in.k()),
            .v = View("v", in.v()),
            .layout = {.cu_seqlens_q = Vector(in.cu_seqlens_q()),
                       .cu_seqlens_k = Vector(in.cu_seqlens_k()),
                       .key_starts = Vector(in.key_starts()),
                       .page_table = Vector(in.page_table()),
                       .page_size = in.page_size(),
                       .key_lengths = Vector(in.key_lengths())},
            .mask = ReadMask(in.mask()),
            .additional_k = View("additional_k", in.additional_k()),
            .additional_v = View("additional_v", in.additional_v()),
            .scale = in.has_scale() ? std::optional(in.scale()) : std::nullopt,
            .softcap = in.softcap(),
            .bias = View("bias", in.bias()),
            .dropout = {in.dropout().rate(), in.dropout().seed(), in.dropout().offset()},
            .alibi_slopes = View("alibi_slopes", in.alibi_slopes()),
            .sinks = View("sinks", in.sinks()),
            .q_scale = View("q_scale", in.q_scale()),
            .k_scale = View("k_scale", in.k_scale()),
            .v_scale = View("v_scale", in.v_scale()),
            .output_dtype = Type("output_dtype", in.output_dtype()),
            .device = ReadDevice(in.device()),
            .kernel = in.kernel()};
  }

  static absl::Status ReadPack(const v1::Pack& pack, std::optional<Pack>& out) {
    if (!v1::Pack::Form_IsValid(pack.form()))
      return Invalid("pack.form is no known form: ", pack.form());
    std::vector<std::vector<int32_t>> rows;
    for (const v1::Pack::Row& row : pack.rows()) rows.push_back(Vector(row.values()));
    const absl::StatusOr<Pack> made =
        Pack::From(static_cast<PackForm>(pack.form()), rows, pack.width());
    if (!made.ok()) return Annotate(made.status(), "pack");
    out = *made;
    return pack.has_context() ? Annotate(made->CheckContext(pack.context()), "pack")
                              : absl::OkStatus();
  }

  absl::Status status_;
};

void Write(const HostTensor& tensor, v1::Tensor& out) {
  out.set_dtype(static_cast<v1::DType>(static_cast<int>(tensor.dtype) + 1));
  out.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
  out.mutable_data()->append(reinterpret_cast<const char*>(tensor.data.data()), tensor.data.size());
}

void Write(kernels::plan::TileShape tile, v1::TileSize& out) {
  out.set_queries(tile.queries);
  out.set_keys(tile.keys);
}

void Write(const TileLists& lists, v1::TileLists& out) {
  Write({lists.tile_queries, lists.tile_keys}, *out.mutable_tile());
  out.mutable_shape()->Add(lists.shape.begin(), lists.shape.end());
  Set(out.mutable_kv_num_blocks(), lists.kv_num_blocks);
  Set(out.mutable_kv_indices(), lists.kv_indices);
  Set(out.mutable_full_kv_num_blocks(), lists.full_kv_num_blocks);
  Set(out.mutable_full_kv_indices(), lists.full_kv_indices);
}

void Write(const Pack& pack, int32_t boundaries_before, v1::PackDescription& out) {
  Set(out.mutable_cu_seqlens(), pack.cu_seqlens());
  Set(out.mutable_lengths(), pack.Lengths());
  out.set_longest(pack.longest());
  Set(out.mutable_indices(), pack.Indices());
  Set(out.mutable_document_ids(), pack.DocumentIds());
  Set(out.mutable_position_ids(), pack.PositionIds());
  Set(out.mutable_boundaries(), pack.Boundaries(boundaries_before));
}

void Write(const Explanation& explanation, v1::ExplainResponse& out) {
  out.set_kernel(explanation.kernel);
  out.set_architecture(explanation.architecture);
  for (const KernelVerdict& verdict : explanation.candidates) {
    v1::ExplainResponse::Candidate& candidate = *out.add_candidates();
    candidate.set_kernel(verdict.kernel);
    candidate.set_refusal(verdict.refusal);
  }
  Write({explanation.tile_queries, explanation.tile_keys}, *out.mutable_tile());
  out.set_over_limit(explanation.over_limit);
  out.set_full_tiles(explanation.full_tiles);
  out.set_partial_tiles(explanation.partial_tiles);
  out.set_plan_bytes(explanation.plan_bytes);
  out.set_visible_cells(explanation.visible_cells);
  out.set_tile_cells(explanation.tile_cells);
  out.set_padded_cells(explanation.padded_cells);
  out.set_dense_cells(explanation.dense_cells);
}

}  // namespace

absl::StatusOr<v1::AttendResponse> Answer(Attention& attention, const v1::AttendRequest& request,
                                          const Proceed& proceed) {
  Reader reader;
  const service::AttendCall call = reader.Call(request);
  RETURN_IF_ERROR(reader.status());
  ASSIGN_OR_RETURN(const AttentionResult result, Answer(attention, call, proceed));
  v1::AttendResponse response;
  Write(result.output, *response.mutable_output());
  Write(result.lse, *response.mutable_lse());
  return response;
}

absl::StatusOr<v1::ExplainResponse> Answer(Attention& attention, const v1::ExplainRequest& request,
                                           const Proceed& /*proceed*/) {
  Reader reader;
  service::ExplainCall question = {.call = reader.Call(request.call()),
                                   .dense = reader.Type("dense", request.dense())};
  RETURN_IF_ERROR(reader.status());
  if (request.has_gpu()) question.gpu = request.gpu();
  if (request.has_tiles()) question.tiles = FromProto(request.tiles());
  ASSIGN_OR_RETURN(const service::ExplainResult result, Answer(attention, question));
  v1::ExplainResponse response;
  Write(result.explanation, response);
  const int32_t before = request.has_boundaries_before() ? request.boundaries_before() : INT32_MAX;
  if (question.call.pack) Write(*question.call.pack, before, *response.mutable_pack());
  if (result.dense) Write(*result.dense, *response.mutable_dense());
  if (result.tiles) Write(*result.tiles, *response.mutable_tiles());
  return response;
}

}  // namespace sardine::rpc
