// What a tiny model cannot reach: rotations at real sizes and far positions, and the functions
// behind logprobs, rerankers' scores and templates over their whole range.
#include "base/portable_math.h"
#include "engine/model/rope_config.h"
#include "tests/arithmetic/case.h"
#include "tests/arithmetic/made_up.h"

namespace sardine::golden {
namespace {

absl::Status Rotate(const std::string& keys, kernels::Backend& backend, Bits& bits) {
  constexpr int kHeadDim = 96;
  ASSIGN_OR_RETURN(const Json json, Json::Parse(Cat(R"({"rope_parameters": {)", keys, "}}"), ""));
  std::vector<std::string> warnings;
  ASSIGN_OR_RETURN(const model::Rope rope, model::ReadRope(json, {}, {kHeadDim, 131072}, warnings));
  SARDINE_CHECK(warnings.empty());
  bits.Add(rope.long_frequencies);

  kernels::Batch batch;
  batch.tables.clear();
  for (int64_t position = 0; position < 1 << 30; position += position / 8 + 1) {
    batch.AppendRows({{0}}, static_cast<int32_t>(position));
  }
  ASSIGN_OR_RETURN(const auto frequencies, kernels::Upload(backend, rope.frequencies));
  ASSIGN_OR_RETURN(const auto angles, backend.Allocate(batch.rows(), kHeadDim, DType::kF32));
  backend.BeginStep(batch, {});
  backend.RopeAngles(*frequencies, {}, rope.scale, *angles);
  RETURN_IF_ERROR(backend.EndStep());
  bits.Add(backend.Read(*angles));
  return absl::OkStatus();
}

Case RopeCase(std::string_view name, std::string keys) {
  return {Cat("rope/", name), std::bind_front(Rotate, std::move(keys))};
}

absl::Status CallFunctions(kernels::Backend& /*backend*/, Bits& bits) {
  for (const float x : Numbers("functions").Floats(2000, 7)) {
    const double power = PortableExp(x * 8.0);
    bits.Add(power);
    bits.Add(PortableLog(1 + power));
    bits.Add(PortablePow(power, 1.0 / 3));
    std::vector results = {static_cast<float>(PortableExp(std::abs(x))), 0.0F};
    PortableSinCos({results.data(), 1}, &results[0], &results[1]);
    bits.Add(results);
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<Case> FunctionCases() {
  std::string factors = "[1";
  for (int i = 1; i < 48; ++i) factors += Cat(", ", i, ".3");
  factors += "]";
  constexpr std::string_view kTrained = R"("original_max_position_embeddings": 4096, )";
  return {
      RopeCase("default", R"("rope_theta": 130000)"),
      RopeCase("linear", R"("rope_type": "linear", "factor": 3)"),
      RopeCase("llama3", Cat(kTrained, R"("rope_type": "llama3", "rope_theta": 5e5, "factor": 32,
                                          "low_freq_factor": 1, "high_freq_factor": 4)")),
      RopeCase("yarn", Cat(kTrained, R"("rope_type": "yarn", "rope_theta": 1e6, "factor": 4)")),
      RopeCase("yarn-untruncated", Cat(kTrained, R"("rope_type": "yarn", "truncate": false,
                                                    "mscale": 1, "mscale_all_dim": 0.7)")),
      RopeCase("longrope", Cat(kTrained, R"("rope_type": "longrope", "short_factor": )", factors,
                               R"(, "long_factor": )", factors)),
      {"functions", CallFunctions},
  };
}

}  // namespace sardine::golden
