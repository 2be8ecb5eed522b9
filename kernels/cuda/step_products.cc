#include "kernels/cuda/step_products.h"

#include <algorithm>

namespace sardine::kernels::gpu {

void StepProducts::Linear(Rows in, const Matrix& matrix, Rows out) {
  if (in.count == 0) return;
  const auto& loaded = static_cast<const DeviceMatrix&>(matrix);
  const RowCount rows = step_.Count(in.count);
  int64_t taken = 0;
  for (const MatmulArgs& piece : loaded.pieces) {
    taken = std::max(taken, MatmulScratchBytes(piece, rows.most));
  }
  step_.ReserveScratch(taken);
  const Addends addends =
      adapters_.Record(loaded, Operands(in), in.count, taken, multiprocessors_, step_);
  for (MatmulArgs args : loaded.pieces) {
    args.in = Operands(in);
    args.out = View(out);
    args.rows = rows;
    args.addends = addends;
    const int first_row = args.first_output + (args.multiplies ? matrix.outputs : 0);
    args.addends.offset += first_row * int64_t{sizeof(float)};
    if (args.order != nullptr) step_.Add(Reorder(args));
    step_.Add(Matmul(args, multiprocessors_));
  }
}

}  // namespace sardine::kernels::gpu
