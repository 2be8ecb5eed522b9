// Lets the end-to-end tests see a matrix as the CPU backend holds it.
//
// Usage: weights_driver MODEL < requests
//
// A request is a line: NAME ROWS COLUMNS INDEX COUNT, as in a Tensors::Part. Each matrix is written
// in f32.
#include <iostream>
#include <numeric>

#include "base/status.h"
#include "engine/model/formats/checkpoint.h"
#include "engine/model/formats/gguf_file.h"
#include "kernels/cpu/cpu_backend.h"

namespace sardine::model {
namespace {

absl::StatusOr<Checkpoint> OpenWeights(const std::filesystem::path& path) {
  if (!std::filesystem::is_directory(path)) {
    ASSIGN_OR_RETURN(GgufFile file, GgufFile::Open(path));
    return Checkpoint(TensorTable(path, std::move(file.tensors)));
  }
  ASSIGN_OR_RETURN(const Json config, Json::Load(path / "config.json"));
  ASSIGN_OR_RETURN(QuantizationConfig quantization, QuantizationConfig::Read(config, path));
  return Checkpoint::Open(path, std::move(quantization));
}

absl::Status Run(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(Checkpoint checkpoint, OpenWeights(path));
  kernels::plan::PlanCache plans;
  const auto backend = MakeCpuBackend(kernels::cpu::SupportedKernelSets().front(), 2, plans);
  Tensors::Part part = {};
  for (int columns = 0;
       std::cin >> part.name >> part.rows >> columns >> part.index >> part.count;) {
    ASSIGN_OR_RETURN(const kernels::TensorSource source, checkpoint.Stack({&part, 1}, columns));
    ASSIGN_OR_RETURN(const kernels::Owned<kernels::Matrix> matrix, backend->LoadMatrix({source}));
    ASSIGN_OR_RETURN(const kernels::Owned<kernels::Rows> rows,
                     backend->Allocate(matrix->outputs, columns, DType::kF32));
    std::vector<int32_t> ids(part.rows);
    std::iota(ids.begin(), ids.end(), 0);
    kernels::Batch batch = {.tables = {}};
    batch.AppendRows(ids, 0);
    backend->BeginStep(batch, {});
    backend->Embed(matrix, {}, rows);
    RETURN_IF_ERROR(backend->EndStep());
    const std::vector<float> values = backend->Read(rows);
    std::cout.write(reinterpret_cast<const char*>(values.data()), BytesIn(values));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace sardine::model

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? sardine::model::Run(argv[1]) : sardine::Invalid("usage: weights_driver MODEL");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
