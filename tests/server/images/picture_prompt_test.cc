// From a chat with pictures to a prompt, whatever the template does with them.
#include "server/images/picture_prompt.h"

#include <gtest/gtest.h>

#include <random>

#include "absl/strings/str_replace.h"
#include "server/tools/learn_syntax.h"
#include "server/tools/render_chat.h"
#include "tests/engine/text/tiny_tokenizer.h"
#include "tests/server/images/scripted_pictures.h"
#include "tests/server/images/test_images.h"
#include "tests/support/status_matchers.h"

namespace sardine::images {
namespace {

using ::testing::HasSubstr;

constexpr char kParts[] =
    "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
    "{{ '<image>' if p.type == 'image' else p.text }}{% endfor %}{% endif %}";
constexpr char kTextsAlone[] =
    "{% if m.content is string %}{{ m.content }}{% else %}"
    "{{ m.content | selectattr('text') | map(attribute='text') | join }}{% endif %}";

class PicturePromptTest : public testing::Test {
 protected:
  PicturePromptTest() {
    text::TinyTokenizer tiny = text::TinyTokenizer::ByteLevel({});
    token_ = tiny.Add("<image>");
    tokenizer_ = tiny.Build();
  }

  // `content` writes a message's, and PARTS in it stands for the usual way.
  absl::StatusOr<chat::Prompt> Render(const std::string& content, chat::Chat chat,
                                      std::string_view order = "messages") {
    const std::string source = Cat(
        "{% for m in ", order,
        " %}[{{ m.role[0] }}:", absl::StrReplaceAll(content, {{"PARTS", kParts}}), "]{% endfor %}");
    template_ = chat::ChatTemplate::Load(text::TemplateSources{source}, *tokenizer_, {}).value();
    const tools::ChatSyntax syntax = tools::LearnSyntax(template_.get(), *tokenizer_, {});
    return tools::RenderChat(*template_, syntax, std::move(chat), nullptr, "<image>");
  }

  // With each picture's field in its place.
  std::string Shown(const std::string& content, chat::Chat chat,
                    std::string_view order = "messages") {
    absl::StatusOr<chat::Prompt> prompt = Render(content, std::move(chat), order);
    if (!prompt.ok()) return std::string(prompt.status().message());
    const std::vector<size_t> places = prompt->FindOwn("<image>");
    EXPECT_EQ(places.size(), prompt->images.size());
    for (size_t i = places.size(); i-- > 0;) {
      prompt->text.replace(places[i], 7, Cat("{", prompt->images.at(i).field, "}"));
    }
    return prompt->text;
  }

  static chat::ChatMessage With(std::string role, std::string field, std::string text) {
    return Showing(std::move(role), {PngImage(1, 1, std::move(field))}, std::move(text));
  }

