#include "kernels/cuda/device_weights.h"

#include "kernels/base/status.h"
#include "kernels/synthetic.h"

namespace sardine::gpu {

absl::StatusOr<DeviceRows> DeviceWeights::Allocate(int64_t count, int64_t width, DType dtype) {
  const auto columns = static_cast<int32_t>(width);
  ASSIGN_OR_RETURN(std::byte * data, context_.KeepZeros(count * PitchOf(columns) * SizeOf(dtype)));
  return DeviceRows{data, columns, dtype};
}

absl::StatusOr<MatmulArgs> DeviceWeights::Load(std::span<const MatrixSource> sources) {
  const MatrixSource& first = sources.front();
  const int64_t rows = first.weights.rows;
  if (rows > kMaxWeightRows) {
    return Unsupported("a matrix has ", rows, " rows, and the limit on a GPU is ", kMaxWeightRows);
  }
  const int64_t outputs = first.outputs();
  const int parts = first.gated ? 2 : 1;
  ASSIGN_OR_RETURN(const DeviceRows weights,
                   Allocate(std::ssize(sources) * rows, first.weights.columns, dtype_));
  for (int64_t i = 0; i < std::ssize(sources); ++i) {
    const TensorSource& tensor = sources[i].weights;
    SARDINE_CHECK(tensor.rows == rows && tensor.columns == weights.width);
    for (int part = 0; part < parts; ++part) {
      DeviceRows to = weights;
      to.data = reinterpret_cast<std::byte*>(weights.Row<uint16_t>(i * rows + part));
      RETURN_IF_ERROR(transfer_.Send(tensor, part * outputs, outputs, to, parts));
    }
  }
  return MatmulArgs{.weights = weights,
                    .weight_rows = static_cast<int32_t>(rows),
                    .gated = first.gated,
                    .activation = first.activation,
                    .cap = first.cap};
}

absl::StatusOr<const Matrix*> DeviceWeights::LoadMatrix(const MatrixSource& source) {
  ASSIGN_OR_RETURN(MatmulArgs args, Load({&source, 1}));
  const int outputs = source.outputs();
  if (!source.bias.empty()) {
    const int rows = args.weight_rows;
    const int parts = rows / outputs;
    std::vector<float> values(rows);
    for (int i = 0; i < rows; ++i) values[i] = source.bias[i % parts * outputs + i / parts];
    ASSIGN_OR_RETURN(const DeviceRows bias, Allocate(1, rows, DType::kF32));
    RETURN_IF_ERROR(transfer_.Send(TensorOf(values, rows, DType::kF32), 0, 1, bias));
    args.bias = bias.Row<float>(0);
  }
  return &matrices_.emplace_back(DeviceMatrix{{args.weights.width, outputs}, args});
}

absl::StatusOr<const Experts*> DeviceWeights::LoadExperts(const ExpertsSource& source) {
  const auto count = static_cast<int>(source.gate_up.size());
  SARDINE_CHECK(source.chosen > 0 && source.chosen <= count && std::ssize(source.down) == count);
  if (count > kMaxExperts) {
    return Unsupported("a layer has ", count, " experts, and the limit on a GPU is ", kMaxExperts);
  }
  if (const int64_t size = int64_t{source.max_rows} * source.chosen; size > route_lists_.size) {
    ASSIGN_OR_RETURN(std::byte * routes, context_.Keep(size * int64_t{sizeof(Route)}));
    ASSIGN_OR_RETURN(std::byte * tiles, context_.Keep(size * int64_t{sizeof(RowTile)}));
    route_lists_ = {reinterpret_cast<Route*>(routes), reinterpret_cast<RowTile*>(tiles), size};
  }
  ASSIGN_OR_RETURN(const MatmulArgs gate_up, Load(source.gate_up));
  ASSIGN_OR_RETURN(const MatmulArgs down, Load(source.down));
  return &experts_.emplace_back(
      DeviceExperts{{count, source.chosen, source.renormalize}, gate_up, down});
}

}  // namespace sardine::gpu
