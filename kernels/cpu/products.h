#pragma once

#include <span>
#include <unordered_map>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/cpu/adapter_runner.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/simd/kernel_set.h"
#include "kernels/cpu/stream_trial.h"
#include "kernels/cpu/work_split.h"

namespace sardine::kernels::cpu {

struct Product {
  Rows in;
  const PackedPieces* matrix = nullptr;
  Rows out;
};

// Cuts matrix products into tasks. The kernels and the pool must outlive it.
//
// Up to kMatmulTaskRows rows wait for memory, and there a thread always has the same panels of a
// matrix. More rows, or several matrices, are divided among a node's threads by blocks of rows
// first, so that a thread reads fewer inputs. Either way it reads the weights on its own node.
class ProductRunner {
 public:
  using Fill = absl::FunctionRef<void(int product, int row)>;

  ProductRunner(const KernelSet& kernels, ThreadPool& pool);

  // Between these two, a product by a matrix with a site gets the terms of the batch's adapters.
  void BeginStep(const Batch& batch);
  void EndStep() { adapters_.EndStep(); }

  // The products are independent, and all their tasks go into one loop. Only one that is alone may
  // have a site.
  void Run(std::span<const Product> products);
  // The same, but `fill` first writes each row of the inputs, on the thread that will round it.
  void Run(std::span<const Product> products, Fill fill);

  // Run in its three stages, for a loop that rounds rows as it makes them. Threads may round
  // different rows at once.
  void Prepare(std::span<const Product> products);
  void Round(int product, int row, int thread);
  void Multiply();

 private:
  // Some rows of a product, with one piece of its matrix.
  struct Strip {
    Rows in;
    const PackedPiece* piece = nullptr;
    Rows out;
    int bundle = 1;       // How many panels go together.
    RoundedRows rounded;  // Its inputs, if the weights are integer codes.
    Int16Rows int16;      // Or if they are int16.
    int first_row = 0;
  };

  // A product's strips, by piece and then by block of rows.
  struct Strips {
    int rows_before = 0;  // In the other products.
    int rows = 0;
    int first = 0;
    int pieces = 0;
    int blocks = 0;
    int block_rows = 0;
  };

  // A strip's panels on one node.
  struct Segment {
    const Strip* strip = nullptr;
    const PackedMatrix* part = nullptr;
  };

  // An amount of rounded inputs, or a place among them.
  struct Room {
    int64_t groups = 0;
    int64_t blocks = 0;
    int64_t rows = 0;  // Of those blocks.

    void Add(const PackedMatrix& matrix, int64_t count);
  };

  // Where a matrix was when it was last multiplied, and which came next. Only addresses are kept,
  // since it may have been freed.
  struct Trace {
    std::vector<const std::byte*> parts;
    int panels = 0;
    int64_t panel_bytes = 0;
    const Trace* next = nullptr;
  };

  void MakeRoom(std::span<const Product> products);
  // Its rounded inputs go at `at`, which moves past them.
  void AddStrips(const Product& product, Room& at);
  bool SelectAdapters(const Product& product);
  void RoundInputs(int product, int row, int thread);
  // Adapters project each row down after it.
  void ForEachRow(absl::FunctionRef<void(int product, int row, int thread)> body);
  void ForeseeNextMatrix();
  bool WaitsForMemory() const;
  // The pieces that multiply their outputs, or the others.
  void MultiplyPieces(bool multiplying, int streams);
  void MultiplyPanels(const Segment& segment, Range panels, int streams, int thread);

  const KernelSet& kernels_;
  ThreadPool& pool_;
  std::vector<Strips> products_;
  std::vector<Strip> strips_;
  bool rounds_ = false;  // Whether any of them does.
  AdapterRunner adapters_;
  bool adapts_ = false;                   // Whether any row has a term.
  std::vector<Int16Rows> shared_inputs_;  // With those terms.
  std::vector<Segment> segments_;
  WorkSplit split_;
  StreamTrial trial_;
  std::vector<InputGroup> groups_;
  std::vector<InputFactors> factors_;
  std::vector<Int16Block> blocks_;
  std::vector<float> scales_;
  std::vector<Outliers> outliers_;
  Scratch sums_;       // By thread.
  Scratch reordered_;  // Likewise: a row of inputs, in the order of the weights' codes.
  std::unordered_map<const PackedPiece*, Trace> traces_;
  Trace* last_trace_ = nullptr;
};

}  // namespace sardine::kernels::cpu
