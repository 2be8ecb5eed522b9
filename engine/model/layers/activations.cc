#include "engine/model/layers/activations.h"

#include "base/status.h"

namespace sardine::model {

const kernels::Rows* Activations::Reserve(std::string name, int count, int width, DType dtype) {
  const kernels::Rows shape = {nullptr, count, width, dtype};
  return &reserved_.try_emplace({std::move(name), count, width, dtype}, shape).first->second;
}

int64_t Activations::Bytes() const {
  int64_t bytes = 0;
  for (const auto& [key, rows] : reserved_) bytes += rows.size() * SizeOf(rows.dtype);
  return bytes;
}

absl::Status Activations::Allocate(kernels::Backend& backend) {
  for (auto& [key, rows] : reserved_) {
    if (rows.count == 0 || rows.width == 0) continue;
    ASSIGN_OR_RETURN(memory_.emplace_back(), backend.Allocate(rows.count, rows.width, rows.dtype));
    rows = *memory_.back();
  }
  return absl::OkStatus();
}

}  // namespace sardine::model
