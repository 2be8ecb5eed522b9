// Seeded products with adapters, for the suite and for the CPU's own tests.
#pragma once

#include <vector>

#include "tests/kernels/backend_fixture.h"

namespace sardine::kernels {

struct AdaptedCase {
  static constexpr int kSite = 1;
  static constexpr int kBase = -1;

  struct Chunk {
    int rows = 0;
    int adapter = kBase;
  };

  MatrixSource matrix;
  std::vector<AdapterSource> adapters;
  std::vector<Chunk> chunks;  // By sequence.
  std::vector<float> in;

  int inputs() const { return static_cast<int>(matrix.weights.columns); }
  // By row.
  std::vector<int> AdaptersOfRows() const;
};

// Successive seeds go through every form of weights that a backend with these operands has, gated
// or not. Terms and pieces start at any row. The last two adapters have no term for the matrix.
AdaptedCase RandomAdaptedCase(int seed, DType operands);

// A case on a backend, which must outlive it.
class LoadedCase {
 public:
  LoadedCase(Backend& backend, const AdaptedCase& source);

  Batch BatchOf(const std::vector<AdaptedCase::Chunk>& chunks) const;
  const Matrix& matrix() const { return matrix_; }
  // One step of these chunks, which start at that row of the inputs.
  std::vector<float> Run(const std::vector<AdaptedCase::Chunk>& chunks, int first_row = 0);

 private:
  Backend& backend_;
  Owned<Matrix> matrix_;
  std::vector<Owned<Adapter>> adapters_;
  Owned<Rows> in_;
  Owned<Rows> out_;
};

inline std::vector<float> RunAdapted(Backend& backend, const AdaptedCase& source) {
  return LoadedCase(backend, source).Run(source.chunks);
}

}  // namespace sardine::kernels