  int32_t token_ = 0;
  std::unique_ptr<text::Tokenizer> tokenizer_;
  std::unique_ptr<chat::ChatTemplate> template_;
};

TEST_F(PicturePromptTest, EachPictureFollowsItsMessageWhereverTheTemplatePutsIt) {
  const chat::Chat chat = {.messages = {With("user", "a", "1<image>"), With("assistant", "b", "2"),
                                        With("user", "c", "")}};
  EXPECT_EQ(Shown("PARTS", chat), "[u:{a}1<image>][a:{b}2][u:{c}]");
  EXPECT_EQ(Shown("PARTS", chat, "messages[::-1]"), "[u:{c}][a:{b}2][u:{a}1<image>]");
}

TEST_F(PicturePromptTest, TheUserShowsTheResultsPicturesIfTheTemplateWouldNot) {
  chat::Chat chat = {.messages = {{"user", "0"}, With("tool", "a", "1"), With("tool", "b", "2")}};
  EXPECT_EQ(Shown("PARTS", chat), "[u:0][t:{a}1][t:{b}2]");
  for (const char* result : {kTextsAlone, "{{ m.content }}", "{{ m.content + '' }}"}) {
    const std::string content =
        Cat("{% if m.role == 'tool' %}", result, "{% else %}PARTS{% endif %}");
    chat.messages.resize(3);
    EXPECT_EQ(Shown(content, chat), "[u:0][t:1][t:2][u:{a}{b}]") << result;
    chat.messages.push_back(With("user", "c", "3"));
    EXPECT_EQ(Shown(content, chat), "[u:0][t:1][t:2][u:{a}{b}{c}3]") << result;
  }
  EXPECT_EQ(Shown("{% if m.role != 'tool' %}PARTS{% endif %}", chat),
            "[u:0][u:<tool_response>\n1\n</tool_response>\n<tool_response>\n2\n</tool_response>\n"
            "{a}{b}{c}3]");
}

TEST_F(PicturePromptTest, PicturesStayInPlaceWhenTurnsAreJoinedOrContinued) {
  chat::Chat chat = {.messages = {With("system", "a", "1"), With("user", "b", "2")}};
  EXPECT_EQ(Shown("{% if m.role == 'user' %}PARTS{% endif %}", chat), "[u:{a}1\n\n{b}2]");
  chat.continue_final_message = true;
  EXPECT_EQ(Shown("PARTS", chat), "[s:{a}1][u:{b}2");
  chat.messages.back() = With("user", "b", "");
  EXPECT_EQ(Shown("PARTS", chat), "[s:{a}1][u:{b}");
}

TEST_F(PicturePromptTest, APictureThatIsDroppedOrRefusedIsNamed) {
  const chat::Chat chat = {.messages = {With("user", "a", "1"), With("assistant", "b", "2"),
                                        With("user", "c", "<image>")}};
  const auto but_for_assistant = [](std::string_view own) {
    return Cat("{% if m.role == 'assistant' %}", own, "{% else %}PARTS{% endif %}");
  };
  EXPECT_EQ(Shown(but_for_assistant(kTextsAlone), chat),
            "b is left out of this conversation by the chat template; its role is \"assistant\"");
  EXPECT_THAT(Shown("{{ m.content }}", chat), testing::StartsWith("a is left out"));
  EXPECT_THAT(Shown(but_for_assistant("{{ m.content + '' }}"), chat),
              testing::StartsWith("b: chat template"));

  chat::Prompt twice = Render("PARTS PARTS", chat).value();
  EXPECT_THAT(ErrorOf(Expand(ScriptedProcessor(token_), {}, 99, twice).status()),
              HasSubstr("writes \"<image>\" 6 times, and chat has 3 images"));
}

TEST_F(PicturePromptTest, RandomChatsKeepTheirTextAndAnyCutLeavesWholePictures) {
  constexpr const char* kTexts[] = {"", "<image>", "<im", "age>", "é", "(<image>)"};
  std::minstd_rand random(7);
  for (int round = 0; round < 100; ++round) {
    chat::ContentBuilder content;
    std::vector<int32_t> wanted = {'[', 'u', ':'};
    std::vector<std::pair<int64_t, int64_t>> spans;  // From each one's first token to its last.
    for (int part = 0; part < 6; ++part) {
      if (part != round % 6 && random() % 3 != 0) {
        const std::string text = kTexts[random() % std::size(kTexts)];
        content.AddText(text);
        for (const char byte : text) wanted.push_back(static_cast<uint8_t>(byte));
        continue;
      }
      const uint32_t width = 1 + random() % 4;
      const uint32_t height = 1 + random() % 3;
      content.AddImage(PngImage(width, height));
      const int64_t start = std::ssize(wanted) + 1;
      for (uint32_t row = 0; row < height; ++row) {
        wanted.push_back('(');
        wanted.insert(wanted.end(), width, token_);
        wanted.push_back(')');
      }
      spans.emplace_back(start, std::ssize(wanted) - 1);
    }
    wanted.push_back(']');
    chat::Prompt prompt = Render("PARTS", {.messages = {content.Take("user")}}).value();
    auto pictures = Expand(ScriptedProcessor(token_), {}, 999, prompt).value();
    const std::vector<int32_t> ids = template_->Tokenize(prompt, 999, nullptr).value();
    ASSERT_EQ(ids, wanted);
    const PromptPictures whole = Locate(std::move(pictures), ids, token_).value();

    for (int64_t count = 0; count < std::ssize(ids); ++count) {
      PromptPictures kept = whole;
      int64_t least = count;
      for (const auto& [start, end] : spans) least = start < count && count < end ? end : least;
      ASSERT_EQ(kept.DropStart(count), least);
      EXPECT_EQ(Locate(kept.pictures, std::span(ids).subspan(least), token_).value().starts,
                kept.starts);
    }
  }
}

}  // namespace
}  // namespace sardine::images
