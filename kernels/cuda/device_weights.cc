#include "kernels/cuda/device_weights.h"

#include <algorithm>
#include <future>
#include <thread>

#include "base/status.h"
#include "kernels/cuda/quantized_blocks.h"
#include "kernels/synthetic.h"

namespace sardine::kernels::gpu {
namespace {

// Quantized weights go to the device about so many bytes at a time.
constexpr int64_t kQuantizedPieceBytes = 16 << 20;
constexpr int64_t kLeastBytesForAThread = 64 << 10;
constexpr int64_t kMostQuantizingThreads = 16;

// Puts one row of a band into its blocks, which start as zeros.
template <int Bits>
void PlaceRow(int row, const int8_t* values, std::span<const float> scales, uint32_t* blocks) {
  constexpr QuantizedBlock kBlock = {Bits};
  for (const float& scale : scales) {
    for (int input = 0; input < kQuantizedGroup; ++input) {
      const QuantizedBlock::Place place = kBlock.PlaceOf(row, input);
      blocks[place.word] |= (static_cast<uint8_t>(*values++) & ((1U << Bits) - 1)) << place.shift;
    }
    uint16_t stored = 0;
    Narrow(&scale, 1, DType::kBf16, &stored);
    blocks[kBlock.ValueBytes() / 4 + row / 2] |= uint32_t{stored} << row % 2 * 16;
    blocks += kBlock.Bytes() / 4;
  }
}

// `to` starts as zeros.
absl::Status QuantizeBands(const MatrixSource& source, Range bands, uint32_t* to) {
  const TensorSource& tensor = source.weights;
  const QuantizedBlock layout = QuantizedBlock::Of(source.quantization);
  const auto width = static_cast<int>(tensor.columns);
  const int parts = source.gated ? 2 : 1;
  const int64_t outputs = source.outputs();
  const int64_t row_bytes = int64_t{width} * SizeOf(tensor.dtype);
  std::vector<std::byte> stored(kBandRows * row_bytes);
  std::vector<float> wide(width);
  std::vector<int8_t> values(RoundUp(width, kQuantizedGroup));
  std::vector<float> scales(CeilDiv(width, kQuantizedGroup));
  for (int64_t band = bands.begin; band < bands.end; ++band) {
    const int64_t first = band * kBandRows / parts;
    const auto count = static_cast<int>(std::min<int64_t>(kBandRows / parts, outputs - first));
    for (int part = 0; part < parts; ++part) {
      RETURN_IF_ERROR(tensor.read(part * outputs + first, count, stored.data()));
      for (int i = 0; i < count; ++i) {
        Widen(tensor.dtype, &stored[i * row_bytes], width, wide.data());
        QuantizeRow(source.quantization, wide, values.data(), scales.data());
        (layout.bits == 4 ? PlaceRow<4> : PlaceRow<8>)(i * parts + part, values.data(), scales, to);
      }
    }
    to += layout.Offset(1, 0, width) / 4;
  }
  return absl::OkStatus();
}

absl::Status QuantizeOnThreads(const MatrixSource& source, Range bands, std::span<uint32_t> to) {
  const int64_t cores = std::thread::hardware_concurrency();
  const int64_t threads = std::max<int64_t>(
      1, std::min({cores, kMostQuantizingThreads, BytesIn(to) / kLeastBytesForAThread}));
  const auto each = static_cast<int>(CeilDiv<int64_t>(bands.size(), threads));
  std::vector<std::future<absl::Status>> shares;
  for (int first = bands.begin; first < bands.end; first += each) {
    // A share that can have no thread is deferred, and run by the wait below.
    shares.push_back(std::async(std::launch::async | std::launch::deferred, QuantizeBands,
                                std::cref(source), bands.Intersect({first, first + each}),
                                &to[to.size() / bands.size() * (first - bands.begin)]));
  }
  absl::Status status;
  for (std::future<absl::Status>& share : shares) status.Update(share.get());
  return status;
}

absl::StatusOr<DeviceRows> ZeroRows(int64_t count, int64_t width, DType dtype, Lease& memory) {
  const auto columns = static_cast<int32_t>(width);
  ASSIGN_OR_RETURN(std::byte * data,
                   memory.AllocateZeros(count * PitchOf(columns) * SizeOf(dtype)));
  return DeviceRows{data, columns, dtype};
}

}  // namespace

absl::StatusOr<DeviceRows> DeviceWeights::LoadPlain(std::span<const MatrixSource> sources,
                                                    Lease& memory) {
  const MatrixSource& first = sources.front();
  const int64_t rows = first.weights.rows;
  const int64_t outputs = first.outputs();
  const int parts = first.gated ? 2 : 1;
  ASSIGN_OR_RETURN(const DeviceRows weights,
                   ZeroRows(std::ssize(sources) * rows, first.weights.columns, dtype_, memory));
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    for (int part = 0; part < parts; ++part) {
      DeviceRows to = weights;
      to.data = reinterpret_cast<std::byte*>(weights.Row<uint16_t>(i * rows + part));
      RETURN_IF_ERROR(transfer_.Send(sources[i].weights, part * outputs, outputs, to, parts));
    }
  }
  return weights;
}

