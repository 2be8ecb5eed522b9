#include "bench/gpu_sweep.h"

#include <algorithm>
#include <map>

#include "base/status.h"
#include "kernels/cuda/device_weights.h"
#include "kernels/cuda/step_runner.h"
#include "kernels/synthetic.h"

namespace sardine {
namespace {

using kernels::gpu::MatmulArgs;
using kernels::gpu::Split;

class Sweep {
 public:
  Sweep(kernels::gpu::Context& context, std::span<const int> numbers)
      : context_(context),
        repeats_(numbers[0]),
        rows_(numbers[1]),
        inputs_(numbers[2]),
        outputs_(numbers[3]),
        copies_(numbers[4]) {}

  absl::StatusOr<Timings> Run() {
    const kernels::gpu::FastPaths paths = context_.paths();
    ASSIGN_OR_RETURN(in_, Zeros(inputs_));
    RETURN_IF_ERROR(transfer_.Send(Plain(rows_), 0, rows_, in_));
    RETURN_IF_ERROR(Load(Plain(outputs_)));
    RETURN_IF_ERROR(Time("shipped", product_, Shipped()).status());
    product_.hopper = false;
    RETURN_IF_ERROR(TryFamily("mma", PortableCandidates()));
    if (!paths.hopper_products) return timings_;
    product_.hopper = true;
    RETURN_IF_ERROR(TryFamily("wgmma", HopperCandidates()));
    if (!paths.fp8_products) return timings_;
    kernels::Coding fp8 = {kernels::Levels::kE4M3, 8, 0, kernels::kFp8Group, DType::kF32};
    fp8.fp8_inputs = true;
    RETURN_IF_ERROR(Load(kernels::RandomCodes(fp8, outputs_, inputs_, 1)));
    RETURN_IF_ERROR(TryFamily("wgmma in FP8", HopperFp8Candidates()));
    return timings_;
  }

 private:
  using Launcher = std::function<kernels::gpu::LaunchPtr(const MatmulArgs&)>;

  Launcher Shipped() const {
    return [this](const MatmulArgs& args) { return Matmul(args, context_.multiprocessors()); };
  }

  kernels::TensorSource Plain(int count) const {
    return kernels::RandomMatrix(count, inputs_, DType::kBf16, false, false, count).weights;
  }

  absl::StatusOr<kernels::gpu::DeviceRows> Zeros(int width) {
    ASSIGN_OR_RETURN(std::byte * data,
                     memory_.AllocateZeros(int64_t{2} * rows_ * kernels::gpu::PitchOf(width)));
    return kernels::gpu::DeviceRows{data, width, DType::kBf16};
  }

  static const MatmulArgs& PieceOf(const kernels::Matrix& matrix) {
    return static_cast<const kernels::gpu::DeviceMatrix&>(matrix).pieces.front();
  }

  absl::Status Load(const kernels::TensorSource& weights) {
    kernels::gpu::DeviceWeights loader(context_, transfer_, DType::kBf16);
    for (kernels::Owned<kernels::Matrix>& copy : copies_) {
      ASSIGN_OR_RETURN(copy, loader.LoadMatrix({.weights = weights}));
    }
    product_ = PieceOf(*copies_.front());
    product_.in = in_;
    product_.rows = {rows_};
    return absl::OkStatus();
  }

  absl::Status TryFamily(const std::string& family, std::span<const CandidateTile> candidates) {
    std::map<int, std::vector<float>> by_segments;
    MatmulArgs args = product_;
    for (const Split split : {product_.split, Split::Of(inputs_, 1), Split::Of(inputs_, 2),
                              Split::Of(inputs_, 4), Split::Of(inputs_, 8)}) {
      if (by_segments.contains(split.segments)) continue;
      args.split = split;
      ASSIGN_OR_RETURN(by_segments[split.segments],
                       Time(Cat(family, " in ", split.segments, " segments"), args, Shipped()));
    }
    for (const CandidateTile& candidate : candidates) {
      if (std::clamp(candidate.tile.tokens, 8, 128) != std::clamp(rows_, 8, 128)) continue;
      args.split = candidate.tile.folds ? product_.split : Split::Of(inputs_, 1);
      const std::vector<float>& want = by_segments[args.split.segments];
      RETURN_IF_ERROR(TryTile(family, candidate, args, /*spread=*/false, want));
      if (!kernels::gpu::matmul::CanSpread(args, rows_)) continue;
      RETURN_IF_ERROR(TryTile(family, candidate, args, /*spread=*/true, want));
    }
    return absl::OkStatus();
  }

  absl::Status TryTile(const std::string& family, const CandidateTile& candidate,
                       const MatmulArgs& args, bool spread, const std::vector<float>& want) {
    const auto& [tile, depth, warps, stages] = candidate;
    const std::string name =
        Cat(family, " ", tile.outputs, " x ", tile.tokens, " x ", depth, ", ", warps, " warps, ",
            stages, " stages, ", args.split.segments, spread ? " spread" : "", " segments");
    const absl::StatusOr<std::vector<float>> got = Time(name, args, [&](const MatmulArgs& own) {
      return MatmulWith(candidate.tile, spread, own, context_.multiprocessors());
    });
    if (absl::IsInternal(got.status())) return absl::OkStatus();  // The device has refused it.
    RETURN_IF_ERROR(got.status());
    if (*got == want) return absl::OkStatus();
    return absl::DataLossError(Cat("the tile ", name, " changes bits"));
  }

  // Gives the product.
  absl::StatusOr<std::vector<float>> Time(const std::string& name, MatmulArgs args,
                                          const Launcher& launch) {
    ASSIGN_OR_RETURN(args.out, Zeros(outputs_));
    const auto work = [&] {
      step_.Begin(/*recurs=*/true);
      step_.ReserveScratch(MatmulScratchBytes(args, rows_));
      for (int i = 0; i < repeats_; ++i) {
        args.weights = PieceOf(*copies_[i % copies_.size()]).weights;
        step_.Add(launch(args));
      }
      return step_.Run().status();
    };
    ASSIGN_OR_RETURN(const double seconds, SecondsOnGpu(work));
    timings_[name] = seconds / repeats_;
    std::vector<float> product(int64_t{rows_} * outputs_);
    RETURN_IF_ERROR(transfer_.Receive(args.out, product));
    return product;
  }

  kernels::gpu::Context& context_;
  kernels::gpu::Lease memory_{context_};
  kernels::gpu::Transfer transfer_{context_};
  kernels::gpu::StepRunner step_{context_};
  const int repeats_;
  const int rows_;
  const int inputs_;
  const int outputs_;
  std::vector<kernels::Owned<kernels::Matrix>> copies_;
  kernels::gpu::DeviceRows in_;
  MatmulArgs product_;  // With the weights of any copy, and no outputs.
  Timings timings_;
};

}  // namespace

absl::StatusOr<Timings> SweepTiles(std::span<const int> numbers) {
  ASSIGN_OR_RETURN(const auto context,
                   kernels::gpu::Context::Open(0, {.hopper_products = true, .fp8_products = true}));
  return Sweep(*context, numbers).Run();
}

}  // namespace sardine
