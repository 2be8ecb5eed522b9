#include "server/tools/member_reader.h"

#include <utility>

#include "base/json_writer.h"
#include "base/utf8.h"
#include "server/tools/atoms.h"

namespace sardine::tools {
namespace {

using grammar::Notation;

constexpr std::string_view kCdataStart = "<![CDATA[";
constexpr std::string_view kCdataEnd = "]]>";

// Takes `start` off, if the text has it. None while that is not known.
std::optional<bool> TakeStart(Unread& unread, std::string_view start) {
  if (unread.text.starts_with(start)) {
    unread.text.remove_prefix(start.size());
    return true;
  }
  if (start.starts_with(unread.text) && !unread.ended) return std::nullopt;
  return false;
}

}  // namespace

MemberReader::MemberReader(const ReplyRules& rules, const Json& parameters)
    : rules_(&rules),
      syntax_(rules.syntax),
      parameters_(parameters),
      schema_(Json()),
      literal_(rules.codes, "") {}

Progress MemberReader::Read(Unread& unread, bool cut, std::string& json) {
  cut_ = cut;
  std::optional<Progress> progress;
  while (!progress) {
    switch (place_) {
      case Place::kBetween:
        progress = Between(unread, json);
        break;
      case Place::kBeforeValue:
        progress = BeforeValue(unread, json);
        break;
      case Place::kBareValue:
        progress = InBareValue(unread, json);
        break;
      case Place::kLiteral:
        progress = InLiteral(unread, json);
        break;
    }
  }
  return *progress;
}

std::optional<Progress> MemberReader::Between(Unread& unread, std::string& json) {
  const CodedSyntax& coded = syntax_->coded;
  unread.text.remove_prefix(SkipSpace(unread.text));
  if (const std::string& separator = coded.calls.notation.separator; !separator.empty()) {
    const Match match = MatchPattern(separator, unread.text, {.ended = unread.ended});
    if (match.kind == Match::kMaybe && !unread.ended) return Progress::kWaits;
    if (match.kind == Match::kYes) {
      unread.text.remove_prefix(match.size);
      return std::nullopt;
    }
  }
  const Match match = MatchFirst(coded.member_starts, unread.text, {.ended = unread.ended});
  if (match.kind == Match::kMaybe && (!unread.ended || cut_)) return Progress::kWaits;
  if (match.kind != Match::kYes) {
    json += first_ ? "{}" : "}";
    return Progress::kEnded;
  }
  key_ = match.key;
  type_ = match.which;
  json += std::exchange(first_, false) ? "{" : ", ";
  json += JsonWriter().String(key_).Take() + ": ";
  unread.text.remove_prefix(match.size);
  place_ = Place::kBeforeValue;
  return std::nullopt;
}

std::optional<Progress> MemberReader::BeforeValue(Unread& unread, std::string& json) {
  const Notation& notation = syntax_->calls.notation;
  const bool tagged = !notation.members[type_].after.empty();
  Unread rest = unread;
  if (!tagged) rest.text.remove_prefix(SkipSpace(rest.text));
  if (!TakeStart(rest, TrailingSpace(notation.members[type_].before))) return Progress::kWaits;
  const std::optional<bool> cdata = syntax_->calls.cdata ? TakeStart(rest, kCdataStart) : false;
  if (!cdata || rest.text.empty()) return Progress::kWaits;
  unread = rest;
  in_cdata_ = *cdata;

  // Where the marker gives the type, it goes before the schema.
  const bool typed =
      notation.members[Notation::kString].before != notation.members[Notation::kNumber].before;
  const bool is_text = typed && type_ == Notation::kString;
  schema_ = parameters_.Member(key_);
  if (typed || (tagged && !notation.bare_strings)) {
    static const Json no_text = Json::Parse(R"({"type": "null"})", "").value();
    schema_ = ValueSchema(no_text);
  }
  if (!tagged && IsOneOf(unread.text[0], "\"'[{(")) {
    streams_ = schema_.Allows(Notation::kString);
    literal_ = LiteralReader(rules_->codes, "");
    place_ = Place::kLiteral;
    return std::nullopt;
  }
  streams_ = is_text || (tagged && schema_.IsOnly(Notation::kString));
  if (streams_) json += '"';
  place_ = Place::kBareValue;
  return std::nullopt;
}

Match MemberReader::EndOfValue(std::string_view text, bool ended) const {
  const CodedSyntax& coded = syntax_->coded;
  const std::string& after = coded.calls.notation.members[type_].after;
  if (after.empty()) return {IsOneOf(text[0], ",)") ? Match::kYes : Match::kNo};
  Match match = MatchPattern(in_cdata_ ? std::string(kCdataEnd) + after : after, text,
                             {.key = key_, .ended = ended});
  if (match.kind == Match::kMaybe && !ended) return match;
  constexpr size_t kMaxGapBytes = 128;
  if (match.kind != Match::kYes) {
    // The last value may lack its end marker, if the model closes the call and stops.
    const Match close = MatchPattern(coded.calls.close, text, {&rules_->tools, "", ended});
    const std::string_view rest = text.substr(close.kind == Match::kYes ? close.size : 0);
    const bool last = close.size > 0 && rest.size() < kMaxGapBytes && IsBlank(rest);
    if (ended) return {last && !cut_ ? Match::kYes : Match::kNo};
    return {last || close.kind == Match::kMaybe ? Match::kMaybe : Match::kNo};
  }
  // A value may hold its own end marker, as a file about this syntax does.
  const std::string_view rest =
      text.substr(SkipSpace(text.substr(0, match.size + kMaxGapBytes), match.size));
  const Match::Kind follows =
      MatchFirst(coded.after_members, rest, {&rules_->tools, "", ended}).kind;
  if (follows == Match::kNo || !ended) match.kind = follows;
  return match;
}

std::optional<Progress> MemberReader::InBareValue(Unread& unread, std::string& json) {
  while (!unread.text.empty()) {
    const std::string_view text = unread.text;
    if (absl::ascii_isspace(text[0])) {
      space_ += text[0];
      unread.text.remove_prefix(1);
      continue;
    }
    const Match end = EndOfValue(text, unread.ended);
    if (end.kind == Match::kMaybe) return Progress::kWaits;
    if (end.kind == Match::kYes) {
      unread.text.remove_prefix(end.size);
      EndValue(json);
      return std::nullopt;
    }
    const size_t size = text[0] == kCodeStart ? kCodeBytes : FirstUnit(text).size;
    AddToValue(std::exchange(space_, {}).append(text.substr(0, size)), json);
    unread.text.remove_prefix(size);
  }
  // A reply that ends within a value gives it out as far as it came.
  if (unread.ended) json += std::exchange(value_, {});
  return Progress::kWaits;
}

void MemberReader::AddToValue(std::string_view text, std::string& json) {
  if (streams_) return AppendEscaped(text, rules_->codes, json);
  value_ += rules_->codes.Spelled(text, /*all=*/true);
}

void MemberReader::EndValue(std::string& json) {
  const CallSyntax& calls = syntax_->calls;
  const std::string& after = calls.notation.members[type_].after;
  const std::string_view own = after.empty() ? space_ : LeadingSpace(after);
  if (space_.ends_with(own)) space_.resize(space_.size() - own.size());
  AddToValue(std::exchange(space_, {}), json);
  const std::string value = std::exchange(value_, {});
  if (streams_) {
    json += '"';
  } else if (calls.nested_tag_prefix) {
    json += TaggedValue(Replaced(value, {{*calls.nested_tag_prefix, ""}}), schema_);
  } else {
    json += after.empty() && value == "None" ? "null" : BareValue(value, schema_);
  }
  place_ = Place::kBetween;
}

std::optional<Progress> MemberReader::InLiteral(Unread& unread, std::string& json) {
  const Progress progress = literal_.Read(unread, streams_ ? json : value_);
  if (progress == Progress::kWaits && !unread.ended) return progress;
  // What is in quotes though it cannot be a string is the text of its value.
  const std::string value = std::exchange(value_, {});
  const Json quoted = Json::Parse(value, "").value_or(Json());
  json += quoted.IsString() ? BareValue(*quoted.String(), schema_) : value;
  place_ = Place::kBetween;
  return progress == Progress::kEnded ? std::nullopt : std::optional(progress);
}

}  // namespace sardine::tools
