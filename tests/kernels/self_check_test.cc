#include "kernels/reference/self_check.h"

#include <cmath>

#include "kernels/cpu/cpu_backend.h"
#include "tests/support/status_matchers.h"

namespace sardine::kernels {
namespace {

using ::testing::HasSubstr;

std::string SelfCheckWith(const std::function<void(cpu::KernelSet&)>& damage,
                          const reference::SelfCheckSizes& sizes = {}) {
  cpu::KernelSet kernels = cpu::SupportedKernelSets().front();
  damage(kernels);
  plan::PlanCache plans;
  return ErrorOf(reference::SelfCheck(*cpu::MakeCpuBackend(kernels, 1, plans), sizes));
}

TEST(SelfCheck, NamesAKernelThatIsWrong) {
  EXPECT_THAT(SelfCheckWith([](cpu::KernelSet& k) { k.matmul = [](const cpu::MatmulTask&) {}; }),
              HasSubstr("linear in f32 gives 0 where"));
  EXPECT_THAT(SelfCheckWith([](cpu::KernelSet& k) {
                k.multiply_int16 = [](const cpu::MatmulTask&, cpu::Int16Rows) {};
              }),
              HasSubstr("linear in int16"));
  EXPECT_THAT(SelfCheckWith([](cpu::KernelSet& k) {
                k.rope_store = [](const cpu::RopeStoreTask&) { return true; };
              }),
              HasSubstr("attention over f32"));
  EXPECT_THAT(SelfCheckWith([](cpu::KernelSet& k) {
                k.add_norm = [](float*, const float*, const Norm&, float* out) { *out = NAN; };
              }),
              HasSubstr("add and norm gives nan"));
}

TEST(SelfCheck, CoversAdaptersAndOpenSequences) {
  EXPECT_THAT(
      SelfCheckWith([](cpu::KernelSet& k) { k.project_down = [](const cpu::DownTask&) {}; }),
      HasSubstr("linear with adapters"));
  EXPECT_THAT(SelfCheckWith([](cpu::KernelSet& k) {
                k.attend = [](std::span<const cpu::PagedTask> tasks) {
                  cpu::PagedTask causal = tasks.front();
                  causal.attention.mask.right = 0;
                  cpu::SupportedKernelSets().front().attend({&causal, 1});
                };
              }),
              HasSubstr("a picture's attention"));
}

TEST(SelfCheck, CoversTheQuantizedProductsThatAreInUse) {
  const auto in_int4 = [](cpu::KernelSet& k) {
    k.integer.multiply = [](const cpu::IntegerTask& task) {
      cpu::SupportedKernelSets().front().integer.multiply(task);
      if (task.shape.coding.bits == 4) *task.sums += 1;
    };
  };
  const Coding int8 = CodingOf(Quantization::kInt8);
  EXPECT_EQ(SelfCheckWith(in_int4, {.codings = {int8}}), SelfCheckWith([](cpu::KernelSet&) {}));
  EXPECT_THAT(SelfCheckWith(in_int4, {.codings = {int8, CodingOf(Quantization::kInt4)}}),
              HasSubstr("linear in codes of 4 bits"));
}

TEST(SelfCheck, NoticesOneBitThatDependsOnTheBatch) {
  EXPECT_THAT(SelfCheckWith([](cpu::KernelSet& k) {
                k.matmul = [](const cpu::MatmulTask& task) {
                  cpu::SupportedKernelSets().front().matmul(task);
                  if (task.in.count == 1) *task.out[0] = std::nextafter(*task.out[0], 9.0F);
                };
              }),
              HasSubstr("other bits alone than in a batch"));
}

}  // namespace
}  // namespace sardine::kernels
