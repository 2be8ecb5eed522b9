#include "tests/kernels/adapter_cases.h"

#include <random>
#include <set>

#include "kernels/pieces.h"
#include "kernels/random_codes.h"

namespace sardine::kernels {
namespace {

int OneOf(std::initializer_list<int> values, std::mt19937& random) {
  return values.begin()[random() % values.size()];
}

TensorSource SomeCodes(int rows, int inputs, bool shuffled, std::mt19937& random) {
  const std::vector<NamedCoding> codings = SampleCodings();
  const Coding& coding = codings[random() % codings.size()].coding;
  return RandomCodes(coding, rows, inputs, random(), shuffled && coding.levels != Levels::kE4M3);
}

MatrixSource MatrixInForm(int seed, DType operands, std::mt19937& random) {
  enum Form : uint8_t { kPlain, kNarrow, kInt16, kInt8, kInt4, kCodes, kOrdered, kPieces, kForms };
  const bool on_cpu = operands == DType::kF32;
  const int form = seed % kForms;
  const bool gated = seed / kForms % 2 == 1;
  const int outputs = OneOf({5, 48, 133, 290}, random);
  const int inputs = OneOf({3, 37, 64, 150, 263}, random);
  const DType narrow = on_cpu ? (gated ? DType::kF16 : DType::kBf16) : operands;
  MatrixSource matrix = RandomMatrix(outputs, inputs, form == kPlain ? operands : narrow,
                                     /*biased=*/random() % 2 == 0, gated, seed);
  matrix.site = AdaptedCase::kSite;
  if (on_cpu && (form == kInt16 || form == kPieces)) matrix.quantization = Quantization::kInt16;
  if (form == kInt8) matrix.quantization = Quantization::kInt8;
  if (form == kInt4) matrix.quantization = Quantization::kInt4;
  if (form == kCodes || form == kOrdered) {
    matrix.weights =
        SomeCodes(static_cast<int>(matrix.weights.rows), inputs, form == kOrdered, random);
  }
  if (form == kPieces) {
    const int cut = 1 + static_cast<int>(random() % (outputs - 1));
    std::vector<TensorSource> parts = {Sliced(matrix.weights, 0, cut),
                                       SomeCodes(outputs - cut, inputs, true, random)};
    if (gated) parts.push_back(Sliced(matrix.weights, outputs, outputs));
    matrix.weights = Stacked(parts);
  }
  return matrix;
}

// Some runs have no term, and some reach from a gate into its up projection.
std::vector<TermShape> SomeTerms(int rows, std::mt19937& random) {
  std::set<int> cuts = {0, rows};
  for (int i = OneOf({0, 1, 2, kMaxTerms - 1}, random); i > 0; --i) {
    const auto row = static_cast<int>(random() % rows);
    cuts.insert(OneOf({row, row / 16 * 16, rows / 2}, random));
  }
  std::vector<TermShape> shapes;
  for (auto cut = cuts.begin(); *cut < rows; ++cut) {
    if (!shapes.empty() && random() % 4 == 0) continue;
    shapes.push_back({{*cut, *std::next(cut)}, OneOf({1, 4, 8, 16, 16, 19, 40, 131}, random)});
  }
  if (shapes.size() > 1 && random() % 4 == 0) shapes.erase(shapes.begin());
  return shapes;
}

}  // namespace

std::vector<int> AdaptedCase::AdaptersOfRows() const {
  std::vector<int> all;
  for (const auto& [rows, adapter] : chunks) all.insert(all.end(), rows, adapter);
  return all;
}

AdaptedCase RandomAdaptedCase(int seed, DType operands) {
  std::mt19937 random(seed);
  AdaptedCase made = {MatrixInForm(seed, operands, random)};
  const auto rows = static_cast<int>(made.matrix.weights.rows);
  const auto terms = [&] {
    const std::vector<TermShape> shapes = SomeTerms(rows, random);
    return RandomTerms(made.matrix, shapes, random());
  };
  for (const Quantization held :
       {Quantization::kNone, Quantization::kInt16, Quantization::kInt16}) {
    made.adapters.push_back({{terms(), terms()}, held});
  }
  made.adapters.push_back({{terms(), RandomTerms(made.matrix, {}, 0)}});
  made.adapters.push_back({{terms()}});
  for (int sequence = OneOf({0, 3, 9}, random); sequence >= 0; --sequence) {
    const int adapter = sequence == 0 ? seed % 3 : static_cast<int>(random() % 6) - 1;
    made.chunks.push_back({OneOf({sequence == 0 ? 1 : 0, 1, 1, 2, 7}, random), adapter});
  }
  // More rows than one of a CPU's tasks takes.
  if (seed % 5 == 2) made.chunks.insert(made.chunks.begin() + 1, {100, 1});
  made.in =
      Rounded(RandomFloats(std::ssize(made.AdaptersOfRows()) * made.inputs(), seed), operands);
  return made;
}

LoadedCase::LoadedCase(Backend& backend, const AdaptedCase& source)
    : backend_(backend),
      matrix_(backend.LoadMatrix(source.matrix).value()),
      in_(RowsOf(backend, source.in, source.inputs(), backend.OperandType())),
      out_(backend.Allocate(in_->count, matrix_->outputs, DType::kF32).value()) {
  for (const AdapterSource& adapter : source.adapters) {
    adapters_.push_back(backend.LoadAdapter(adapter).value());
  }
}

Batch LoadedCase::BatchOf(const std::vector<AdaptedCase::Chunk>& chunks) const {
  Batch batch = {.tables = {}};
  for (const auto& [rows, adapter] : chunks) {
    batch.AppendRows(std::vector<int32_t>(rows), 0);
    batch.adapters.push_back(adapter == AdaptedCase::kBase ? nullptr : adapters_[adapter].get());
  }
  return batch;
}

std::vector<float> LoadedCase::Run(const std::vector<AdaptedCase::Chunk>& chunks, int first_row) {
  const Batch batch = BatchOf(chunks);
  const Rows out = out_->First(batch.rows());
  RunStep(
      backend_, [&] { backend_.Linear(in_->Slice(first_row, out.count), matrix_, out); }, batch);
  return backend_.Read(out);
}

}  // namespace sardine::kernels
