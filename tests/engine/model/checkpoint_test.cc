#include "engine/model/formats/checkpoint.h"

#include <cmath>
#include <numeric>
#include <random>
#include <set>

#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace sardine::model {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string Safetensors(std::string_view header, std::string_view data) {
  const uint64_t size = header.size();
  return Cat(std::string_view(reinterpret_cast<const char*>(&size), sizeof(size)), header, data);
}

// a = [[1, 2], [3, 4]] in bf16, and b = [[5, 6]] in f16.
std::string TwoTensors() {
  return Safetensors(R"({"a": {"dtype": "BF16", "shape": [2, 2], "data_offsets": [0, 8]},
                         "b": {"dtype": "F16", "shape": [1, 2], "data_offsets": [8, 12]}})",
                     std::string_view("\x80\x3F\x00\x40\x40\x40\x80\x40\x00\x45\x00\x46", 12));
}

absl::StatusOr<std::vector<float>> ReadStack(const TempDir& dir, int first, int count,
                                             std::optional<DType> dtype = {}) {
  ASSIGN_OR_RETURN(Checkpoint checkpoint, Checkpoint::Open(dir.path()));
  checkpoint.ConvertTo(dtype);
  ASSIGN_OR_RETURN(const kernels::TensorSource source, checkpoint.Stack({{{"a", 2}, {"b", 1}}}, 2));
  std::vector<float> stored(2 * count);
  std::vector<float> values(2 * count);
  RETURN_IF_ERROR(source.read(first, count, stored.data()));
  kernels::Widen(source.dtype, stored.data(), 2 * count, values.data());
  return values;
}

TEST(Checkpoint, StacksTensorsOfDifferentTypes) {
  const TempDir dir;
  dir.Write("model.safetensors", TwoTensors());
  EXPECT_THAT(ReadStack(dir, 0, 3).value(), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(ReadStack(dir, 1, 2, DType::kBf16).value(), ElementsAre(3, 4, 5, 6));
  EXPECT_THAT(ReadStack(dir, 2, 1, DType::kF16).value(), ElementsAre(5, 6));
  EXPECT_THAT(ReadStack(dir, 0, 1).value(), ElementsAre(1, 2));
}

// Of a module of FP8 weights with one scale.
bool RoundsItsInputs(std::string_view quantization) {
  const TempDir dir;
  dir.Write(
      "model.safetensors",
      Safetensors(R"({"m.weight": {"dtype": "F8_E4M3", "shape": [2, 2], "data_offsets": [0, 4]},
                "m.weight_scale": {"dtype": "BF16", "shape": [], "data_offsets": [4, 6]}})",
                  "8888\x80\x3F"));
  const Json config =
      Json::Parse(Cat(R"({"quantization_config": {)", quantization, "}}"), "config.json").value();
  Checkpoint checkpoint =
      Checkpoint::Open(dir.path(), QuantizationConfig::Read(config, dir.path()).value()).value();
  const kernels::TensorSource source = checkpoint.Stack({{{"m.weight", 2}}}, 2).value();
  return source.coded && source.coded->coding.takes_fp8_products();
}

TEST(Checkpoint, OnlyOneThatRoundsItsInputsToFp8TakesFp8Arithmetic) {
  EXPECT_TRUE(RoundsItsInputs(R"("quant_method": "fp8", "activation_scheme": "dynamic")"));
  EXPECT_TRUE(RoundsItsInputs(R"("quant_method": "fp8", "activation_scheme": "static")"));
  EXPECT_FALSE(RoundsItsInputs(R"("quant_method": "fp8")"));
  EXPECT_TRUE(RoundsItsInputs(R"("quant_algo": "FP8")"));
  EXPECT_FALSE(RoundsItsInputs(R"("quant_algo": "FP8_PB_WO")"));
  EXPECT_FALSE(RoundsItsInputs(
      R"("quant_algo": "MIXED_PRECISION", "quantized_layers": {"m": {"quant_algo": "FP8_PB_WO"}})"));
  const auto groups = [](std::string_view first, std::string_view second) {
    constexpr std::string_view kGroup = R"({"weights": {"type": "float"}, "input_activations": )";
    return Cat(R"("quant_method": "compressed-tensors", "config_groups": {"a": )", kGroup, first,
               R"(}, "b": )", kGroup, second, "}}");
  };
  constexpr std::string_view kFloats = R"({"type": "float", "num_bits": 8, "dynamic": true})";
  EXPECT_TRUE(RoundsItsInputs(groups(kFloats, kFloats)));
  EXPECT_FALSE(RoundsItsInputs(groups(kFloats, "null")));
  EXPECT_FALSE(RoundsItsInputs(groups(R"({"type": "int", "num_bits": 8})", kFloats)));
  EXPECT_FALSE(RoundsItsInputs(groups(R"({"type": "float", "num_bits": 4})", kFloats)));
}

