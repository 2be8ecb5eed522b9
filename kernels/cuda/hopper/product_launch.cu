#include <typeinfo>

#include "base/status.h"
#include "kernels/cuda/fp8_band.cuh"
#include "kernels/cuda/hopper/product_launch.h"
#include "kernels/cuda/kernel_launch.cuh"

namespace sardine::kernels::gpu::matmul {
namespace {

// An array of rows, and the box that one copy takes. All but the counts of rows are in bytes.
struct BoxedRows {
  const std::byte* data;
  int64_t count;
  int64_t pitch;
  int64_t width;
  int box_rows;
  int box_width;
};

absl::Status Describe(const BoxedRows& rows, int element_bytes, Swizzle swizzle, TensorMap& map) {
  const TensorAxis axes[] = {{rows.width / element_bytes, 0, rows.box_width / element_bytes},
                             {rows.count, rows.pitch, rows.box_rows}};
  ASSIGN_OR_RETURN(map, MakeTensorMap(rows.data, element_bytes, axes, swizzle));
  return absl::OkStatus();
}

// The maps are made as it is enqueued, because only then is it known where the scratch is.
class MappedProduct final : public Launch {
 public:
  MappedProduct(const HopperKernel& kernel, const MatmulArgs& args, int multiprocessors)
      : kernel_(kernel), args_(args), grid_(GridOf(args, kernel.outputs, kernel.tokens)) {
    const int64_t work = int64_t{grid_[0]} * grid_[1] * grid_[2];
    const int64_t room = std::min(work, int64_t{kernel.resident} * multiprocessors);
    // Blocks with equal shares end together, so that no few are left to keep the memory busy. In a
    // list, many tiles may be empty.
    blocks_ =
        static_cast<int>(args.tiles.data != nullptr ? room : CeilDiv(work, CeilDiv(work, room)));
  }

  Kind kind() const override { return Kind::kKernel; }

  cudaError_t Enqueue(const StepData& step, cudaStream_t stream) const override {
    return Start(&Launch::Enqueue, step, stream);
  }

  cudaError_t EnqueueDependent(const StepData& step, cudaStream_t stream) const override {
    return Start(&Launch::EnqueueDependent, step, stream);
  }

  bool SameAs(const Launch& other) const override {
    if (typeid(other) != typeid(MappedProduct)) return false;
    const auto& same = static_cast<const MappedProduct&>(other);
    return same.kernel_.function == kernel_.function && same.blocks_ == blocks_ &&
           same.args_ == args_;
  }

  uint64_t Key() const override {
    return reinterpret_cast<uintptr_t>(kernel_.function) + (uint64_t{1} * args_.rows.most << 32);
  }

 private:
  cudaError_t Start(decltype(&Launch::Enqueue) enqueue, const StepData& step,
                    cudaStream_t stream) const {
    HopperArgs all = {{}, {}, {}, {}, args_, grid_};
    if (!(args_.fp8 ? MapCodes(step, all) : MapPlain(all)).ok()) return cudaErrorInvalidValue;
    const KernelLaunch<HopperArgs> launch(
        kernel_.function, {{blocks_, 1, 1}, kernel_.threads, kernel_.shared_bytes}, all);
    return (launch.*enqueue)(step, stream);
  }

  // TMA copies rows past the step's own too, whose sums nobody stores. A bucket, or the last of a
  // list's tiles, may reach past the allocation, where it must not.
  absl::StatusOr<int64_t> InputRows(const std::byte* data, int64_t pitch) const {
    ASSIGN_OR_RETURN(const int64_t bytes, BytesToEndOfAllocation(data));
    if (args_.tiles.data != nullptr) return bytes / pitch;
    return std::min(bytes / pitch, int64_t{args_.rows.most});
  }

  absl::Status MapPlain(HopperArgs& all) const {
    const int64_t pitch = int64_t{2} * PitchOf(args_.in.width);
    ASSIGN_OR_RETURN(const int64_t rows, InputRows(args_.in.data, pitch));
    RETURN_IF_ERROR(Describe({args_.in.data, rows, pitch, pitch, kernel_.tokens, kLineBytes}, 2,
                             Swizzle::k128, all.inputs));
    return Describe({args_.weights.data, int64_t{args_.matrices} * args_.weight_rows, pitch, pitch,
                     kernel_.outputs, kLineBytes},
                    2, Swizzle::k128, all.weights);
  }

  // A band of weights counts as a row. A box has at most 256 elements, so these have 8 bytes.
  absl::Status MapCodes(const StepData& step, HopperArgs& all) const {
    const Fp8Rows in = {args_.in.width};
    ASSIGN_OR_RETURN(const int64_t rows, InputRows(step.scratch, in.Pitch()));
    RETURN_IF_ERROR(
        Describe({step.scratch, rows, in.Pitch(), in.CodeBytes(), kernel_.tokens, kLineBytes}, 1,
                 Swizzle::k128, all.inputs));
    RETURN_IF_ERROR(Describe({step.scratch + in.CodeBytes(), rows, in.Pitch(),
                              int64_t{4} * in.Groups(), kernel_.tokens, 4 * kScalesTogether},
                             4, Swizzle::kNone, all.input_scales));
    const BandShape& shape = args_.bands;
    const int64_t bands = int64_t{args_.matrices} * CeilDiv(args_.weight_rows, kBandRows);
    const int box = kernel_.outputs / kBandRows;
    const int64_t codes = shape.SpanAt(0);
    RETURN_IF_ERROR(Describe({args_.weights.data, bands, shape.Bytes(), codes, box, kFp8BandBytes},
                             8, Swizzle::kNone, all.weights));
    return Describe({args_.weights.data + codes, bands, shape.Bytes(), shape.Bytes() - codes, box,
                     shape.SpanBytes()},
                    8, Swizzle::kNone, all.weight_scales);
  }

  HopperKernel kernel_;
  MatmulArgs args_;
  std::array<int, 3> grid_;
  int blocks_ = 0;
};

}  // namespace

LaunchPtr HopperLaunch(const HopperKernel& kernel, const MatmulArgs& args, int multiprocessors) {
  return std::make_unique<MappedProduct>(kernel, args, multiprocessors);
}

}  // namespace sardine::kernels::gpu::matmul
