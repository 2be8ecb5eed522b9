// The attention library on a GPU, real or emulated.
#include <map>

#include "kernels/cuda/context.h"
#include "kernels/cuda/transfer.h"
#include "tests/kernels/attention/calls.h"
#include "tests/support/status_matchers.h"

namespace sardine::kernels::gpu {
namespace {

using ::testing::HasSubstr;

class GpuAttentionTest : public testing::Test {
 protected:
  const std::unique_ptr<Attention> attention_ =
      attention::OpenAttention({.device = Device::kCuda, .open_gpu = OpenGpuAttention});
};

// In two tests, so that they can run side by side.
class RandomMixes : public GpuAttentionTest, public testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(Gpu, RandomMixes, testing::Values(0, 1));

TEST_P(RandomMixes, MatchTheReference) {
  std::map<std::string, int> kernels;
  for (int seed = GetParam(); seed < 200; seed += 2) {
    const attention::OwnedCall call = attention::RandomCall(seed, Device::kCuda);
    ASSERT_TRUE(attention::MatchesReference(*attention_, call.in)) << "seed " << seed;
    ++kernels[attention_->Explain(call.in)->kernel];
  }
  EXPECT_GE(kernels["cuda-plain"], 8);
  EXPECT_GE(kernels["cuda-general"], 50);
}

TEST_F(GpuAttentionTest, StridesChangeNoBit) {
  for (int seed = 0; seed < 20; ++seed) {
    attention::OwnedCall call = attention::RandomCall(seed, Device::kCuda);
    const AttentionResult dense = attention_->Attend(call.in).value();
    call.Spread(seed);
    ASSERT_EQ(attention_->Attend(call.in).value().output.data, dense.output.data) << seed;
  }
}

TEST_F(GpuAttentionTest, EachHeadSizeAndManyHeadsMatchTheReference) {
  for (const plan::Shape& q :
       {plan::Shape{35, 1, 32}, {35, 1, 96}, {35, 1, 128}, {35, 1, 256}, {2, 130, 8}}) {
    attention::OwnedCall call;
    call.Operands(DType::kF16, q, {70, 1, q[2]});
    call.in.mask = {.causal = Causal::kBottomRight, .window = 9};
    EXPECT_TRUE(attention::MatchesReference(*attention_, call.in)) << q[2];
    call.in.mask.sink_tokens = 2;
    EXPECT_TRUE(attention::MatchesReference(*attention_, call.in)) << q[2];
  }
}

TEST_F(GpuAttentionTest, PackingChangesNoBit) {
  attention::OwnedCall call;
  AttentionInputs& in = call.Operands(DType::kBf16, {100, 2, 16}, {100, 1, 16}).in;
  in.mask.causal = Causal::kTopLeft;
  for (const float rate : {0.0F, 0.25F}) {
    in.layout = {.cu_seqlens_q = {0, 3, 30, 100}};
    in.dropout = {rate, 5, 0};
    const std::vector<float> packed = attention::Floats(attention_->Attend(in)->output);
    AttentionInputs alone = in;
    alone.q = {in.q.dtype, {70, 2, 16}, in.q.data.last(70 * 2 * 16 * 2)};
    alone.layout = {.key_starts = {30}, .key_lengths = {70}};
    alone.dropout.offset = 2;
    EXPECT_EQ(attention::Floats(attention_->Attend(alone)->output),
              std::vector(packed.begin() + 30 * 2 * 16, packed.end()));
  }
}

TEST_F(GpuAttentionTest, TensorsMayBeInItsMemory) {
  attention::OwnedCall call;
  AttentionInputs& in = call.Operands(DType::kF16, {20, 2, 8}, {20, 2, 8}).in;
  in.layout.cu_seqlens_q = {0, 5, 17};
  in.bias = call.Hold(attention::OwnedCall::Random(DType::kF32, {12, 12}, 1));
  AttentionResult wanted = attention_->Attend(in).value();

  const auto context = Context::Open().value();
  Transfer transfer(*context);
  Lease memory(*context);
  // Two bytes in, where no chunk is aligned.
  const auto room = [&](DType dtype, size_t bytes) {
    return std::span(memory.Allocate(bytes + 4).value() + SizeOf(dtype), bytes);
  };
  for (Tensor* tensor : {&in.q, &in.k, &in.v, &in.bias}) {
    const std::span<std::byte> copy = room(tensor->dtype, tensor->data.size());
    ASSERT_OK(transfer.SendBytes(tensor->data, copy.data()));
    *tensor = {tensor->dtype, tensor->shape, copy, Device::kCuda};
  }
  const auto like = [&](const HostTensor& host) {
    return MutableTensor{host.dtype, host.shape, room(host.dtype, host.data.size()), Device::kCuda};
  };
  const MutableTensor output = like(wanted.output);
  const MutableTensor lse = like(wanted.lse);
  ASSERT_OK(attention_->AttendInto(in, output, lse));
  for (const auto& [found, host] :
       {std::pair(&output, &wanted.output), std::pair(&lse, &wanted.lse)}) {
    std::vector<std::byte> bytes(host->data.size());
    ASSERT_OK(transfer.ReceiveBytes(found->data.data(), bytes));
    EXPECT_EQ(bytes, host->data);
  }
}

TEST_F(GpuAttentionTest, F32IsRefusedAndNotMovedToTheCpu) {
  EXPECT_THAT(ErrorOf(attention_->Attend(
                  attention::OwnedCall().Operands(DType::kF32, {1, 1, 8}, {1, 1, 8}).in)),
              HasSubstr("the inputs are f32"));
}

}  // namespace
}  // namespace sardine::kernels::gpu
