#include "sardine/pack.h"

#include <random>

#include "tests/kernels/attention/calls.h"
#include "tests/support/status_matchers.h"

namespace sardine::kernels::attention {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Ints = std::vector<int32_t>;

Pack FromLengths(const Ints& lengths) { return Pack::From(PackForm::kLengths, {lengths}).value(); }

TEST(Pack, AZeroLengthUsesUpAnIdAndNoToken) {
  const Pack pack = FromLengths({2, 0, 3});
  EXPECT_THAT(pack.cu_seqlens(), ElementsAre(0, 2, 2, 5));
  EXPECT_THAT(pack.DocumentIds(), ElementsAre(0, 0, 2, 2, 2));
  EXPECT_THAT(pack.PositionIds(), ElementsAre(0, 1, 0, 1, 2));
  EXPECT_EQ(pack.longest(), 3);
  EXPECT_THAT(FromLengths({}).cu_seqlens(), ElementsAre(0));
}

TEST(Pack, Boundaries) {
  EXPECT_THAT(FromLengths({3, 2, 1}).Boundaries(6), ElementsAre(2, 4, 5));
  EXPECT_THAT(FromLengths({3, 2, 1}).Boundaries(5), ElementsAre(2, 4));
  EXPECT_THAT(FromLengths({0, 2}).Boundaries(4), ElementsAre(1));
  EXPECT_THAT(FromLengths({0}).Boundaries(), IsEmpty());
}

TEST(Pack, FromAnIntegerCodedMask) {
  const auto describe = [](const std::vector<Ints>& mask) {
    const Pack pack = Pack::From(PackForm::kIdMask, mask).value();
    return std::tuple(pack.Indices(), pack.cu_seqlens(), pack.longest());
  };
  using Found = std::tuple<Ints, Ints, int32_t>;
  EXPECT_EQ(describe({{1, 1, 2, 2, 2, 0}, {1, 1, 1, 0, 0, 0}}),
            Found({0, 1, 2, 3, 4, 6, 7, 8}, {0, 2, 5, 8}, 3));
  EXPECT_EQ(describe({{0, 0, 1, 1}}), Found({2, 3}, {0, 2}, 2));
  EXPECT_EQ(describe({{1, 1, 0, 1, 2}}), Found({0, 1, 3, 4}, {0, 3, 4}, 3));
  EXPECT_EQ(describe({{1, 2, 1}}), Found({0, 1, 2}, {0, 1, 2, 3}, 1));
  EXPECT_EQ(describe({{1, 1}, {1, 1}}), Found({0, 1, 2, 3}, {0, 2, 4}, 2));
  EXPECT_EQ(describe({{0, 0}}), Found({}, {0}, 0));
}

TEST(Pack, AnyStepOfThePositionsButOneStartsASequence) {
  const auto offsets = [](const Ints& positions) {
    return Pack::From(PackForm::kPositionIds, {positions})->cu_seqlens();
  };
  EXPECT_EQ(offsets({0, 1, 2, 0, 1, 0}), Ints({0, 3, 5, 6}));
  EXPECT_EQ(offsets({0, 1, 5, 6}), Ints({0, 2, 4}));
  EXPECT_EQ(offsets({2, 3, 4, 2, 3}), Ints({0, 3, 5}));
  EXPECT_EQ(offsets({0, 1, 2, 1, 1}), Ints({0, 3, 4, 5}));
  EXPECT_EQ(offsets({INT32_MAX, INT32_MIN}), Ints({0, 1, 2}));
}

TEST(Pack, EveryFormGivesTheSamePackBack) {
  std::mt19937 random(1);
  for (int round = 0; round < 200; ++round) {
    Ints lengths(random() % 6);
    for (int32_t& length : lengths) length = 1 + static_cast<int32_t>(random() % 5);
    const Pack pack = FromLengths(lengths);
    EXPECT_EQ(Pack::From(PackForm::kCuSeqlens, {pack.cu_seqlens()})->Lengths(), lengths);
    EXPECT_EQ(Pack::From(PackForm::kDocumentIds, {pack.DocumentIds()})->Lengths(), lengths);
    EXPECT_EQ(Pack::From(PackForm::kPositionIds, {pack.PositionIds()})->Lengths(), lengths);
  }
}

TEST(Pack, UnpadsAndPadsBackWithZeros) {
  const Pack pack = Pack::From(PackForm::kIdMask, {{1, 0, 1}, {0, 2}}).value();
  OwnedCall call;
  const Tensor padded = call.Hold(DType::kF16, {2, 3, 2}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12});
  const HostTensor packed = pack.Unpad(padded).value();
  EXPECT_THAT(packed.shape, ElementsAre(3, 2));
  EXPECT_THAT(Floats(packed), ElementsAre(1, 2, 5, 6, 9, 10));
  EXPECT_THAT(Floats(*pack.Pad(packed.View())), ElementsAre(1, 2, 0, 0, 5, 6, 0, 0, 9, 10, 0, 0));
  EXPECT_THAT(ErrorOf(pack.Pad(padded)), HasSubstr("the pack has 3 tokens"));
  EXPECT_THAT(ErrorOf(pack.Unpad(packed.View())), HasSubstr("the pack is [2, 3, ...]"));
}

TEST(Pack, TheContextBoundsEachSequenceAndNotThePack) {
  EXPECT_OK(FromLengths({4, 4, 4}).CheckContext(4));
  EXPECT_EQ(ErrorOf(FromLengths({4, 5}).CheckContext(4)),
            "sequence 1 has 5 tokens, and the context is 4");
}

TEST(Pack, ErrorsNameTheForm) {
  const auto error = [](PackForm form, const std::vector<Ints>& rows, int32_t width = 0) {
    return ErrorOf(Pack::From(form, rows, width));
  };
  EXPECT_THAT(error(PackForm::kLengths, {{3, -1}}), HasSubstr("lengths holds -1"));
  EXPECT_THAT(error(PackForm::kLengths, {{INT32_MAX, INT32_MAX}}), HasSubstr("lengths overflows"));
  EXPECT_THAT(error(PackForm::kLengths, {{1}, {1}, {1}}, 1 << 29), HasSubstr("overflows"));
  EXPECT_THAT(error(PackForm::kLengths, {{3}}, 2), HasSubstr("width is 2"));
  EXPECT_THAT(error(PackForm::kCuSeqlens, {{1, 2}}), HasSubstr("cu_seqlens starts at 1"));
  EXPECT_THAT(error(PackForm::kCuSeqlens, {{0, 2, 1}}), HasSubstr("cu_seqlens falls"));
  EXPECT_THAT(error(PackForm::kCuSeqlens, {{}}), HasSubstr("cu_seqlens is empty"));
}

}  // namespace
}  // namespace sardine::kernels::attention
