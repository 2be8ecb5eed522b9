#pragma once

#include <optional>
#include <string>

#include "server/tools/bare_value.h"
#include "server/tools/literal_reader.h"
#include "server/tools/reply_rules.h"

namespace sardine::tools {

// Reads arguments that are written one after the other, between tags or as in Python, and writes
// them as a JSON object. Strings stream, and other values come once they are whole.
class MemberReader {
 public:
  // The rules must outlive it. `parameters` is the schema of the tool that is called.
  MemberReader(const ReplyRules& rules, const Json& parameters);

  // Takes what it can. The arguments end before the first thing that is no member, or with the
  // reply, unless that is `cut` short.
  Progress Read(Unread& unread, bool cut, std::string& json);

 private:
  enum class Place { kBetween, kBeforeValue, kBareValue, kLiteral };

  // Each gives none to go on.
  std::optional<Progress> Between(Unread& unread, std::string& json);
  std::optional<Progress> BeforeValue(Unread& unread, std::string& json);
  std::optional<Progress> InBareValue(Unread& unread, std::string& json);
  std::optional<Progress> InLiteral(Unread& unread, std::string& json);

  // Whether the value ends where `text` starts, and then the size of what ends it.
  Match EndOfValue(std::string_view text, bool ended) const;
  void AddToValue(std::string_view text, std::string& json);
  void EndValue(std::string& json);

  const ReplyRules* rules_;
  const ChatSyntax* syntax_;
  ValueSchema parameters_;
  Place place_ = Place::kBetween;
  bool first_ = true;
  bool cut_ = false;

  // Of the member that is being read.
  std::string key_;
  size_t type_ = 0;  // Of the notation's members.
  ValueSchema schema_;
  bool streams_ = false;
  bool in_cdata_ = false;
  std::string value_;  // Unless it streams.
  std::string space_;  // The whitespace that it ends with so far.
  LiteralReader literal_;
};

}  // namespace sardine::tools
