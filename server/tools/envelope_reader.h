#pragma once

#include <optional>
#include <string>
#include <utility>

#include "server/tools/literal_reader.h"
#include "server/tools/syntax.h"

namespace sardine::tools {

// Reads a call that is a JSON object, with its members in any order, from after its first brace.
class EnvelopeReader {
 public:
  // Both must outlive it.
  EnvelopeReader(const CallSyntax::Envelope& envelope, const TokenCodes& codes)
      : envelope_(&envelope), codes_(&codes), value_(codes, "") {}

  // Takes what it can. It also pauses, with kWaits, once it has the name and once the arguments
  // begin, so that the caller sees those at the same place however the text is cut.
  Progress Read(Unread& unread);

  const std::optional<std::string>& name() const { return name_; }
  // Whether they have begun.
  bool has_arguments() const { return has_arguments_; }
  // Their JSON since the last time.
  std::string TakeArguments() { return std::exchange(arguments_, {}); }

 private:
  enum class Place { kBeforeKey, kKey, kBeforeColon, kBeforeValue, kValue };
  enum class Member { kName, kArguments, kArgumentsAsText, kOther };

  std::optional<Progress> Punctuation(Unread& unread);
  std::optional<Progress> EndValue();

  const CallSyntax::Envelope* envelope_;
  const TokenCodes* codes_;
  Place place_ = Place::kBeforeKey;
  Member member_ = Member::kOther;
  LiteralReader value_;
  std::string word_;  // The key or the value so far, as JSON.

  std::optional<std::string> name_;
  bool has_arguments_ = false;
  std::string arguments_;
};

}  // namespace sardine::tools
