#include "engine/text/decoder_rules.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "base/status.h"
#include "engine/text/byte_level.h"
#include "engine/text/steps.h"

namespace sardine::text {
namespace {

// What the steps so far have made of the tokens.
enum class Stage { kTokens, kBytes, kJoined, kStripped };

absl::Status AddReplace(const Json& step, DecoderRules& rules) {
  if (!step["pattern"].Has("String")) return UnsupportedValue(step["pattern"]);
  ASSIGN_OR_RETURN(const std::string from, step["pattern"]["String"].String());
  ASSIGN_OR_RETURN(const std::string to, step["content"].String());
  if (from.empty()) return UnsupportedValue(step["pattern"]);
  // A chain of these could blow up the table of tokens.
  if (to.size() > from.size()) {
    return Unsupported(step.Where(), ": a Replace that lengthens tokens is not supported");
  }
  rules.replacements.push_back({from, to, to});
  return absl::OkStatus();
}

absl::Status AddMetaspace(const Json& step, DecoderRules& rules) {
  ASSIGN_OR_RETURN(const Metaspace metaspace, Metaspace::FromJson(step));
  // The reference drops every marker in the first token, not just a leading one.
  const bool keep = metaspace.prepend == Metaspace::Prepend::kNever;
  rules.replacements.push_back({metaspace.replacement, " ", keep ? " " : ""});
  return absl::OkStatus();
}

absl::Status AddWordPiece(const Json& step, DecoderRules& rules) {
  rules.space_between = true;
  ASSIGN_OR_RETURN(rules.continuation, step["prefix"].String());
  ASSIGN_OR_RETURN(const bool cleanup, step["cleanup"].Bool());
  if (!cleanup) return absl::OkStatus();
  for (const std::string from :
       {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " do not", " 's", " 've", " 're"}) {
    const std::string to = from == " do not" ? " don't" : ReplaceAll(from, " ", "");
    rules.replacements.push_back({from, to, to});
  }
  return absl::OkStatus();
}

absl::Status AddStrip(const Json& step, DecoderRules& rules) {
  ASSIGN_OR_RETURN(rules.strip, ReadChar(step["content"]));
  ASSIGN_OR_RETURN(rules.strip_count, step["start"].Int(0, INT32_MAX));
  ASSIGN_OR_RETURN(const int64_t stop, step["stop"].Int(0, INT32_MAX));
  return stop == 0 ? absl::OkStatus() : UnsupportedValue(step["stop"]);
}

absl::Status AddStep(const std::string& type, const Json& step, Stage& stage, DecoderRules& rules) {
  const auto advance = [&](Stage from, Stage to) {
    if (std::exchange(stage, to) == from) return absl::OkStatus();
    return Unsupported(step.Where(), ": ", type, " is not supported at this place in a decoder");
  };
  if (type == "Replace" || type == "Metaspace") {
    RETURN_IF_ERROR(advance(Stage::kTokens, Stage::kTokens));
    return type == "Replace" ? AddReplace(step, rules) : AddMetaspace(step, rules);
  }
  if (type == "WordPiece") {
    if (!rules.replacements.empty()) stage = Stage::kBytes;  // It must be the first step.
    RETURN_IF_ERROR(advance(Stage::kTokens, Stage::kBytes));
    return AddWordPiece(step, rules);
  }
  if (type == "ByteLevel") {
    rules.byte_level = true;
    return advance(Stage::kTokens, Stage::kJoined);
  }
  if (type == "ByteFallback") {
    rules.byte_fallback = true;
    return advance(Stage::kTokens, Stage::kBytes);
  }
  if (type == "Fuse") {
    if (stage != Stage::kStripped) stage = Stage::kJoined;
    return absl::OkStatus();
  }
  if (type == "Strip") {
    RETURN_IF_ERROR(advance(Stage::kJoined, Stage::kStripped));
    return AddStrip(step, rules);
  }
  return UnsupportedValue(step["type"]);
}

}  // namespace

absl::StatusOr<DecoderRules> DecoderRules::FromJson(const Json& json) {
  DecoderRules rules;
  rules.space_between = json.IsNull();
  Stage stage = Stage::kTokens;
  RETURN_IF_ERROR(ForEachStep(json, "decoders", [&](const std::string& type, const Json& step) {
    return AddStep(type, step, stage, rules);
  }));
  return rules;
}

std::string DecoderRules::Bytes(std::string_view token, bool first) const {
  if (IsFallbackByte(token)) return absl::HexStringToBytes({token.data() + 3, 2});
  std::string text(token);
  if (space_between && !first) {
    const bool continues = continuation && token.starts_with(*continuation);
    text = continues ? text.substr(continuation->size()) : Cat(" ", text);
  }
  for (const Replacement& replacement : replacements) {
    text = ReplaceAll(text, replacement.from, first ? replacement.to_in_first : replacement.to);
  }
  return byte_level ? FromByteLevel(text) : text;
}

bool DecoderRules::IsFallbackByte(std::string_view token) const {
  return byte_fallback && token.size() == 6 && token.starts_with("<0x") && token.ends_with('>') &&
         absl::ascii_isxdigit(token[3]) && absl::ascii_isxdigit(token[4]);
}

}  // namespace sardine::text
