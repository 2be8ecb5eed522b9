#include "kernels/pieces.h"

#include <algorithm>

#include "base/status.h"

namespace sardine::kernels {
namespace {

bool SameForm(const TensorSource& a, const TensorSource& b) {
  if (!a.coded || !b.coded) return !a.coded && !b.coded;
  return a.coded->coding == b.coded->coding && a.coded->order == b.coded->order;
}

// Calls read(tensor, its first row, count, the rows before) for each tensor that has wanted rows.
template <typename Read>
absl::Status ReadAcross(std::span<const TensorSource> tensors, int64_t first, int64_t count,
                        Read read) {
  int64_t done = 0;
  for (const TensorSource& tensor : tensors) {
    const int64_t rows = std::min(count - done, tensor.rows - first);
    if (rows > 0) {
      RETURN_IF_ERROR(read(tensor, first, rows, done));
      done += rows;
    }
    first = std::max<int64_t>(0, first - tensor.rows);
  }
  return absl::OkStatus();
}

// Of one form.
TensorSource Joined(std::vector<TensorSource> tensors) {
  TensorSource all = tensors.front();
  if (tensors.size() == 1) return all;
  for (const TensorSource& tensor : std::span(tensors).subspan(1)) all.rows += tensor.rows;
  if (!all.coded) {
    const int64_t row_bytes = all.columns * SizeOf(all.dtype);
    all.read = [tensors = std::move(tensors), row_bytes](int64_t first, int64_t count, void* out) {
      const auto read = [&](const TensorSource& tensor, int64_t from, int64_t rows, int64_t done) {
        return tensor.read(from, rows, static_cast<std::byte*>(out) + done * row_bytes);
      };
      return ReadAcross(tensors, first, count, read);
    };
    return all;
  }
  all.coded->read = [tensors = std::move(tensors)](int64_t first, std::span<const CodedRow> out) {
    const auto read = [&](const TensorSource& tensor, int64_t from, int64_t rows, int64_t done) {
      return tensor.coded->read(from, out.subspan(done, rows));
    };
    return ReadAcross(tensors, first, std::ssize(out), read);
  };
  return all;
}

TensorSource RoundedAsRead(const TensorSource& plain, Quantization quantization) {
  const auto read = [plain, quantization](int64_t first, std::span<const CodedRow> out) {
    const int64_t row_bytes = plain.columns * SizeOf(plain.dtype);
    std::vector<std::byte> stored(out.size() * row_bytes);
    std::vector<float> wide(plain.columns);
    RETURN_IF_ERROR(plain.read(first, std::ssize(out), stored.data()));
    for (size_t i = 0; i < out.size(); ++i) {
      Widen(plain.dtype, &stored[i * row_bytes], plain.columns, wide.data());
      QuantizeRow(quantization, wide, out[i]);
    }
    return absl::OkStatus();
  };
  return {.rows = plain.rows, .columns = plain.columns, .coded = {{CodingOf(quantization), read}}};
}

}  // namespace

std::vector<Piece> PiecesOf(const MatrixSource& source) {
  const bool whole = source.weights.parts.empty();
  std::vector<Piece> pieces;
  int64_t first = 0;
  for (const TensorSource& part : whole ? std::span(&source.weights, 1) : source.weights.parts) {
    Piece& piece = pieces.emplace_back();
    piece.multiplies = first >= source.outputs();
    piece.first_output = static_cast<int>(first % source.outputs());
    SARDINE_CHECK(whole || piece.first_output + part.rows <= source.outputs());
    const bool rounds = !part.coded && source.quantization > Quantization::kInt16;
    piece.source = {
        .weights = rounds ? RoundedAsRead(part, source.quantization) : part,
        .gated = whole && source.gated,
        .activation = piece.multiplies ? OfUpProjection(source.activation) : source.activation,
        .cap = source.cap,
        .whole_rows = source.whole_rows > 0 ? source.whole_rows : source.weights.rows};
    if (!piece.source.weights.coded) piece.source.quantization = source.quantization;
    if (!source.bias.empty()) {
      piece.source.bias.assign(source.bias.begin() + first,
                               source.bias.begin() + first + part.rows);
    }
    first += part.rows;
  }
  return pieces;
}

TensorSource Stacked(std::span<const TensorSource> tensors) {
  TensorSource all = {.columns = tensors.front().columns};
  for (auto first = tensors.begin(); first != tensors.end();) {
    const auto end = std::find_if_not(first, tensors.end(), std::bind_front(SameForm, *first));
    const TensorSource& part = all.parts.emplace_back(Joined({first, end}));
    all.rows += part.rows;
    if (!part.coded) all.dtype = part.dtype;
    first = end;
  }
  return all.parts.size() == 1 ? all.parts.front() : all;
}

TensorSource Sliced(TensorSource tensor, int64_t first, int64_t rows) {
  tensor.rows = rows;
  if (tensor.coded) {
    tensor.coded->read = [read = tensor.coded->read, first](int64_t own,
                                                            std::span<const CodedRow> out) {
      return read(first + own, out);
    };
  } else {
    tensor.read = [read = tensor.read, first](int64_t own, int64_t count, void* out) {
      return read(first + own, count, out);
    };
  }
  return tensor;
}

int64_t Piece::HeldBytes() const {
  const TensorSource& tensor = source.weights;
  int64_t row_bytes = tensor.columns * SizeOf(tensor.dtype);
  if (source.quantization == Quantization::kInt16) row_bytes = Int16Bytes(tensor.columns);
  if (tensor.coded) row_bytes = tensor.coded->coding.RowBytes(static_cast<int>(tensor.columns));
  return tensor.rows * row_bytes + BytesIn(source.bias) +
         (tensor.coded ? BytesIn(tensor.coded->order) : 0);
}

absl::Status ReadWidened(const TensorSource& tensor, int64_t row, std::span<float> out) {
  if (tensor.coded) {
    const CodedRows rows(tensor.coded->coding, static_cast<int>(tensor.columns), 1);
    RETURN_IF_ERROR(tensor.coded->read(row, rows.First(1)));
    DecodeRow(tensor.coded->coding, rows[0], tensor.coded->order, out);
    return absl::OkStatus();
  }
  std::vector<float> stored(tensor.columns);
  RETURN_IF_ERROR(tensor.read(row, 1, stored.data()));
  Widen(tensor.dtype, stored.data(), tensor.columns, out.data());
  return absl::OkStatus();
}

}  // namespace sardine::kernels