TEST(Checkpoint, FindsANumberThatIsNotFiniteInAnyPlaceAndType) {
  const TempDir dir;
  for (const auto& [name, dtype, largest] : {std::tuple("F32", DType::kF32, 3.4e38F),
                                             {"BF16", DType::kBf16, 3.3e38F},
                                             {"F16", DType::kF16, 65504.0F}}) {
    for (const float odd : {largest, -largest, INFINITY, -INFINITY, NAN}) {
      for (size_t place = 0; place < 3; ++place) {
        std::vector<float> values(3, -largest);
        values[place] = odd;
        std::string data(3 * SizeOf(dtype), '\0');
        kernels::Narrow(values.data(), 3, dtype, data.data());
        dir.Write("model.safetensors",
                  Safetensors(Cat(R"({"a": {"dtype": ")", name,
                                  R"(", "shape": [3], "data_offsets": [0, )", data.size(), "]}}"),
                              data));
        Checkpoint checkpoint = Checkpoint::Open(dir.path()).value();
        ASSERT_TRUE(checkpoint.Vector("a", 3).ok());
        EXPECT_EQ(checkpoint.table().CheckTaken().ok(), std::isfinite(odd)) << name << odd;
      }
    }
  }
}

TEST(Checkpoint, ReadsOnlyTheShardsThatTheIndexNames) {
  const TempDir dir;
  dir.Write("one.safetensors", TwoTensors());
  dir.Write("extra.safetensors", "not weights");
  const auto read_with = [&](std::string_view shard) {
    dir.Write("model.safetensors.index.json",
              Cat(R"({"weight_map": {"a": "one.safetensors", "b": ")", shard, "\"}}"));
    return ErrorOf(ReadStack(dir, 0, 3));
  };
  EXPECT_THAT(read_with("two.safetensors"), HasSubstr("two.safetensors: No such file"));
  dir.Write("two.safetensors", TwoTensors());
  EXPECT_EQ(read_with("two.safetensors"), "OK");
  dir.Write("two.safetensors", Safetensors("{}", ""));
  EXPECT_THAT(read_with("two.safetensors"), HasSubstr(R"(two.safetensors: lacks tensor "b")"));
  EXPECT_THAT(read_with("../one.safetensors"), HasSubstr("leads outside the folder"));
}

TEST(Checkpoint, FollowsTheLinksOfTheHubsCache) {
  const TempDir dir;
  dir.Write("blobs/hash", TwoTensors());
  const std::filesystem::path snapshot =
      dir.Write("snapshots/commit/model.safetensors.index.json", R"({"weight_map": {"a": "one"}})")
          .parent_path();
  std::filesystem::create_symlink("../../blobs/hash", snapshot / "one");
  EXPECT_TRUE(Checkpoint::Open(snapshot).value().Has("a"));
}

TEST(Checkpoint, ErrorsNameTheFileAndTheFault) {
  const auto with_a = [](std::string_view entry, int bytes) {
    return Safetensors(Cat(R"({"a": {)", entry, "}}"), std::string(bytes, '\x7F'));
  };
  const std::vector<std::pair<std::string, const char*>> cases = {
      {"", "cut short at byte 0"},
      {"version https://git-lfs", "Git LFS pointer"},
      {"<!DOCTYPE html>", "not a safetensors file"},
      {Safetensors("{]", ""), "not valid JSON"},
      {TwoTensors() + "x", "too long"},
      {Safetensors("{}", ""), "tensor a is missing"},
      {with_a(R"("dtype": "F16", "shape": [2, 2], "data_offsets": [0, 8])", 7), "cut short"},
      {with_a(R"("dtype": "F16", "shape": [2, 2], "data_offsets": [2, 10])", 10), "leave a gap"},
      {with_a(R"("dtype": "F16", "shape": [2, 2], "data_offsets": [0, 6])", 6), "fit its shape"},
      {with_a(R"("dtype": "F16", "shape": [4294967296, 4294967296], "data_offsets": [0, 0])", 0),
       "fit its shape"},
      {with_a(R"("dtype": "F16", "shape": [1, 4], "data_offsets": [0, 8])", 8),
       "has shape [1, 4], and the model's config implies [2, 2]"},
      {with_a(R"("dtype": "I8", "shape": [2, 2], "data_offsets": [0, 4])", 4), R"(has type "I8")"},
  };
  for (const auto& [content, message] : cases) {
    const TempDir dir;
    dir.Write("model.safetensors", content);
    EXPECT_THAT(ErrorOf(ReadStack(dir, 0, 3)),
                AllOf(HasSubstr("model.safetensors"), HasSubstr(message)));
  }
}

