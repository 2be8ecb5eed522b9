#include "kernels/cpu/simd/packed_matrix.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <utility>
#include <vector>

#include "base/integers.h"
#include "base/status.h"
#include "kernels/pieces.h"

namespace sardine::kernels::cpu {
namespace {

constexpr int64_t kBytesPerTask = 128 << 10;

// Where a panel's column `column`, of 2 * lanes, lies among the elements for one input.
int SlotOf(const PackedMatrix& matrix, int column) {
  if (matrix.dtype != DType::kBf16) return column;
  return 2 * (column % matrix.lanes) + column / matrix.lanes;
}

template <typename T>
void Scatter(const std::byte* row, int count, int stride, std::byte* out) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(out + i * stride * sizeof(T), row + i * sizeof(T), sizeof(T));
  }
}

template <typename T>
void Gather(const std::byte* in, int count, int stride, std::byte* row) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(row + i * sizeof(T), in + i * stride * sizeof(T), sizeof(T));
  }
}

// A thread's room for the rows that it has read, and for one on its way to int16.
struct PackBuffers {
  std::vector<std::byte> stored;
  std::optional<CodedRows> coded;
  std::vector<int16_t> int16_values;
  std::vector<float> scales;
};

// One block of one column of a panel in int16.
struct Int16Place {
  Int16Place(const PackedMatrix& matrix, int column, int block)
      : count(std::min(kInt16Block, matrix.inputs - block * kInt16Block)),
        pairs(CeilDiv(count, 2)),
        values(block * Int16BlockBytes(matrix.lanes) + 4 * column),
        scale(block * Int16BlockBytes(matrix.lanes) + pairs * 8 * matrix.lanes +
              column % matrix.lanes * 4 + column / matrix.lanes * 2) {}

  int count;
  int pairs;
  int64_t values;  // These two are in bytes, from the start of the panel.
  int64_t scale;
};

void PackInt16(const std::byte* stored, const PackedMatrix& matrix, int column, RoundInt16Row round,
               PackBuffers& buffers, std::byte* panel) {
  const int blocks = CeilDiv(matrix.inputs, kInt16Block);
  buffers.int16_values.resize(int64_t{blocks} * kInt16Block);
  buffers.scales.resize(blocks);
  round(matrix.dtype, stored, matrix.inputs, buffers.int16_values.data(), buffers.scales.data());
  for (int block = 0; block < blocks; ++block) {
    const Int16Place place(matrix, column, block);
    const int16_t* values = &buffers.int16_values[int64_t{block} * kInt16Block];
    Scatter<uint32_t>(reinterpret_cast<const std::byte*>(values), place.pairs, 2 * matrix.lanes,
                      panel + place.values);
    Narrow(&buffers.scales[block], 1, DType::kBf16, panel + place.scale);
  }
}

void UnpackInt16(const PackedMatrix& matrix, const std::byte* panel, int column, float* out) {
  std::array<int16_t, kInt16Block> values;
  for (int block = 0; block < CeilDiv(matrix.inputs, kInt16Block); ++block) {
    const Int16Place place(matrix, column, block);
    Gather<uint32_t>(panel + place.values, place.pairs, 2 * matrix.lanes,
                     reinterpret_cast<std::byte*>(values.data()));
    float scale = 0;
    Widen(DType::kBf16, panel + place.scale, 1, &scale);
    for (int i = 0; i < place.count; ++i) *out++ = static_cast<float>(values[i]) * scale;
  }
}

// A panel at a time, which stays in the cache until it is whole.
absl::Status PackCodedPanels(const CodedSource& source, const PackedMatrix& matrix, Range panels,
                             int half, PackBuffers& buffers, std::byte* data) {
  const int per_panel = matrix.OutputsPerPanel();
  if (!buffers.coded) buffers.coded.emplace(matrix.coding, matrix.inputs, per_panel);
  const CodedRows& rows = *buffers.coded;
  for (int panel = panels.begin; panel < panels.end; ++panel) {
    const int count = std::min(per_panel, matrix.outputs - panel * per_panel);
    RETURN_IF_ERROR(source.read(half * matrix.outputs + panel * per_panel, rows.First(count)));
    for (int i = 0; i < count; ++i) {
      PackColumn(matrix.CodedShape(), rows[i], half * matrix.lanes + i,
                 data + (panel - panels.begin) * matrix.PanelBytes());
    }
  }
  return absl::OkStatus();
}

