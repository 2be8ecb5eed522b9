#include "bench/gpu_sweep.h"

#include <algorithm>

#include "base/status.h"
#include "kernels/cuda/step_runner.h"
#include "kernels/cuda/transfer.h"
#include "kernels/synthetic.h"

namespace sardine {
namespace {

class Sweep {
 public:
  Sweep(kernels::gpu::Context& context, std::span<const int> numbers)
      : context_(context),
        repeats_(numbers[0]),
        rows_(numbers[1]),
        inputs_(numbers[2]),
        outputs_(numbers[3]),
        weights_(numbers[4]) {}

  absl::StatusOr<Timings> Run() {
    ASSIGN_OR_RETURN(in_, RandomRows(rows_, inputs_));
    for (kernels::gpu::DeviceRows& copy : weights_) {
      ASSIGN_OR_RETURN(copy, RandomRows(outputs_, inputs_));
    }
    Timings timings;
    ASSIGN_OR_RETURN(const std::vector<float> want, Time(
                                                        [&](const auto& args) {
                                                          return kernels::gpu::Matmul(
                                                              args, context_.multiprocessors());
                                                        },
                                                        timings["shipped"]));
    for (const CandidateTile& tile : CandidateTiles()) {
      if (std::clamp(tile.tokens, 8, 128) != std::clamp(rows_, 8, 128)) continue;
      double seconds = 0;
      const absl::StatusOr<std::vector<float>> got = Time(tile.launch, seconds);
      if (absl::IsInternal(got.status())) continue;  // The device has refused the launch.
      RETURN_IF_ERROR(got.status());
      if (*got != want) return absl::DataLossError(Cat("the tile ", tile.name, " changes bits"));
      timings[tile.name] = seconds;
    }
    return timings;
  }

 private:
  absl::StatusOr<kernels::gpu::DeviceRows> Zeros(int64_t count, int width) {
    ASSIGN_OR_RETURN(std::byte * data,
                     memory_.AllocateZeros(count * kernels::gpu::PitchOf(width) * 2));
    return kernels::gpu::DeviceRows{data, width, DType::kBf16};
  }

  absl::StatusOr<kernels::gpu::DeviceRows> RandomRows(int count, int width) {
    ASSIGN_OR_RETURN(const kernels::gpu::DeviceRows rows, Zeros(count, width));
    const kernels::TensorSource source =
        kernels::RandomMatrix(count, width, rows.dtype, false, false, count).weights;
    RETURN_IF_ERROR(transfer_.Send(source, 0, count, rows));
    return rows;
  }

  // Gives the product.
  absl::StatusOr<std::vector<float>> Time(
      const std::function<kernels::gpu::LaunchPtr(const kernels::gpu::MatmulArgs&)>& launch,
      double& seconds) {
    kernels::gpu::MatmulArgs args = {.in = in_, .weight_rows = outputs_, .rows = {rows_}};
    ASSIGN_OR_RETURN(args.out, Zeros(rows_, outputs_));
    const auto work = [&] {
      step_.Begin(/*recurs=*/true);
      for (int i = 0; i < repeats_; ++i) {
        args.weights = weights_[i % weights_.size()];
        step_.Add(launch(args));
      }
      return step_.Run().status();
    };
    ASSIGN_OR_RETURN(seconds, SecondsOnGpu(work));
    seconds /= repeats_;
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
  std::vector<kernels::gpu::DeviceRows> weights_;
  kernels::gpu::DeviceRows in_;
};

}  // namespace

absl::StatusOr<Timings> SweepTiles(std::span<const int> numbers) {
  ASSIGN_OR_RETURN(const auto context, kernels::gpu::Context::Open());
  return Sweep(*context, numbers).Run();
}

}  // namespace sardine
