// Where a reply starts and ends in a prompt, and what stands around its thinking and its text.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/tools/probe.h"

namespace sardine::tools {

class ReplyFrame {
 public:
  // `eos` are the texts of the tokens that end a reply.
  ReplyFrame(const Prober& prober, std::vector<std::string> eos);

  const FrameSyntax& syntax() const { return syntax_; }

  // Of the tail of a prompt with an assistant's turn, what follows its header and its thinking.
  std::string_view Answer(std::string_view tail) const;
  // Of what follows the last thing in a turn, the part that the model writes before its EOS.
  std::string_view Written(std::string_view rest) const;
  // That and whatever else it may write before it stops.
  std::string_view UpToEos(std::string_view rest) const;

  // What the model writes after its text and before its EOS, if that starts with a tag.
  std::string_view AfterText() const;

 private:
  void FindHeader(std::string_view opening_tag);
  void LearnThinking(const std::string& thinking, const std::string& calling, bool prompts_reply);
  void LearnText();

  const std::vector<std::string> eos_;
  std::vector<std::string> prompts_;  // The tails of prompts for a reply: with thinking, and not.
  std::vector<std::string> texts_;    // Those of chats whose turn has text alone.
  std::string header_;                // All that comes before a reply.
  FrameSyntax syntax_;
};

}  // namespace sardine::tools
