#include "kernels/cuda/device_weights.h"

#include <algorithm>

#include "base/status.h"
#include "kernels/cuda/band_packing.h"
#include "kernels/synthetic.h"

namespace sardine::kernels::gpu {
namespace {

// Quantized weights go to the device about so many bytes at a time.
constexpr int64_t kBytesAtOnce = 16 << 20;

// Whether one launch can take both.
bool InOneForm(const Piece& a, const Piece& b) {
  const TensorSource& x = a.source.weights;
  const TensorSource& y = b.source.weights;
  if (x.rows != y.rows || a.source.bias.size() != b.source.bias.size()) return false;
  if (!x.coded || !y.coded) return !x.coded && !y.coded;
  return x.coded->coding == y.coded->coding && x.coded->order.empty() == y.coded->order.empty();
}

absl::StatusOr<DeviceRows> ZeroRows(int64_t count, int64_t width, DType dtype, Lease& memory) {
  const auto columns = static_cast<int32_t>(width);
  ASSIGN_OR_RETURN(std::byte * data,
                   memory.AllocateZeros(count * PitchOf(columns) * SizeOf(dtype)));
  return DeviceRows{data, columns, dtype};
}

}  // namespace

absl::StatusOr<DeviceRows> DeviceWeights::LoadPlain(std::span<const Piece> pieces, Lease& memory) {
  const MatrixSource& first = pieces.front().source;
  const int64_t rows = first.weights.rows;
  const int64_t outputs = first.outputs();
  const int parts = first.gated ? 2 : 1;
  ASSIGN_OR_RETURN(const DeviceRows weights,
                   ZeroRows(std::ssize(pieces) * rows, first.weights.columns, dtype_, memory));
  for (int64_t i = 0; i < std::ssize(pieces); ++i) {
    for (int part = 0; part < parts; ++part) {
      DeviceRows to = weights;
      to.data = reinterpret_cast<std::byte*>(weights.Row<uint16_t>(i * rows + part));
      RETURN_IF_ERROR(transfer_.Send(pieces[i].source.weights, part * outputs, outputs, to, parts));
    }
  }
  return weights;
}

absl::StatusOr<DeviceRows> DeviceWeights::LoadCoded(std::span<const Piece> pieces,
                                                    const BandShape& shape, Lease& memory) {
  const TensorSource& tensor = pieces.front().source.weights;
  const auto bands = static_cast<int32_t>(CeilDiv(tensor.rows, kBandRows));
  const auto at_once = static_cast<int32_t>(CeilDiv(kBytesAtOnce, shape.Bytes()));
  ASSIGN_OR_RETURN(std::byte * data, memory.Allocate(std::ssize(pieces) * bands * shape.Bytes()));
  std::vector<std::byte> bytes;
  for (int64_t i = 0; i < std::ssize(pieces); ++i) {
    const MatrixSource& source = pieces[i].source;
    SARDINE_CHECK(source.weights.coded);
    for (int32_t first = 0; first < bands; first += at_once) {
      const Range some = {first, std::min(bands, first + at_once)};
      bytes.assign(some.size() * shape.Bytes(), {});
      RETURN_IF_ERROR(
          PackBands(*source.weights.coded, shape, source.outputs(), source.gated, some, bytes));
      RETURN_IF_ERROR(transfer_.SendBytes(bytes, data + (i * bands + first) * shape.Bytes()));
    }
  }
  return DeviceRows{data, static_cast<int32_t>(tensor.columns), DType::kInt8};
}

absl::StatusOr<const int32_t*> DeviceWeights::LoadOrders(std::span<const Piece> pieces,
                                                         Lease& memory) {
  std::vector<int32_t> orders;
  for (const Piece& piece : pieces) {
    const std::optional<CodedSource>& coded = piece.source.weights.coded;
    if (coded) orders.insert(orders.end(), coded->order.begin(), coded->order.end());
  }
  if (orders.empty()) return nullptr;
  ASSIGN_OR_RETURN(std::byte * data, memory.Allocate(BytesIn(orders)));
  RETURN_IF_ERROR(transfer_.SendBytes(std::as_bytes(std::span(orders)), data));
  return reinterpret_cast<const int32_t*>(data);
}

absl::StatusOr<const float*> DeviceWeights::LoadBiases(std::span<const Piece> pieces,
                                                       Lease& memory) {
  const MatrixSource& first = pieces.front().source;
  if (first.bias.empty()) return nullptr;
  const auto rows = static_cast<int>(first.weights.rows);
  const int outputs = first.outputs();
  const int parts = rows / outputs;
  std::vector<float> values;
  for (const Piece& piece : pieces) {
    for (int i = 0; i < rows; ++i)
      values.push_back(piece.source.bias[i % parts * outputs + i / parts]);
  }
  ASSIGN_OR_RETURN(const DeviceRows biases,
                   ZeroRows(std::ssize(pieces), rows, DType::kF32, memory));
  RETURN_IF_ERROR(
      transfer_.Send(TensorOf(values, rows, DType::kF32), 0, std::ssize(pieces), biases));
  return biases.Row<float>(0);
}

absl::StatusOr<MatmulArgs> DeviceWeights::LoadPieces(std::span<const Piece> pieces, Lease& memory) {
  const MatrixSource& first = pieces.front().source;
  const int64_t rows = first.weights.rows;
  if (rows > kMaxWeightRows) {
    return Unsupported("a matrix has ", rows, " rows, and the limit on a GPU is ", kMaxWeightRows);
  }
  MatmulArgs args = {.weight_rows = static_cast<int32_t>(rows),
                     .first_output = pieces.front().first_output,
                     .multiplies = pieces.front().multiplies,
                     .gated = first.gated,
                     .activation = first.activation,
                     .cap = first.cap,
                     .matrices = static_cast<int32_t>(pieces.size())};
  if (const std::optional<CodedSource>& coded = first.weights.coded) {
    args.bands = {coded->coding,
                  static_cast<int32_t>(CeilDiv(first.weights.columns, kQuantizedGroup))};
    args.fp8 = context_.paths().fp8_products && coded->coding.takes_fp8_products();
  }
  args.hopper = context_.paths().hopper_products && (args.fp8 || !args.quantized());
  ASSIGN_OR_RETURN(args.weights, args.quantized() ? LoadCoded(pieces, args.bands, memory)
                                                  : LoadPlain(pieces, memory));
  ASSIGN_OR_RETURN(args.order, LoadOrders(pieces, memory));
  ASSIGN_OR_RETURN(args.bias, LoadBiases(pieces, memory));
  return args;
}

absl::StatusOr<std::vector<MatmulArgs>> DeviceWeights::Load(std::span<const MatrixSource> sources,
                                                            Lease& memory) {
  std::vector<std::vector<Piece>> all;
  std::ranges::transform(sources, std::back_inserter(all), PiecesOf);
  std::vector<MatmulArgs> products;
  for (auto first = all.begin(); first != all.end();) {
    const auto end = std::find_if_not(first, all.end(), [first](const std::vector<Piece>& other) {
      return std::ranges::equal(*first, other, InOneForm);
    });
    for (size_t i = 0; i < first->size(); ++i) {
      std::vector<Piece> run;
      for (auto matrix = first; matrix != end; ++matrix) run.push_back((*matrix)[i]);
      ASSIGN_OR_RETURN(products.emplace_back(), LoadPieces(run, memory));
      products.back().first_matrix = static_cast<int32_t>(first - all.begin());
    }
    first = end;
  }
  return products;
}

absl::StatusOr<Owned<Matrix>> DeviceWeights::LoadMatrix(const MatrixSource& source) {
  Lease memory(context_);
  DeviceMatrix matrix = {{static_cast<int>(source.weights.columns), source.outputs(), source.site},
                         static_cast<int>(source.weights.rows)};
  ASSIGN_OR_RETURN(matrix.pieces, Load({&source, 1}, memory));
  const Split split =
      SplitFor(source.whole_rows > 0 ? source.whole_rows : matrix.rows, matrix.inputs);
  for (MatmulArgs& piece : matrix.pieces) piece.split = split;
  return Owned<Matrix>(std::move(matrix), std::move(memory));
}

absl::StatusOr<Owned<Experts>> DeviceWeights::LoadExperts(const ExpertsSource& source) {
  const auto count = static_cast<int>(source.gate_up.size());
  const int chosen = source.routing.chosen;
  SARDINE_CHECK(chosen > 0 && chosen <= count && std::ssize(source.down) == count);
  if (count > kMaxExperts) {
    return Unsupported("a layer has ", count, " experts, and the limit on a GPU is ", kMaxExperts);
  }
  Lease memory(context_);
  DeviceExperts experts = {{count, source.routing, source.bias, source.scales}};
  experts.shares = source.shares;
  ASSIGN_OR_RETURN(experts.lists, ListsOf(int64_t{source.max_rows} * chosen));
  ASSIGN_OR_RETURN(experts.gate_up, Load(source.gate_up, memory));
  ASSIGN_OR_RETURN(experts.down, Load(source.down, memory));
  return Owned<Experts>(std::move(experts), std::move(memory));
}

absl::StatusOr<Owned<HeadMatrices>> DeviceWeights::LoadByHead(std::span<const MatrixSource> sources,
                                                              int max_rows) {
  Lease memory(context_);
  DeviceHeads heads = {ShapeOfHeads(sources)};
  ASSIGN_OR_RETURN(heads.lists, ListsOf(int64_t{max_rows} * heads.heads));
  ASSIGN_OR_RETURN(heads.products, Load(sources, memory));
  return Owned<HeadMatrices>(std::move(heads), std::move(memory));
}

absl::StatusOr<std::shared_ptr<const RouteLists>> DeviceWeights::ListsOf(int64_t size) {
  if (auto longest = longest_lists_.lock(); longest && longest->size >= size) return longest;
  struct HeldLists : RouteLists {
    Lease memory;
  };
  Lease memory(context_);
  ASSIGN_OR_RETURN(std::byte * routes, memory.Allocate(size * int64_t{sizeof(Route)}));
  ASSIGN_OR_RETURN(std::byte * tiles, memory.Allocate(size * int64_t{sizeof(RowTile)}));
  const RouteLists view = {reinterpret_cast<Route*>(routes), reinterpret_cast<RowTile*>(tiles),
                           size};
  std::shared_ptr<const RouteLists> lists =
      std::make_shared<HeldLists>(HeldLists{view, std::move(memory)});
  longest_lists_ = lists;
  return lists;
}

}  // namespace sardine::kernels::gpu
