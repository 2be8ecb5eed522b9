#include "base/error_details.h"

#include <gtest/gtest.h>

#include <random>

#include "absl/strings/cord.h"

namespace sardine {
namespace {

std::string PathAtFault(const absl::Status& status, const FieldNames& names = {}) {
  const std::optional<Field> field = DetailsOf(status).at_fault;
  return field ? field->Path(names) : "none";
}

TEST(ErrorDetails, EachProtocolWordsTheFieldsAndNothingElse) {
  const absl::Status status = InvalidField(Field("inputs")[2].Member("ids")[0], " has inputs.ids, ",
                                           7, " and ", Field::AsSent("inputs"));
  EXPECT_EQ(status.message(), "inputs[2].ids[0] has inputs.ids, 7 and inputs");
  const FieldNames names = {{"inputs", "input"}, {".ids", ""}, {"[2]", "?"}};
  EXPECT_EQ(DetailsOf(status).Message(names), "input[2][0] has inputs.ids, 7 and inputs");
  EXPECT_EQ(PathAtFault(status, names), "input[2][0]");
  EXPECT_TRUE(Field("inputs")[2].IsIn("inputs"));
  EXPECT_FALSE(Field::AsSent("inputs").IsIn("inputs"));
}

TEST(ErrorDetails, APlainStatusIsAboutNoField) {
  const absl::Status status = Invalid("prompt is too long: max_tokens");
  EXPECT_EQ(DetailsOf(status).kind, ErrorKind::kOther);
  EXPECT_EQ(PathAtFault(status), "none");
  EXPECT_EQ(DetailsOf(status).Message({{"max_tokens", "other"}}), status.message());
}

TEST(ErrorDetails, AnOverflowKeepsItsCounts) {
  ErrorDetails details = ErrorDetails::Of(Field("prompt"), " is too long");
  EXPECT_FALSE(DetailsOf(details.ToStatus(absl::StatusCode::kInvalidArgument)).overflow);
  details.overflow = {int64_t{1} << 40, 63};
  const Overflow kept =
      DetailsOf(Annotate(details.ToStatus(absl::StatusCode::kInvalidArgument), "a"))
          .overflow.value_or(Overflow());
  EXPECT_EQ(kept.tokens, int64_t{1} << 40);
  EXPECT_EQ(kept.limit, 63);
}

TEST(ErrorDetails, AChangeKeepsAllElse) {
  absl::Status status = WithKind(ErrorKind::kBusy, UnsupportedField(Field("a"), " is wrong"));
  status.SetPayload("other", absl::Cord("kept"));
  status = Annotate(status, "context");
  EXPECT_EQ(PathAtFault(status), "a");
  status = InField(Field("b"), status);
  EXPECT_EQ(PathAtFault(status), "b");
  status = Blame(Field("c"), status);
  EXPECT_EQ(PathAtFault(status), "c");
  EXPECT_TRUE(absl::IsUnimplemented(status));
  EXPECT_EQ(DetailsOf(status).kind, ErrorKind::kBusy);
  EXPECT_EQ(DetailsOf(status).Message({{"a", "A"}, {"b", "B"}}), "B: context: A is wrong");
  EXPECT_EQ(std::string(status.GetPayload("other").value_or(absl::Cord())), "kept");
  EXPECT_EQ(Blame(Field("a"), WithKind(ErrorKind::kBusy, absl::OkStatus())), absl::OkStatus());
}

TEST(ErrorDetails, AnyBytesComeBackAsTheyWere) {
  std::mt19937 random(1);
  const auto bytes = [&] {
    std::string text(random() % 8 == 0 ? random() % 5000 : random() % 4, '\0');
    for (char& c : text) c = static_cast<char>(random() % 2 == 0 ? random() % 6 : random());
    return text;
  };
  for (int round = 0; round < 500; ++round) {
    const std::string before = bytes();
    const std::string sent = bytes();
    const std::string after = bytes();
    const absl::Status status = InvalidField(before, Field::AsSent(sent), Field("a"), after);
    ASSERT_EQ(DetailsOf(status).Message({{"a", "b"}}), Cat(before, sent, "b", after));
    ASSERT_EQ(PathAtFault(status), sent);
  }
}

}  // namespace
}  // namespace sardine
