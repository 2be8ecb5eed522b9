#include "server/tools/envelope_reader.h"

#include "server/tools/atoms.h"

namespace sardine::tools {
namespace {

std::optional<std::string> StringIn(std::string_view json) {
  const absl::StatusOr<std::string> text = Json::Parse(json, "").value_or(Json()).String();
  return text.ok() ? std::optional(*text) : std::nullopt;
}

}  // namespace

Progress EnvelopeReader::Read(Unread& unread) {
  while (true) {
    std::optional<Progress> progress;
    if (place_ == Place::kKey || place_ == Place::kValue) {
      const bool streams = place_ == Place::kValue && member_ == Member::kArguments;
      progress = value_.Read(unread, streams ? arguments_ : word_);
      if (progress == Progress::kEnded) progress = EndValue();
    } else {
      unread.text.remove_prefix(SkipSpace(unread.text));
      progress = unread.text.empty() ? Progress::kWaits : Punctuation(unread);
    }
    if (progress) return *progress;
  }
}

std::optional<Progress> EnvelopeReader::Punctuation(Unread& unread) {
  const char c = unread.text[0];
  if (place_ == Place::kBeforeColon) {
    if (c != ':') return Progress::kBroken;
    unread.text.remove_prefix(1);
    place_ = Place::kBeforeValue;
    return std::nullopt;
  }
  if (place_ == Place::kBeforeKey && (c == ',' || c == '}')) {
    unread.text.remove_prefix(1);
    return c == '}' ? std::optional(Progress::kEnded) : std::nullopt;
  }
  const bool quoted = c == '"' || c == '\'';
  if (place_ == Place::kBeforeKey && !quoted) return Progress::kBroken;
  place_ = place_ == Place::kBeforeKey ? Place::kKey : Place::kValue;
  value_ = LiteralReader(*codes_, "");
  word_.clear();
  if (place_ == Place::kKey || member_ != Member::kArguments) return std::nullopt;
  if (c != '{') {
    member_ = Member::kArgumentsAsText;
    return std::nullopt;
  }
  has_arguments_ = true;
  return Progress::kWaits;
}

std::optional<Progress> EnvelopeReader::EndValue() {
  if (std::exchange(place_, Place::kBeforeKey) == Place::kKey) {
    const std::string key = StringIn(word_).value_or("");
    const bool arguments =
        key == envelope_->arguments_key || key == "arguments" || key == "parameters";
    member_ = Member::kOther;
    if (arguments && !has_arguments_) member_ = Member::kArguments;
    if ((key == envelope_->name_key || key == "name") && !name_) member_ = Member::kName;
    place_ = Place::kBeforeColon;
    return std::nullopt;
  }
  if (member_ == Member::kName) {
    name_ = StringIn(word_);
    return name_ ? Progress::kWaits : Progress::kBroken;
  }
  if (member_ != Member::kArgumentsAsText) return std::nullopt;
  // Models copy the form in which the API holds arguments: JSON within a string.
  const std::string text = word_ == "null" ? "" : StringIn(word_).value_or(word_);
  const Json object = Json::Parse(text, "").value_or(Json());
  if (!IsBlank(text) && text != "null" && !object.IsObject()) return Progress::kBroken;
  arguments_ = object.IsObject() ? text : "{}";
  has_arguments_ = true;
  return Progress::kWaits;
}

}  // namespace sardine::tools
