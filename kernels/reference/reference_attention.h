#pragma once

#include "kernels/plan/problem.h"

namespace sardine::kernels::reference {

// The operator as its formulas say, a cell at a time in f64. It uses no plan, and reads the mask as
// the caller wrote it.
absl::Status ReferenceAttention(const plan::Problem& problem, const MutableTensor& output,
                                const MutableTensor& lse, const Proceed& proceed);

}  // namespace sardine::kernels::reference
