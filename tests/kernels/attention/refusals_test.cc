// Wrong arguments, limits, and the reasons that kernels give.
#include <cmath>
#include <random>

#include "kernels/attention/mask_matrix.h"
#include "tests/kernels/attention/calls.h"
#include "tests/support/status_matchers.h"

namespace sardine::kernels::attention {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

class Refusals : public testing::Test {
 protected:
  Refusals() {
    call_.Operands(DType::kF32, {8, 4, 2}, {8, 2, 2}).in.layout.cu_seqlens_q = {0, 5, 8};
  }

  Tensor Zero(const plan::Shape& shape, DType dtype = DType::kF32) {
    return call_.Hold(plan::Zeros("", dtype, shape).value());
  }

  // The inputs as they are now must be invalid. They are then put right again.
  void Expect(const std::string& start) {
    const absl::Status status = OpenAttention()->Attend(in_).status();
    EXPECT_TRUE(absl::IsInvalidArgument(status)) << start << ": " << status;
    EXPECT_THAT(ErrorOf(status), StartsWith(start));
    in_ = {.layout = {.cu_seqlens_q = {0, 5, 8}}};
    call_.Operands(DType::kF32, {8, 4, 2}, {8, 2, 2});
  }

  OwnedCall call_;
  AttentionInputs& in_ = call_.in;
};

TEST_F(Refusals, Strides) {
  for (const auto& [strides, why] : std::vector<std::pair<plan::Shape, std::string>>{
           {{8, 2}, "[8, 2], which differ in number"},
           {{-8, 2, 1}, "[-8, 2, 1], of which one is negative"},
           {{INT64_MAX, 2, 1},
            "[9223372036854775807, 2, 1], of which one is negative or overflows"},
           {{8, 1, 4}, "[8, 1, 4], of which the last must be 1"}}) {
    in_.q.strides = strides;
    Expect("q has the shape [8, 4, 2] and the strides " + why);
  }
  in_.k.strides = {5, 2, 1};
  Expect("k has 128 bytes of data");
  in_.q = Zero({2, 2, 2, 4, 2});
  in_.q.strides = {8, 16, 32, 2, 1};
  Expect("q has the shape [2, 2, 2, 4, 2] and the strides [8, 16, 32, 2, 1], so its rows are");
  in_.bias = Zero({5, 5});
  in_.bias.strides = {1, 5};
  Expect("bias has the shape [5, 5] and the strides [1, 5], and must be dense");
}

TEST_F(Refusals, AnOutputOverAnInput) {
  HostTensor shared = OwnedCall::Random(DType::kF32, in_.q.shape, 0);
  in_.q = shared.View();
  EXPECT_EQ(ErrorOf(OpenAttention()->AttendInto(in_, shared.MutableView())),
            "output overlaps an input");
}

TEST_F(Refusals, OffsetsAndLengths) {
  for (const auto& [name, offsets] : {std::pair("cu_seqlens_q", &Layout::cu_seqlens_q),
                                      std::pair("cu_seqlens_k", &Layout::cu_seqlens_k)}) {
    in_.layout.*offsets = {0, 5, 4};
    Expect(Cat(name, " falls from 5 to 4 at index 2"));
    in_.layout.*offsets = {1, 5, 8};
    Expect(Cat(name, " starts at 1"));
    in_.layout.*offsets = {0, 5, 9};
    Expect(Cat(name, " ends at 9"));
  }
  in_.layout.cu_seqlens_k = {0, 8};
  Expect("cu_seqlens_k has 2 entries");
  in_.layout.key_lengths = {4, 5};
  Expect("key_lengths[1] is 5");
  in_.layout.key_starts = {0, 4};
  Expect("key_starts needs key_lengths");
  in_.layout = {{0, 5, 8}, {}, {0, 9}, {}, 0, {0, 0}};
  Expect("key_starts[1] must be from 0 to 8");
  in_.layout = {{0, 5, 8}, {}, {}, {0, 2}, 4, {4, 1}};
  Expect("page_table[1][0] is 2, and k has 2 pages");
  in_.layout = {{0, 5, 8}, {}, {}, {0, 1}, 0, {4, 1}};
  Expect("page_size must be above 0");
  in_.k = in_.v = Zero({9, 2, 2});
  Expect("k has 9 rows and q has 8");
}

TEST_F(Refusals, ShapesTypesAndBytes) {
  in_.k = {};
  Expect("k is missing");
  in_.q = Zero({8, 8});
  Expect("q has the shape [8, 8]");
  in_.k = Zero({8, 2, 3});
  Expect("k has the shape [8, 2, 3], and must be [8, 2, 2]");
  in_.v = Zero({7, 2, 2});
  Expect("v has the shape [7, 2, 2]");
  in_.k = in_.v = Zero({8, 3, 2});
  Expect("k has 3 heads");
  in_.v = Zero({8, 2, 2}, DType::kF16);
  Expect("v is f16, and q is f32");
  in_.q.shape[0] = 9;
  Expect("q has 256 bytes of data, and f32 of shape [9, 4, 2] takes 288");
  in_.q.data = Zero({65}).data.subspan(1, 256);
  Expect("q has data that is not aligned");
  in_.q.shape[0] = -8;
  Expect("q has a negative size");
  in_.q.shape = {int64_t{1} << 62, 4, 2};
  Expect("q has the shape [4611686018427387904, 4, 2], which overflows");
  in_.v = {.shape = {0, 1 << 29, 1 << 29, 64}};
  Expect("v has the shape [0, 536870912, 536870912, 64], which overflows");
  in_.bias = Zero({8, 8});
  Expect("bias has the shape [8, 8], which does not broadcast");
  in_.sinks = Zero({2});
  Expect("sinks has the shape [2]");
  in_.output_dtype = DType::kF8E4M3;
  Expect("output_dtype is fp8 e4m3");
  in_.additional_k = in_.k;
  Expect("additional_k needs mask.neighborhood");
}

TEST_F(Refusals, Int8WhereverATypeIsGiven) {
  using In = AttentionInputs;
  const Tensor bytes = Zero({8, 2, 2}, DType::kInt8);
  for (const auto& [name, tensor] : {std::pair("q", &In::q),
                                     {"k", &In::k},
                                     {"v", &In::v},
                                     {"bias", &In::bias},
                                     {"alibi_slopes", &In::alibi_slopes},
                                     {"sinks", &In::sinks},
                                     {"q_scale", &In::q_scale},
                                     {"k_scale", &In::k_scale},
                                     {"v_scale", &In::v_scale}}) {
    in_.*tensor = bytes;
    const std::string start = Cat(name, " is int8, and must be f32");
    EXPECT_THAT(ErrorOf(OpenAttention()->Explain(in_)), StartsWith(start));
    EXPECT_THAT(ErrorOf(ExportTiles(in_, 2, 2)), StartsWith(start));
    Expect(start);
  }
  in_.mask.dense = bytes;
  Expect("mask.dense is int8");
  in_.output_dtype = DType::kInt8;
  Expect("output_dtype is int8");
  in_ = {.mask = {.neighborhood = {{3}}}};
  call_.Operands(DType::kF32, {1, 8, 4, 2}, {1, 8, 2, 2}).in.additional_k = bytes;
  Expect("additional_k is int8");

  const auto refuses = [](const auto& result, const char* name) {
    EXPECT_THAT(ErrorOf(result), StartsWith(Cat(name, " is int8, and must be ")));
  };
  HostTensor floats = plan::Zeros("", DType::kF32, {8, 4, 2}).value();
  const MutableTensor good = {DType::kF32, floats.shape, floats.data};
  const MutableTensor bad = {DType::kInt8, floats.shape, std::span(floats.data).first(64)};
  refuses(OpenAttention()->AttendInto(in_, bad), "output");
  refuses(OpenAttention()->AttendInto(in_, good, bad), "lse");
  refuses(ExportDense(in_, DType::kInt8), "the dense mask");
  const Tensor lse = Zero({8, 2});
  refuses(Merge(std::array{PartialResult{bytes, lse}}), "parts[0].output");
  refuses(Merge(std::array{PartialResult{in_.k, bytes}}), "parts[0].lse");
  refuses(Merge(std::array{PartialResult{in_.k, lse}}, DType::kInt8), "output_dtype");
  const Pack pack = Pack::From(PackForm::kLengths, {{8}}).value();
  refuses(pack.Pad(bytes), "the tensor");
  refuses(pack.Unpad(Zero({1, 8}, DType::kInt8)), "the tensor");
}

TEST_F(Refusals, Terms) {
  in_.scale = NAN;
  Expect("scale");
  in_.softcap = -1;
  Expect("softcap");
  in_.dropout.rate = 1;
  Expect("dropout.rate");
  in_.v_scale = call_.Hold(DType::kF32, {1}, {INFINITY});
  Expect("v_scale must be finite");
  in_.kernel = "flash\n";
  Expect(
      R"(kernel must be one of cuda-plain, cuda-general, cpu-plain, cpu-general, reference, not "flash\n")");
}

TEST_F(Refusals, NoRuleOfAMaskIsDroppedInSilence) {
  const std::vector<std::pair<Mask, std::string>> cases = {
      {{.left = -1}, "mask.left is -1"},
      {{.causal = Causal::kTopLeft, .right = 2}, "mask.right is 2"},
      {{.window = 2}, "mask.window"},
      {{.causal = Causal::kTopLeft, .left = 1, .window = 2}, "mask.window"},
      {{Causal::kOffsets}, "mask.offsets is missing"},
      {{Causal::kTopLeft, {1}}, "mask.offsets is set"},
      {{Causal::kOffsets, {1, 2, 3}}, "mask.offsets has 3 entries"},
      {{Causal::kOffsets, {INT32_MIN}}, "mask.offsets holds"},
      {{.dense = Zero({5, 5})}, "mask.dense is f32"},
      {{.dense = Zero({8, 8}, DType::kBool)}, "mask.dense has the shape"},
      {{.left = 2, .neighborhood = {{3}}}, "mask.neighborhood goes with no other rule"},
      {{.neighborhood = {{1}}}, "mask.neighborhood[0].kernel is 1"},
      {{.neighborhood = {{3, 1, 3}}}, "mask.neighborhood[0].kernel is 3"},
      {{.neighborhood = {{3, 4}}}, "mask.neighborhood[0].stride"},
      {{.neighborhood = {{3}}},
       "mask.neighborhood has a grid of [8], and a sequence has 5 queries"},
  };
  for (const auto& [mask, error] : cases) {
    in_.mask = mask;
    Expect(error);
  }
  // The totals are equal, and the sequences are not.
  in_.mask.causal = Causal::kDontCare;
  in_.layout.cu_seqlens_k = {0, 3, 8};
  Expect("mask.causal is don't-care, and sequence 0 has 5 queries and 3 keys");
}

TEST_F(Refusals, TileLists) {
  const std::vector<std::pair<TileLists, std::string>> cases = {
      {{4, 4, {1, 1, 1, 2}}, "mask.tiles has 1 tile rows"},
      {{8, 4, {1, 1, 1, 2}, {1}, {0}}, "mask.tiles has the shape"},
      {{8, 4, {1, 1, 1, 2}, {3}, {0, 1}}, "mask.tiles.kv_num_blocks[0]"},
      {{8, 4, {1, 1, 1, 3}, {1}, {2, 0, 1}}, "mask.tiles.kv_indices holds 2"},
      {{8, 4, {1, 1, 1, 2}, {1}, {1, 0}, {1}, {1, 0}}, "mask.tiles lists tile 1 twice"},
      {{8, 4, {1, 1, 1, 2}, {1}, {1, 0}, {1}, {0, 1}}, "mask.tiles has partial tiles, and neither"},
  };
  for (const auto& [tiles, error] : cases) {
    in_.layout = {};
    in_.mask.tiles = tiles;
    Expect(error);
  }
  in_.mask.tiles = ExportTiles(in_, 8, 8).value();
  Expect("mask.tiles counts from each sequence's start");
  // With no mask, the tiles at the edges are partial, and need no rule.
  in_.layout = {};
  in_.mask.tiles = ExportTiles(in_, 3, 3).value();
  EXPECT_TRUE(MatchesReference(*OpenAttention(), in_));
}

TEST_F(Refusals, ResultsMustFit) {
  const auto attention = OpenAttention();
  AttentionResult result = attention->Attend(in_).value();
  const MutableTensor output = result.output.MutableView();
  const MutableTensor lse = result.lse.MutableView();
  EXPECT_OK(attention->AttendInto(in_, output));
  EXPECT_THAT(ErrorOf(attention->AttendInto(in_, lse)), StartsWith("output has the shape [8, 4]"));
  EXPECT_THAT(
      ErrorOf(attention->AttendInto(in_, output, {lse.dtype, lse.shape, lse.data.first(4)})),
      StartsWith("lse has 4 bytes"));
  const std::array<PartialResult, 2> parts = {
      {{result.output.View(), result.lse.View()}, {in_.k, result.lse.View()}}};
  EXPECT_THAT(ErrorOf(Merge(parts)), StartsWith("parts[1].output has the shape"));
}

TEST_F(Refusals, PastALimit) {
  const auto error = [&](plan::AttentionLimits limits) {
    const absl::Status status = OpenAttention({.limits = limits})->Attend(in_).status();
    return absl::IsResourceExhausted(status) ? ErrorOf(status) : "";
  };
  EXPECT_THAT(error({.work = 1000}), HasSubstr("multiply-adds, and the limit is 1000"));
  EXPECT_THAT(error({.result_bytes = 255}),
              HasSubstr("output of shape [8, 4, 2] would take 256 bytes"));
  EXPECT_THAT(error({.plan = {.bytes = 10}}), HasSubstr("past the limit of 10 bytes"));
  EXPECT_THAT(OpenAttention({.limits = {.work = 1000}})->Explain(in_)->over_limit,
              HasSubstr("limit is 1000"));
  EXPECT_EQ(OpenAttention()->Explain(in_)->over_limit, "");
  in_.mask.chunk = 2;
  EXPECT_THAT(error({.plan = {.steps = 4}}), HasSubstr("4 steps to plan"));
  in_.mask.chunk = 0;
  EXPECT_THAT(ErrorOf(ExportTiles({.inputs = in_, .limits = {.plan = {.steps = 4}}}, {2, 2})),
              HasSubstr("4 steps to export"));
  EXPECT_THAT(ErrorOf(ExportTiles({.inputs = in_, .limits = {.result_bytes = 99}}, {1, 1})),
              HasSubstr("use larger tiles"));
}

std::vector<int32_t*> IntegersOf(AttentionInputs& in) {
  Mask& mask = in.mask;
  Layout& layout = in.layout;
  std::vector<int32_t*> all = {&layout.page_size, &mask.window, &mask.chunk, &mask.sink_tokens};
  std::vector<std::vector<int32_t>*> lists = {&layout.cu_seqlens_q, &layout.cu_seqlens_k,
                                              &layout.key_starts,   &layout.key_lengths,
                                              &layout.page_table,   &mask.offsets};
  for (std::optional<int32_t>* side : {&mask.left, &mask.right}) {
    if (side->has_value()) all.push_back(&side->value());
  }
  if (mask.tiles) {
    TileLists& tiles = *mask.tiles;
    all.insert(all.end(), {&tiles.tile_queries, &tiles.tile_keys});
    for (int32_t& size : tiles.shape) all.push_back(&size);
    lists.insert(lists.end(), {&tiles.kv_num_blocks, &tiles.kv_indices, &tiles.full_kv_num_blocks,
                               &tiles.full_kv_indices});
  }
  for (NeighborhoodAxis& axis : mask.neighborhood) {
    all.insert(all.end(), {&axis.kernel, &axis.stride, &axis.dilation, &axis.extent});
  }
  for (std::vector<int32_t>* list : lists) {
    for (size_t i = 0; i < std::min<size_t>(list->size(), 4); ++i) all.push_back(&(*list)[i]);
  }
  return all;
}

void Damage(AttentionInputs& in, std::mt19937& random) {
  const auto pick = [&](const auto& choices) { return choices[random() % choices.size()]; };
  if (random() % 3 != 0) {
    int32_t& value = *pick(IntegersOf(in));
    value =
        pick(std::array<int64_t, 10>{0, 1, -1, value - int64_t{1}, value + int64_t{1}, 70,
                                     plan::kMaxLength, -plan::kMaxLength, INT32_MAX, INT32_MIN});
    return;
  }
  Tensor& tensor = *pick(std::array{&in.q, &in.k, &in.v, &in.bias, &in.mask.dense, &in.sinks,
                                    &in.k_scale, &in.additional_k, &in.additional_v});
  plan::Shape& shape = tensor.shape;
  if (shape.empty() || random() % 4 == 0) {
    shape.insert(shape.begin(), 1);
  } else if (random() % 2 == 0) {
    std::swap(shape[random() % shape.size()], shape[random() % shape.size()]);
  } else {
    shape[random() % shape.size()] =
        pick(std::array<int64_t, 5>{0, 1, -1, plan::kMaxLength, INT64_MAX});
  }
}

// Its point is made under the sanitizers.
TEST(DamagedCalls, AreRefusedOrStayWithinTheirTensors) {
  const plan::AttentionLimits limits = {
      .plan = {1 << 20, 1 << 20}, .work = 1 << 28, .result_bytes = 1 << 20};
  const auto attention = OpenAttention({.limits = limits});
  std::mt19937 random(1);
  int ran = 0;
  int refused = 0;
  for (int seed = 0; seed < 400; ++seed) {
    const OwnedCall call = RandomCall(seed, Device::kCpu);
    for (int round = 0; round < 6; ++round) {
      AttentionInputs in = call.in;
      for (int i = 0; i <= round / 4; ++i) Damage(in, random);
      const absl::Status status = attention->Attend(in).status();
      ASSERT_TRUE(status.ok() || absl::IsInvalidArgument(status) ||
                  absl::IsResourceExhausted(status))
          << status;
      ++(status.ok() ? ran : refused);
      if (status.ok()) {
        ASSERT_OK(attention->Explain(in));
      }
      ExportTiles({.inputs = in, .limits = limits}, {16, 16}).IgnoreError();
    }
  }
  EXPECT_GT(ran, 400);
  EXPECT_GT(refused, 400);
}

class Dispatch : public Refusals {
 protected:
  void SetType(DType dtype, int size = 64) { call_.Operands(dtype, {8, 4, size}, {8, 2, size}); }
  Explanation On(std::optional<int> gpu) { return OpenAttention()->Explain(in_, gpu).value(); }
};

TEST_F(Dispatch, TakesTheFirstKernelThatCan) {
  SetType(DType::kBf16);
  EXPECT_EQ(On({}).kernel, "cpu-plain");
  EXPECT_EQ(On(80).kernel, "cuda-plain");
  EXPECT_EQ(On(120).architecture, "sm_120");
  in_.sinks = Zero({4});
  EXPECT_EQ(On({}).kernel, "cpu-plain");
  EXPECT_EQ(On(90).kernel, "cuda-general");
  in_.softcap = 30;
  in_.mask.chunk = 4;
  EXPECT_EQ(On({}).kernel, "cpu-general");
  EXPECT_EQ(On({}).candidates[2].refusal, "it cannot do chunks, softcap");
  in_.device = Device::kCpu;
  EXPECT_EQ(On(90).kernel, "cpu-general");
}

TEST_F(Dispatch, AGpuRefusesByName) {
  const auto refusal = [&](int gpu) { return On(gpu).candidates[1].refusal; };
  EXPECT_EQ(refusal(90), "the inputs are f32, and a GPU takes f16 or bf16");
  SetType(DType::kF8E5M2);
  EXPECT_THAT(refusal(75), AllOf(HasSubstr("sm_75 is below sm_80"), HasSubstr("fp8 e5m2")));
  SetType(DType::kF16, 257);
  EXPECT_THAT(refusal(90), HasSubstr("head size of 257"));
  EXPECT_EQ(On(90).kernel, "cpu-plain");
}

TEST_F(Dispatch, AForcedKernelOrDeviceNeverFallsBack) {
  const auto error = [&] {
    const absl::Status status = OpenAttention()->Attend(in_).status();
    EXPECT_EQ(On({}).kernel, "");
    return absl::IsUnimplemented(status) ? ErrorOf(status) : "";
  };
  in_.kernel = "cpu-plain";
  in_.dropout.rate = 0.5F;
  EXPECT_EQ(error(), "no kernel can do this. cpu-plain: it cannot do dropout.");
  in_.kernel = "";
  in_.device = Device::kCuda;
  EXPECT_THAT(error(), AllOf(HasSubstr("cuda-general: there is no GPU; the inputs are f32"),
                             Not(HasSubstr("cpu-"))));
  in_.kernel = "cpu-general";
  EXPECT_THAT(error(), HasSubstr("device names another"));
  in_.device = {};
  in_.v.device = Device::kCuda;
  EXPECT_THAT(error(), HasSubstr("a tensor is in a GPU's memory"));
}

TEST_F(Dispatch, CountsTheWork) {
  in_.mask.causal = Causal::kTopLeft;
  const Explanation explanation = On({});
  EXPECT_EQ(explanation.visible_cells, 15 + 6);
  EXPECT_EQ(explanation.tile_cells, 25 + 9);
  EXPECT_EQ(explanation.padded_cells, 2 * 25);
  EXPECT_EQ(explanation.dense_cells, 64);
  EXPECT_EQ(explanation.partial_tiles, 2);
}

}  // namespace
}  // namespace sardine::kernels::attention
