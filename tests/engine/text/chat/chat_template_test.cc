// What the comparison with transformers cannot see: status codes, files, threads, and under the
// sanitizers, the interpreter's memory.
#include "engine/text/chat/chat_template.h"

#include <thread>

#include "base/error_details.h"
#include "base/file.h"
#include "base/status.h"
#include "tests/engine/text/tiny_tokenizer.h"
#include "tests/support/status_matchers.h"

namespace sardine::chat {
namespace {

using ::testing::HasSubstr;

class ChatTemplateTest : public ::testing::Test {
 protected:
  absl::StatusOr<std::unique_ptr<ChatTemplate>> Load(std::string_view source) {
    return ChatTemplate::Load(text::TemplateSources::Read(dir_.path()), *tokenizer_,
                              {dir_.Write("mine.jinja", source)});
  }

  // The prompt, or the error.
  std::string Render(const ChatTemplate& loaded) const {
    const auto ids = loaded.Encode(chat_, INT64_MAX, nullptr);
    return ids.ok() ? tokenizer_->Decode(*ids, false) : ErrorOf(ids);
  }

  TempDir dir_;
  std::unique_ptr<text::Tokenizer> tokenizer_ = text::TinyTokenizer::ByteLevel().Build();
  Chat chat_ = {.messages = {{.role = "user", .content = "Hé"}}};
};

TEST_F(ChatTemplateTest, AModelLoadsWithoutATemplateThatWorks) {
  for (const char* cause : {"has no chat template", "line 2"}) {
    ASSERT_OK_AND_ASSIGN(
        const auto loaded,
        ChatTemplate::Load(text::TemplateSources::Read(dir_.path()), *tokenizer_, {}));
    EXPECT_TRUE(absl::IsFailedPrecondition(loaded->status()));
    EXPECT_THAT(Render(*loaded), HasSubstr(cause));
    EXPECT_EQ(loaded->source().empty(), !Exists(dir_.path() / "chat_template.jinja"));
    dir_.Write("chat_template.jinja", "\n{% endif %}");
  }
}

TEST_F(ChatTemplateTest, TheOperatorsFileWinsAndMustBeSound) {
  dir_.Write("chat_template.jinja", "theirs");
  ASSERT_OK_AND_ASSIGN(const auto loaded, Load("\xEF\xBB\xBFmine\r\n"));
  EXPECT_EQ(Render(*loaded), "mine");
  EXPECT_EQ(loaded->source(), "mine\r\n");
  EXPECT_THAT(ErrorOf(Load("\n{{")), HasSubstr("mine.jinja: line 2"));
  EXPECT_THAT(ErrorOf(Load("")), HasSubstr("empty"));
  EXPECT_THAT(ErrorOf(Load("a\xC3")), HasSubstr("invalid UTF-8 at byte 1"));
  EXPECT_THAT(ErrorOf(Load("\xFF\xFEx")), HasSubstr("UTF-16"));
  EXPECT_THAT(ErrorOf(Load(std::string((1 << 20) + 1, 'a'))), HasSubstr("mine.jinja"));
}

TEST_F(ChatTemplateTest, EachFailureHasItsCode) {
  ASSERT_OK_AND_ASSIGN(const auto loaded, Load("{{ messages[0].content }}"));
  EXPECT_OK(loaded->Encode(chat_, 3, nullptr));
  EXPECT_TRUE(absl::IsOutOfRange(loaded->Encode(chat_, 2, nullptr).status()));
  chat_.messages[0].content = "\xC3";
  EXPECT_EQ(loaded->Encode(chat_, 3, nullptr).status(),
            InvalidField(Field("messages")[0].Member("content"), " is not valid UTF-8"));
}

TEST_F(ChatTemplateTest, CancellingStopsTheRendering) {
  ASSERT_OK_AND_ASSIGN(const auto loaded, Load("{{ raise_exception('reached') }}"));
  std::atomic<bool> cancelled = false;
  EXPECT_EQ(ErrorOf(loaded->Encode(chat_, 9, &cancelled)), "chat template: line 1: reached");
  cancelled = true;
  EXPECT_TRUE(absl::IsCancelled(loaded->Encode(chat_, 9, &cancelled).status()));
}

TEST_F(ChatTemplateTest, ValuesMayOutliveTheirScopeOrHoldThemselves) {
  const std::pair<const char*, const char*> cases[] = {
      {"{% for i in 'a' %}{% macro m() %}{{ i }}{% endmacro %}{% set ns.x = m %}{% endfor %}"
       "{% for i in 'b' %}{{ ns.x() }}{% endfor %}",
       "a"},
      {"{% for i in 'abc' if i %}{% set ns.x = loop %}{% break %}{% endfor %}{{ ns.x.length }}",
       "3"},
      {"{% for i in range(9) %}{% set ns.x = ns.x + ns.x + [ns.x, ns] %}{% endfor %}"
       "{{ ns.x | length }}",
       "1022"},
      {"{% for i in range(99999) %}{% set ns.x = [ns.x] %}{% endfor %}{{ ns.x }}", "1000 deep"},
      {"{% macro m(x) %}{{ m([x] | map('string') | first | length) }}{% endmacro %}{{ m(1) }}",
       "1000 deep"},
      {"{% set a = messages[0].content ~ '.' %}{{ a + a + a[1:] }}", "Hé.Hé.é."},
  };
  for (const auto& [source, wanted] : cases) {
    ASSERT_OK_AND_ASSIGN(const auto loaded, Load(Cat("{% set ns = namespace(x=[]) %}", source)));
    EXPECT_THAT(Render(*loaded), ::testing::EndsWith(wanted)) << source;
  }
}

TEST_F(ChatTemplateTest, ThreadsShareATemplate) {
  ASSERT_OK_AND_ASSIGN(const auto loaded,
                       Load("{% for m in messages %}{{ '<' + m.content + '>' }}{% endfor %}"));
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (int i = 0; i < 100; ++i) EXPECT_EQ(Render(*loaded), "<Hé>");
    });
  }
}

}  // namespace
}  // namespace sardine::chat
