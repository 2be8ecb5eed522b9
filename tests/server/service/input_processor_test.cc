// How a prompt and its output share the context.
#include "server/service/checks.h"
#include "tests/server/service/generate_fixture.h"
#include "tests/support/status_matchers.h"

namespace sardine::service {
namespace {

std::pair<int64_t, int64_t> OverflowOf(const Generated& reply) {
  const ErrorDetails details = DetailsOf(reply.status);
  EXPECT_EQ(details.kind, ErrorKind::kContextLength) << reply.status;
  const Overflow overflow = details.overflow.value_or(Overflow());
  return {overflow.tokens, overflow.limit};
}

TEST_F(ServiceTest, APromptThatIsTooLongSaysByHowMuch) {
  Start();
  using Counts = std::pair<int64_t, int64_t>;
  EXPECT_EQ(OverflowOf(Call(Request(1, std::string(64, 'x')))), Counts(64, 63));
  EXPECT_EQ(OverflowOf(Call({.input = std::vector<int64_t>(70, 'x')})), Counts(70, 63));
  EXPECT_EQ(OverflowOf(Call(Request(10, std::string(60, 'x')))), Counts(60, 54));
  GenerateRequest several = Request(1);
  several.more_inputs = {std::string(100'000, 'x')};
  EXPECT_EQ(OverflowOf(Call(several)), Counts(CountingLimit(64) + 1, 63));
  EXPECT_FALSE(DetailsOf(Call(Request(64)).status).overflow);  // No prompt would be short enough.
}

TEST_F(ServiceTest, AClampedLengthGivesWayToThePrompt) {
  Start();
  const auto length = [&](int64_t max_tokens, size_t prompt) {
    GenerateRequest request = Request(max_tokens, std::string(prompt, 'x'));
    request.clamp_max_tokens = true;
    const Generated reply = Call(request);
    return reply.status.ok() ? std::ssize(reply.choice().tokens) : -1;
  };
  EXPECT_EQ(length(INT64_MAX, 60), 4);
  EXPECT_EQ(length(3, 60), 3);
  EXPECT_EQ(length(32'000, 63), 1);
  EXPECT_EQ(length(32'000, 64), -1);
  EXPECT_EQ(length(0, 60), -1);
}

TEST_F(ServiceTest, ADraftOfATokenThatIsNotAllowedIsTakenBack) {
  speculation_ = true;
  Start();
  model_.SetScript({'a', 'b', 'c', 'a', 'b', 'c', 'a', 'b', 'c'});
  GenerateRequest request = Request(9, "abcabcabcabc");
  EXPECT_EQ(Call(request).choice().parts.text, "abcabcabc");
  const int64_t drafted = service_->GetLoad().scheduler.drafted_tokens;
  request.allowed_token_ids = {'a', 'b'};
  EXPECT_THAT(Call(request).choice().parts.text, testing::MatchesRegex("(ab[ab]){3}"));
  EXPECT_GT(service_->GetLoad().scheduler.drafted_tokens, drafted);
}

}  // namespace
}  // namespace sardine::service