absl::StatusOr<DeviceRows> DeviceWeights::LoadQuantized(std::span<const MatrixSource> sources,
                                                        Lease& memory) {
  const TensorSource& shape = sources.front().weights;
  const auto width = static_cast<int32_t>(shape.columns);
  const auto bands = static_cast<int32_t>(CeilDiv(shape.rows, kBandRows));
  const int64_t band_bytes = QuantizedBlock::Of(sources.front().quantization).Offset(1, 0, width);
  const auto at_once = static_cast<int32_t>(CeilDiv(kQuantizedPieceBytes, band_bytes));
  ASSIGN_OR_RETURN(std::byte * data, memory.Allocate(std::ssize(sources) * bands * band_bytes));
  std::vector<uint32_t> words;
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    for (int32_t first = 0; first < bands; first += at_once) {
      const Range piece = {first, std::min(bands, first + at_once)};
      words.assign(piece.size() * band_bytes / 4, 0);
      RETURN_IF_ERROR(QuantizeOnThreads(sources[i], piece, words));
      RETURN_IF_ERROR(transfer_.SendBytes(std::as_bytes(std::span(words)),
                                          data + (i * bands + first) * band_bytes));
    }
  }
  return DeviceRows{data, width, DType::kInt8};
}

absl::StatusOr<MatmulArgs> DeviceWeights::Load(std::span<const MatrixSource> sources,
                                               Lease& memory) {
  const MatrixSource& first = sources.front();
  const int64_t rows = first.weights.rows;
  if (rows > kMaxWeightRows) {
    return Unsupported("a matrix has ", rows, " rows, and the limit on a GPU is ", kMaxWeightRows);
  }
  for (const MatrixSource& source : sources) {
    SARDINE_CHECK(source.weights.rows == rows && source.weights.columns == first.weights.columns &&
                  source.quantization == first.quantization);
  }
  const bool plain = first.quantization == Quantization::kNone;
  ASSIGN_OR_RETURN(const DeviceRows weights,
                   plain ? LoadPlain(sources, memory) : LoadQuantized(sources, memory));
  return MatmulArgs{.weights = weights,
                    .weight_rows = static_cast<int32_t>(rows),
                    .quantization = first.quantization,
                    .gated = first.gated,
                    .activation = first.activation,
                    .cap = first.cap};
}

absl::StatusOr<Owned<Matrix>> DeviceWeights::LoadMatrix(const MatrixSource& source) {
  Lease memory(context_);
  ASSIGN_OR_RETURN(MatmulArgs args, Load({&source, 1}, memory));
  const int outputs = source.outputs();
  if (!source.bias.empty()) {
    const int rows = args.weight_rows;
    const int parts = rows / outputs;
    std::vector<float> values(rows);
    for (int i = 0; i < rows; ++i) values[i] = source.bias[i % parts * outputs + i / parts];
    ASSIGN_OR_RETURN(const DeviceRows bias, ZeroRows(1, rows, DType::kF32, memory));
    RETURN_IF_ERROR(transfer_.Send(TensorOf(values, rows, DType::kF32), 0, 1, bias));
    args.bias = bias.Row<float>(0);
  }
  return Owned<Matrix>(DeviceMatrix{{args.weights.width, outputs}, args}, std::move(memory));
}

absl::StatusOr<Owned<Experts>> DeviceWeights::LoadExperts(const ExpertsSource& source) {
  const auto count = static_cast<int>(source.gate_up.size());
  SARDINE_CHECK(source.chosen > 0 && source.chosen <= count && std::ssize(source.down) == count);
  if (count > kMaxExperts) {
    return Unsupported("a layer has ", count, " experts, and the limit on a GPU is ", kMaxExperts);
  }
  Lease memory(context_);
  DeviceExperts experts = {{count, source.chosen, source.renormalize}};
  ASSIGN_OR_RETURN(experts.lists, ListsOf(int64_t{source.max_rows} * source.chosen));
  ASSIGN_OR_RETURN(experts.gate_up, Load(source.gate_up, memory));
  ASSIGN_OR_RETURN(experts.down, Load(source.down, memory));
  return Owned<Experts>(std::move(experts), std::move(memory));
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
