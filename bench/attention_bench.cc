// Sardine's side of beside_pytorch.py. Each line of input is a problem: a mask, its size, the
// heads, how many runs, and the sequences' lengths or a grid's extents. The answer is a line of
// JSON.
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <iterator>
#include <numeric>
#include <random>
#include <sstream>

#include "kernels/plan/plan_cache.h"
#include "kernels/plan/problem.h"
#include "sardine/attention.h"

namespace sardine {
namespace {

constexpr int64_t kHeadSize = 64;

template <typename Work>
double MedianSeconds(int runs, Work work) {
  std::vector<double> seconds;
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    seconds.push_back(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(seconds.begin(), seconds.end());
  return seconds[runs / 2];
}

int64_t PeakBytes() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

// With the variance of a standard normal.
std::vector<float> RandomValues(int64_t count, int seed) {
  std::minstd_rand random(seed);
  std::uniform_real_distribution<float> uniform(-1.7F, 1.7F);
  std::vector<float> values(count);
  for (float& value : values) value = uniform(random);
  return values;
}

// From the arguments to the plan in hand, when the cache has it.
double CachedPlanSeconds(const AttentionInputs& inputs) {
  kernels::plan::PlanCache plans;
  return MedianSeconds(101, [&] {
    kernels::plan::Problem problem =
        kernels::plan::MakeProblem(inputs, kernels::plan::Check::kAll).value();
    problem.key.tile = {128, 64};
    plans.Get(problem.key);
  });
}

// Gives the dimensions before the heads.
kernels::plan::Shape Describe(const std::string& mask, int32_t size,
                              const std::vector<int32_t>& lengths, AttentionInputs& inputs) {
  if (mask == "neighborhood") {
    inputs.mask.neighborhood = {{size}};
    kernels::plan::Shape grid = {1};
    grid.insert(grid.end(), lengths.begin(), lengths.end());
    return grid;
  }
  inputs.layout.cu_seqlens_q = {0};
  std::partial_sum(lengths.begin(), lengths.end(), std::back_inserter(inputs.layout.cu_seqlens_q));
  inputs.mask = {.causal = Causal::kDontCare, .window = mask == "window" ? size : 0};
  if (mask == "softcap") inputs.softcap = static_cast<float>(size);
  return {inputs.layout.cu_seqlens_q.back()};
}

void Measure(Attention& attention, std::istream& problem) {
  std::string mask;
  int32_t size = 0;
  int64_t heads = 0;
  int runs = 0;
  problem >> mask >> size >> heads >> runs;
  AttentionInputs inputs;
  kernels::plan::Shape shape =
      Describe(mask, size, {std::istream_iterator<int32_t>(problem), {}}, inputs);
  shape.insert(shape.end(), {heads, kHeadSize});
  std::array<std::vector<float>, 4> values;
  for (int i = 0; i < 4; ++i) values[i] = RandomValues(kernels::plan::ElementsOf(shape), i + 1);
  for (int i = 0; Tensor* tensor : {&inputs.q, &inputs.k, &inputs.v}) {
    *tensor = {DType::kF32, shape, std::as_bytes(std::span(values[i++]))};
  }
  const MutableTensor output = {DType::kF32, shape, std::as_writable_bytes(std::span(values[3]))};

  const int64_t before = PeakBytes();
  const double seconds = MedianSeconds(runs, [&] {
    const absl::Status status = attention.AttendInto(inputs, output);
    if (!status.ok()) throw std::runtime_error(status.ToString());
  });
  const int64_t grown = PeakBytes() - before;
  const Explanation explanation = attention.Explain(inputs).value();
  std::cout << R"({"seconds": )" << seconds << R"(, "grown_bytes": )" << grown
            << R"(, "tensor_bytes": )" << 4 * output.data.size() << R"(, "plan_bytes": )"
            << explanation.plan_bytes << R"(, "cached_plan_seconds": )" << CachedPlanSeconds(inputs)
            << R"(, "flops": )" << 4 * explanation.visible_cells * heads * kHeadSize << "}\n"
            << std::flush;
}

}  // namespace
}  // namespace sardine

int main() {
  const auto attention = sardine::Attention::Create({.device = sardine::Device::kCpu}).value();
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream problem(line);
    sardine::Measure(*attention, problem);
  }
}
