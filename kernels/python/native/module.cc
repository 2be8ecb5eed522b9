// sardine_attention._native, whose types are in _native.pyi.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <sys/mman.h>

#include "base/status.h"
#include "kernels/python/native/arguments.h"
#include "kernels/python/native/engine.h"
#include "kernels/python/native/results.h"
#include "sardine/export.h"

namespace sardine::kernels::python {
namespace {

void Attend(const Engine& engine, const nb::dict& arguments, nb::handle out, nb::handle lse) {
  Views views;
  const AttentionInputs inputs = ReadInputs(arguments, views);
  const MutableTensor output = views.Write("out", out);
  const MutableTensor sums = views.Write("lse", lse);
  Raise(WithoutGil([&] { return engine.attention().AttendInto(inputs, output, sums); }));
}

nb::tuple Explain(const Engine& engine, const nb::dict& arguments, std::optional<int> gpu) {
  Views views;
  const AttentionInputs inputs = ReadInputs(arguments, views);
  return ToPython(ValueOf(WithoutGil([&] { return engine.attention().Explain(inputs, gpu); })));
}

nb::tuple MergeParts(const std::vector<std::pair<nb::object, nb::object>>& pairs,
                     const std::optional<std::string>& type) {
  Views views;
  std::vector<PartialResult> parts;
  for (const auto& [output, lse] : pairs) {
    const std::string name = Cat("parts[", parts.size(), "]");
    parts.push_back({views.Read(name + ".output", output), views.Read(name + ".lse", lse)});
  }
  std::optional<DType> dtype;
  if (type) dtype = TypeNamed("output_dtype", *type);
  AttentionResult result = ValueOf(WithoutGil([&] { return Merge(parts, dtype); }));
  return nb::make_tuple(ToPython(std::move(result.output)), ToPython(std::move(result.lse)));
}

// The mask is that of the pack if there is one, and else that of the arguments' tensors.
nb::tuple DenseMask(const Pack* pack, const nb::dict& arguments, const std::string& type) {
  Views views;
  const AttentionInputs inputs = ReadInputs(arguments, views);
  const DType dtype = TypeNamed("dtype", type);
  return ToPython(ValueOf(WithoutGil([&] {
    return pack == nullptr ? ExportDense(inputs, dtype) : ExportDense(*pack, inputs.mask, dtype);
  })));
}

nb::tuple TilesOfMask(const Pack* pack, const nb::dict& arguments, int32_t queries, int32_t keys) {
  Views views;
  const AttentionInputs inputs = ReadInputs(arguments, views);
  return ToPython(ValueOf(WithoutGil([&] {
    return pack == nullptr ? ExportTiles(inputs, queries, keys)
                           : ExportTiles(*pack, inputs.mask, queries, keys);
  })));
}

// Memory that is new costs a page fault for every 4 KiB, which for an output is a twentieth of a
// call.
void PreferHugePages(uintptr_t start, size_t bytes) {
  constexpr uintptr_t kHugePage = 2 << 20;
  const uintptr_t begin = (start + kHugePage - 1) / kHugePage * kHugePage;
  const uintptr_t end = (start + bytes) / kHugePage * kHugePage;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
}

void DefineEngine(nb::module_& module) {
  nb::class_<Engine>(module, "Engine")
      .def("__init__",
           [](Engine* engine, bool gpu, int threads, const std::string& openmp_user) {
             new (engine) Engine(gpu ? Device::kCuda : Device::kCpu, threads, openmp_user);
           })
      .def("attend", Attend, nb::arg(), nb::arg(), nb::arg().none())
      .def("explain", Explain, nb::arg(), nb::arg().none())
      .def("cache_stats",
           [](const Engine& engine) { return ToPython(engine.attention().CacheStats()); })
      .def("clear_cache", [](const Engine& engine) { engine.attention().ClearCache(); });
}

void DefinePack(nb::module_& module) {
  nb::enum_<PackForm>(module, "PackForm")
      .value("lengths", PackForm::kLengths)
      .value("cu_seqlens", PackForm::kCuSeqlens)
      .value("document_ids", PackForm::kDocumentIds)
      .value("position_ids", PackForm::kPositionIds)
      .value("id_mask", PackForm::kIdMask);
  nb::class_<Pack>(module, "Pack")
      .def("__init__",
           [](Pack* pack, PackForm form, const std::vector<std::vector<int32_t>>& rows,
              int32_t width) { new (pack) Pack(ValueOf(Pack::From(form, rows, width))); })
      .def("rows", &Pack::rows)
      .def("width", &Pack::width)
      .def("longest", &Pack::longest)
      .def("cu_seqlens", &Pack::cu_seqlens)
      .def("indices", &Pack::Indices)
      .def("document_ids", &Pack::DocumentIds)
      .def("position_ids", &Pack::PositionIds)
      .def("boundaries", [](const Pack& pack) { return pack.Boundaries(); })
      .def("check_context",
           [](const Pack& pack, int32_t context) { Raise(pack.CheckContext(context)); });
}

}  // namespace

NB_MODULE(_native, module) {  // NOLINT: nanobind's macro.
  // A thread that outlives the interpreter keeps its engine.
  nb::set_leak_warnings(false);
  DefineEngine(module);
  DefinePack(module);
  module.def("merge", MergeParts, nb::arg(), nb::arg().none());
  module.def("export_dense", DenseMask, nb::arg().none(), nb::arg(), nb::arg());
  module.def("export_tiles", TilesOfMask, nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
  module.def("alibi_slopes", AlibiSlopes);
  module.def("prefer_huge_pages", PreferHugePages);
}

}  // namespace sardine::kernels::python
