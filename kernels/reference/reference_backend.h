#pragma once

#include <memory>

#include "kernels/backend.h"

namespace sardine::kernels::reference {

// The specification of the operations: scalar loops that sum in double, on one thread.
std::unique_ptr<Backend> MakeReferenceBackend();

}  // namespace sardine::kernels::reference