TEST(Checkpoint, AnyCutIsRefusedAndAnyDamageIsOneLine) {
  const TempDir dir;
  const std::string whole = TwoTensors();
  std::mt19937 random(6);
  for (size_t i = 0; i < whole.size(); ++i) {
    dir.Write("model.safetensors", whole.substr(0, i));
    ASSERT_THAT(ErrorOf(ReadStack(dir, 0, 3)), HasSubstr("cut short"));
    std::string damaged = whole;
    damaged[i] = static_cast<char>(random());
    dir.Write("model.safetensors", damaged);
    ASSERT_THAT(ErrorOf(ReadStack(dir, 0, 3)), Not(HasSubstr("\n")));
  }
}

// A matrix of 5 rows of 38 bytes, which is a block of the hash and a part of one.
constexpr int kDigestBytes = 5 * 38;

// After it is read in these ranges of rows.
std::string DigestOf(std::string_view bytes, const std::vector<kernels::Range>& reads,
                     std::optional<DType> dtype = {}) {
  const TempDir dir;
  dir.Write("model.safetensors",
            Safetensors(R"({"a": {"dtype": "BF16", "shape": [5, 19], "data_offsets": [0, 190]}})",
                        bytes));
  Checkpoint checkpoint = Checkpoint::Open(dir.path()).value();
  checkpoint.ConvertTo(dtype);
  const kernels::TensorSource source = checkpoint.Stack({{{"a", 5}}}, 19).value();
  std::vector<float> room(kDigestBytes);
  for (const kernels::Range rows : reads)
    EXPECT_OK(source.read(rows.begin, rows.size(), room.data()));
  return checkpoint.table().Digest().value();
}

std::string CountingBytes() {
  std::string bytes(kDigestBytes, '\0');
  std::iota(bytes.begin(), bytes.end(), '\0');
  return bytes;
}

// The number comes from a separate program. Another would change every fingerprint.
TEST(Checkpoint, TheDigestIsTheSameEverywhereHoweverTheWeightsAreRead) {
  const std::string bytes = CountingBytes();
  const std::string digest = "a BF16 5,19 1047214775810739827\n";
  EXPECT_EQ(DigestOf(bytes, {{0, 5}}), digest);
  EXPECT_EQ(DigestOf(bytes, {{3, 5}, {0, 1}, {1, 3}}), digest);
  EXPECT_EQ(DigestOf(bytes, {{0, 5}, {2, 4}}), digest);
  EXPECT_EQ(DigestOf(bytes, {{1, 2}}, DType::kF32), digest);
  EXPECT_EQ(DigestOf(bytes, {}), digest);
}

TEST(Checkpoint, TheDigestChangesWithEachByteAndWithTheOrderOfRowsAndWords) {
  const std::string bytes = CountingBytes();
  std::set<std::string> digests = {DigestOf(bytes, {{0, 5}})};
  for (int i = 0; i < kDigestBytes; ++i) {
    std::string changed = bytes;
    changed[i] = static_cast<char>(changed[i] ^ (1 << (i % 8)));
    digests.insert(DigestOf(changed, {{0, 3}}));
  }
  for (const int size : {8, 38}) {
    std::string swapped = bytes;
    std::swap_ranges(swapped.begin(), swapped.begin() + size, swapped.begin() + size);
    digests.insert(DigestOf(swapped, {{0, 5}}));
  }
  EXPECT_EQ(digests.size(), 1 + kDigestBytes + 2);
}

TEST(Checkpoint, AWeightTooLargeForF16IsRefused) {
  const TempDir dir;
  std::string content = TwoTensors();
  content[content.size() - 11] = '\x48';
  dir.Write("model.safetensors", content);
  EXPECT_THAT(ErrorOf(ReadStack(dir, 0, 3, DType::kF16)), HasSubstr("a does not fit in f16"));
}

}  // namespace
}  // namespace sardine::model
