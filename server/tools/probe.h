// Sample chats, which show what a template does.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "engine/text/chat/chat_template.h"
#include "server/tools/syntax.h"

namespace sardine::tools {

// Words that no template has, to be found again in a prompt.
inline constexpr char kProbeQuestion[] = "probe_question";
inline constexpr char kProbeText[] = "probe_text";
inline constexpr char kProbeThought[] = "probe_thought";
inline constexpr char kProbeResult[] = "probe_result";
inline constexpr char kProbeTool[] = "probe_tool";
inline constexpr char kProbeKey[] = "probe_key";
inline constexpr char kProbeOtherKey[] = "probe_other";
inline constexpr char kProbeId[] = "probe0001";

// An assistant's turn after a question.
struct ProbeTurn {
  std::optional<std::string> text = "";
  bool thinks = false;
  std::vector<std::string> arguments;  // Of each call.
  std::string id = kProbeId;
};

class Prober {
 public:
  // Both must outlive it. The traits may be filled in meanwhile.
  Prober(const chat::ChatTemplate& chat_template, const TemplateTraits& traits)
      : template_(chat_template), traits_(traits) {}

  // The question, with one tool. `arguments` is JSON.
  static chat::Chat Question(std::string_view arguments = "{}");
  static chat::Chat Answered(const ProbeTurn& turn, std::string_view arguments = "{}");
  // With a result for each call.
  static chat::Chat WithResults(const ProbeTurn& turn);

  // Empty if the template refuses the chat.
  std::string Render(const chat::Chat& chat) const;
  // What follows the question in that.
  std::string Tail(const chat::Chat& chat) const;

  const std::string& source() const { return template_.source(); }

 private:
  const chat::ChatTemplate& template_;
  const TemplateTraits& traits_;
};

// Finds all the traits but lists_tools and writes_calls, which depend on what can be read.
TemplateTraits LearnTraits(const chat::ChatTemplate& chat_template);

// The text before and after the first `word`. Both are empty if there is none.
std::string_view Before(std::string_view text, std::string_view word);
std::string_view After(std::string_view text, std::string_view word);

}  // namespace sardine::tools
