// A backend's rows as the kernels take them.
#pragma once

#include "base/status.h"
#include "kernels/backend.h"
#include "kernels/cuda/device_rows.h"

namespace sardine::kernels::gpu {

inline DeviceRows View(Rows rows) {
  if (rows.empty()) return {};
  SARDINE_CHECK(rows.pitch == PitchOf(rows.width));
  return {static_cast<std::byte*>(rows.data), rows.width, rows.dtype};
}

inline DeviceRows ViewAs(DType dtype, Rows rows) {
  SARDINE_CHECK(rows.dtype == dtype);
  return View(rows);
}

inline DeviceRows Floats(Rows rows) { return ViewAs(DType::kF32, rows); }

}  // namespace sardine::kernels::gpu
