#include "kernels/python/native/results.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "kernels/python/native/arguments.h"

namespace sardine::kernels::python {

void Raise(const absl::Status& status) {
  if (status.ok()) return;
  PyObject* kind = PyExc_RuntimeError;
  if (absl::IsInvalidArgument(status)) kind = PyExc_ValueError;
  if (absl::IsUnimplemented(status)) kind = PyExc_NotImplementedError;
  if (absl::IsResourceExhausted(status)) kind = PyExc_MemoryError;
  PyErr_SetString(kind, std::string(status.message()).c_str());
  throw nb::python_error();
}

nb::tuple ToPython(HostTensor tensor) {
  using Bytes = std::vector<std::byte>;
  auto* bytes = new Bytes(std::move(tensor.data));
  const nb::capsule owner(bytes, [](void* own) noexcept { delete static_cast<Bytes*>(own); });
  const nb::ndarray<nb::numpy, uint8_t> array(bytes->data(), {bytes->size()}, owner);
  return nb::make_tuple(array, TypeName(tensor.dtype), tensor.shape);
}

nb::tuple ToPython(const TileLists& lists) {
  return nb::make_tuple(lists.tile_queries, lists.tile_keys, lists.shape, lists.kv_num_blocks,
                        lists.kv_indices, lists.full_kv_num_blocks, lists.full_kv_indices);
}

nb::tuple ToPython(const Explanation& explanation) {
  nb::dict refusals;
  for (const KernelVerdict& verdict : explanation.candidates) {
    if (!verdict.refusal.empty()) refusals[verdict.kernel.c_str()] = verdict.refusal;
  }
  return nb::make_tuple(explanation.kernel, explanation.architecture, refusals,
                        explanation.over_limit, explanation.tile_queries, explanation.tile_keys,
                        explanation.full_tiles, explanation.partial_tiles, explanation.plan_bytes,
                        explanation.visible_cells, explanation.tile_cells, explanation.padded_cells,
                        explanation.dense_cells);
}

nb::tuple ToPython(const PlanCacheStats& stats) {
  return nb::make_tuple(stats.hits, stats.misses, stats.evictions, stats.entries, stats.bytes);
}

}  // namespace sardine::kernels::python
