#include "engine/text/pre_tokenizer.h"

#include <string>
#include <utility>

#include "base/status.h"
#include "engine/text/byte_level.h"
#include "engine/text/pattern.h"
#include "engine/text/steps.h"
#include "engine/text/unicode.h"

namespace sardine::text {
namespace {

// The rules that the format implies for ByteLevel and Whitespace, and does not store.
constexpr std::string_view kByteLevelWords =
    R"('(?:[stmd]|re|ve|ll)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
constexpr std::string_view kWordsAndSymbols = R"([\w\x{200C}\x{200D}]+|[^\w\x{200C}\x{200D}\s]+)";

// What becomes of a delimiter.
enum class Behavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

absl::StatusOr<Behavior> ReadBehavior(const Json& json) {
  ASSIGN_OR_RETURN(const std::string name, json.String());
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  return UnsupportedValue(json);
}

// Whether two neighbouring parts belong to one word.
bool Joins(Behavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  switch (behavior) {
    case Behavior::kMergedWithPrevious:
      return !left_is_delimiter && right_is_delimiter;
    case Behavior::kMergedWithNext:
      return left_is_delimiter && !right_is_delimiter;
    case Behavior::kContiguous:
      return left_is_delimiter == right_is_delimiter;
    default:
      return false;
  }
}

// The delimiters are the pattern's matches or, with `invert`, the gaps between them.
PreTokenizer::Step SplitStep(Pattern pattern, Behavior behavior, bool invert = false) {
  return [pattern = std::move(pattern), behavior, invert](Piece piece, PieceSink sink) {
    std::string_view word = piece.text.substr(0, 0);
    bool after_delimiter = false;
    RETURN_IF_ERROR(pattern.Partition(piece.text, [&](std::string_view part, bool is_match) {
      const bool is_delimiter = is_match != invert;
      if (Joins(behavior, std::exchange(after_delimiter, is_delimiter), is_delimiter)) {
        word = {word.data(), word.size() + part.size()};
        return absl::OkStatus();
      }
      if (is_delimiter && behavior == Behavior::kRemoved) return absl::OkStatus();
      return sink(piece.Part(std::exchange(word, part)));
    }));
    return sink(piece.Part(word));
  };
}

absl::Status AddPrefixSpace(Piece piece, PieceSink sink) {
  if (piece.text.starts_with(' ')) return sink(piece);
  return sink({Cat(" ", piece.text), piece.at_start});
}

absl::Status SpellBytes(Piece piece, PieceSink sink) {
  std::string spelled;
  AppendByteLevel(piece.text, spelled);
  return sink({spelled, piece.at_start});
}

absl::Status AddByteLevel(const Json& json, std::vector<PreTokenizer::Step>& steps) {
  ASSIGN_OR_RETURN(const bool add_prefix_space, json["add_prefix_space"].Bool());
  ASSIGN_OR_RETURN(const bool use_regex, json["use_regex"].BoolOr(true));
  if (add_prefix_space) steps.emplace_back(AddPrefixSpace);
  if (use_regex) {
    ASSIGN_OR_RETURN(Pattern words, Pattern::Regex(kByteLevelWords));
    steps.push_back(SplitStep(std::move(words), Behavior::kIsolated));
  }
  steps.emplace_back(SpellBytes);
  return absl::OkStatus();
}

absl::Status AddMetaspace(const Json& json, std::vector<PreTokenizer::Step>& steps) {
  ASSIGN_OR_RETURN(const Metaspace metaspace, Metaspace::FromJson(json));
  steps.emplace_back([metaspace](Piece piece, PieceSink sink) {
    std::string text = ReplaceAll(piece.text, " ", metaspace.replacement);
    const bool prepend = metaspace.prepend == Metaspace::Prepend::kAlways ||
                         (metaspace.prepend == Metaspace::Prepend::kFirst && piece.at_start);
    if (prepend && !text.starts_with(metaspace.replacement)) text.insert(0, metaspace.replacement);
    return sink({text, piece.at_start});
  });
  if (metaspace.split) {
    steps.push_back(SplitStep(Pattern::Literal(metaspace.replacement), Behavior::kMergedWithNext));
  }
  return absl::OkStatus();
}

// The types that only cut.
absl::StatusOr<PreTokenizer::Step> MakeSplit(const std::string& type, const Json& json) {
  if (type == "Split") {
    ASSIGN_OR_RETURN(Pattern pattern, Pattern::FromJson(json["pattern"]));
    ASSIGN_OR_RETURN(const Behavior behavior, ReadBehavior(json["behavior"]));
    ASSIGN_OR_RETURN(const bool invert, json["invert"].BoolOr(false));
    return SplitStep(std::move(pattern), behavior, invert);
  }
  if (type == "Digits") {
    ASSIGN_OR_RETURN(const bool individual, json["individual_digits"].Bool());
    return SplitStep(Pattern::Chars(IsNumber),
                     individual ? Behavior::kIsolated : Behavior::kContiguous);
  }
  if (type == "Punctuation") {
    Behavior behavior = Behavior::kIsolated;
    if (json.Has("behavior")) {
      ASSIGN_OR_RETURN(behavior, ReadBehavior(json["behavior"]));
    }
    return SplitStep(Pattern::Chars(IsPunctuation), behavior);
  }
  if (type == "Whitespace") {
    ASSIGN_OR_RETURN(Pattern words, Pattern::Regex(kWordsAndSymbols));
    return SplitStep(std::move(words), Behavior::kRemoved, /*invert=*/true);
  }
  if (type == "WhitespaceSplit") return SplitStep(Pattern::Chars(IsSpace), Behavior::kRemoved);
  if (type == "CharDelimiterSplit") {
    ASSIGN_OR_RETURN(std::string delimiter, ReadChar(json["delimiter"]));
    return SplitStep(Pattern::Literal(std::move(delimiter)), Behavior::kRemoved);
  }
  return UnsupportedValue(json["type"]);
}

absl::Status AddSteps(const std::string& type, const Json& json,
                      std::vector<PreTokenizer::Step>& steps) {
  if (type == "ByteLevel") return AddByteLevel(json, steps);
  if (type == "Metaspace") return AddMetaspace(json, steps);
  if (type == "BertPreTokenizer") {
    steps.push_back(SplitStep(Pattern::Chars(IsSpace), Behavior::kRemoved));
    steps.push_back(SplitStep(Pattern::Chars(IsPunctuation), Behavior::kIsolated));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(steps.emplace_back(), MakeSplit(type, json));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PreTokenizer> PreTokenizer::FromJson(const Json& json) {
  PreTokenizer pre_tokenizer;
  bool byte_level = false;
  RETURN_IF_ERROR(
      ForEachStep(json, "pretokenizers", [&](const std::string& type, const Json& step) {
        // Each one may double the text.
        if (type == "ByteLevel" && std::exchange(byte_level, true)) {
          return Unsupported(step.Where(), ": a second ByteLevel is not supported");
        }
        return AddSteps(type, step, pre_tokenizer.steps_);
      }));
  return pre_tokenizer;
}

absl::Status PreTokenizer::SplitFrom(size_t step, Piece piece, PieceSink sink) const {
  if (piece.text.empty()) return absl::OkStatus();
  if (step == steps_.size()) return sink(piece);
  return steps_[step](piece, [&](Piece part) { return SplitFrom(step + 1, part, sink); });
}

}  // namespace sardine::text