void UnpackCoded(const PackedMatrix& matrix, const std::byte* panel, int column, float* out) {
  const CodedRows rows(matrix.coding, matrix.inputs, 1);
  UnpackColumn(matrix.CodedShape(), panel, column, rows[0]);
  DecodeRow(matrix.coding, rows[0], matrix.order, std::span(out, matrix.inputs));
}

// Packs the outputs of `panels`, of which the first is at `data`. `half` is 1 for the up projection
// of a gated matrix, else 0.
absl::Status PackPanels(const MatrixSource& source, const PackedMatrix& matrix, Range panels,
                        int half, RoundInt16Row round, PackBuffers& buffers, std::byte* data) {
  if (const std::optional<CodedSource>& coded = source.weights.coded) {
    return PackCodedPanels(*coded, matrix, panels, half, buffers, data);
  }
  const int per_panel = matrix.OutputsPerPanel();
  const int first = panels.begin * per_panel;
  const int count = std::min(matrix.outputs, panels.end * per_panel) - first;
  const int size = SizeOf(matrix.dtype);
  const int64_t row_bytes = int64_t{matrix.inputs} * size;
  buffers.stored.resize(count * row_bytes);
  RETURN_IF_ERROR(source.weights.read(half * matrix.outputs + first, count, buffers.stored.data()));
  for (int i = 0; i < count; ++i) {
    const std::byte* row = &buffers.stored[i * row_bytes];
    const int column = half * matrix.lanes + i % per_panel;
    std::byte* panel = data + i / per_panel * matrix.PanelBytes();
    if (matrix.in_int16()) {
      PackInt16(row, matrix, column, round, buffers, panel);
    } else {
      const auto scatter = size == 2 ? Scatter<uint16_t> : Scatter<float>;
      scatter(row, matrix.inputs, 2 * matrix.lanes, panel + SlotOf(matrix, column) * size);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<const float*> PackBias(const MatrixSource& source, const PackedMatrix& matrix,
                                      Arena::Lease& memory) {
  if (source.bias.empty()) return nullptr;
  ASSIGN_OR_RETURN(float* bias, memory.Allocate<float>(matrix.panels * 2 * matrix.lanes));
  const int per_panel = matrix.OutputsPerPanel();
  for (int row = 0; row < std::ssize(source.bias); ++row) {
    const int output = row % matrix.outputs;
    const int column = row / matrix.outputs * matrix.lanes + output % per_panel;
    bias[output / per_panel * 2 * matrix.lanes + column] = source.bias[row];
  }
  return bias;
}

// All of a piece but its panels.
absl::StatusOr<PackedMatrix> FormOf(const Piece& piece, int lanes, Arena::Lease& memory) {
  using Form = PackedMatrix::Form;
  const MatrixSource& source = piece.source;
  PackedMatrix matrix;
  matrix.inputs = static_cast<int>(source.weights.columns);
  matrix.outputs = source.outputs();
  matrix.dtype = source.weights.dtype;
  if (source.quantization == Quantization::kInt16) matrix.form = Form::kInt16;
  if (const std::optional<CodedSource>& coded = source.weights.coded) {
    matrix.form = coded->coding.levels == Levels::kE4M3 ? Form::kFp8Codes : Form::kIntegerCodes;
    matrix.coding = coded->coding;
    if (!coded->order.empty()) {
      ASSIGN_OR_RETURN(int32_t* order, memory.Allocate<int32_t>(matrix.inputs));
      matrix.order = {order, std::ranges::copy(coded->order, order).out};
    }
  }
  matrix.first_output = piece.first_output;
  matrix.multiplies = piece.multiplies;
  matrix.gated = source.gated;
  matrix.activation = source.activation;
  matrix.cap = source.cap;
  matrix.lanes = lanes;
  matrix.panels = CeilDiv(matrix.outputs, matrix.OutputsPerPanel());
  ASSIGN_OR_RETURN(matrix.bias, PackBias(source, matrix, memory));
  return matrix;
}

PackedMatrix PartOf(PackedMatrix matrix, Range panels, const std::byte* data) {
  const int before = std::min(matrix.outputs, panels.begin * matrix.OutputsPerPanel());
  matrix.first_output += before;
  matrix.outputs = std::min(matrix.outputs - before, panels.size() * matrix.OutputsPerPanel());
  matrix.panels = panels.size();
  matrix.data = data;
  if (matrix.bias != nullptr) matrix.bias += panels.begin * 2 * matrix.lanes;
  return matrix;
}

absl::StatusOr<PackedPiece> PackPiece(const Piece& piece, int lanes, RoundInt16Row round,
                                      NodeMemory::Lease& memory, ThreadPool& pool) {
  ASSIGN_OR_RETURN(const PackedMatrix matrix, FormOf(piece, lanes, memory.common()));
  const int64_t panel_bytes = matrix.PanelBytes();
  ASSIGN_OR_RETURN(const auto blocks, memory.AllocateInShares(matrix.panels, panel_bytes));
  const auto per_task = static_cast<int>(CeilDiv(kBytesPerTask, panel_bytes));
  PackedPiece packed = {.panels = matrix.panels};
  std::vector<std::pair<Range, std::byte*>> tasks;
  Range own;
  for (const std::span<std::byte> block : blocks) {
    own = {own.end, own.end + static_cast<int>(std::ssize(block) / panel_bytes)};
    packed.parts.push_back(PartOf(matrix, own, block.data()));
    for (int first = own.begin; first < own.end; first += per_task) {
      tasks.emplace_back(own.Intersect({first, first + per_task}),
                         &block[(first - own.begin) * panel_bytes]);
    }
  }
  std::vector<PackBuffers> buffers(pool.threads());
  std::vector<absl::Status> statuses(pool.threads());
  pool.ParallelForInShares(static_cast<int>(tasks.size()), [&](int task, int thread) {
    const auto [panels, data] = tasks[task];
    for (int half = 0; half < (matrix.gated ? 2 : 1) && statuses[thread].ok(); ++half) {
      statuses[thread] =
          PackPanels(piece.source, matrix, panels, half, round, buffers[thread], data);
    }
  });
  for (const absl::Status& status : statuses) RETURN_IF_ERROR(status);
  return packed;
}

}  // namespace

absl::StatusOr<PackedPieces> PackMatrix(const MatrixSource& source, int lanes, RoundInt16Row round,
                                        NodeMemory::Lease& memory, ThreadPool& pool) {
  PackedPieces matrix = {{static_cast<int>(source.weights.columns), source.outputs(), source.site}};
  for (const Piece& piece : PiecesOf(source)) {
    ASSIGN_OR_RETURN(matrix.pieces.emplace_back(), PackPiece(piece, lanes, round, memory, pool));
  }
  return matrix;
}

void UnpackRow(const PackedPiece& piece, int row, float* out) {
  auto part = piece.parts.begin();
  for (; row >= part->outputs; ++part) row -= part->outputs;
  const PackedMatrix& matrix = *part;
  const int width = 2 * matrix.lanes;
  const int size = SizeOf(matrix.dtype);
  const std::byte* panel = matrix.data + row / width * matrix.PanelBytes();
  if (matrix.in_int16()) return UnpackInt16(matrix, panel, row % width, out);
  if (matrix.coded()) return UnpackCoded(matrix, panel, row % width, out);
  const std::byte* in = panel + SlotOf(matrix, row % width) * size;
  constexpr int kChunk = 256;
  alignas(float) std::array<std::byte, kChunk * sizeof(float)> stored;
  const auto gather = size == 2 ? Gather<uint16_t> : Gather<float>;
  for (int i = 0; i < matrix.inputs; i += kChunk) {
    const int count = std::min(kChunk, matrix.inputs - i);
    gather(in + int64_t{i} * width * size, count, width, stored.data());
    Widen(matrix.dtype, stored.data(), count, out + i);
  }
}

}  // namespace sardine::kernels::cpu
