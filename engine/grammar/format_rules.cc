#include "engine/grammar/format_rules.h"

#include <utility>
#include <vector>

#include "base/error_details.h"
#include "base/utf8.h"
#include "engine/grammar/regex.h"
#include "engine/grammar/schema_rules.h"

namespace sardine::grammar {
namespace {

constexpr char kUnmet[] =
    " is met by no output: it contradicts itself, or the model cannot write it";

void AppendNotation(const Notation& notation, std::string& key) {
  const auto append = [&](const std::string& text) {
    absl::StrAppend(&key, text.size(), ":", text);
  };
  for (const Notation::Member& member : notation.members) {
    append(member.before);
    append(member.after);
  }
  append(notation.separator);
  append(notation.quote);
  absl::StrAppend(&key, notation.bare_strings, notation.python);
}

absl::Status AppendKey(const ResponseFormat& format, int depth, std::string& key) {
  if (depth > kMaxNesting)
    return Invalid("the output's format nests more than ", kMaxNesting, " deep");
  if (format.kind == ResponseFormat::Kind::kAfter) {
    return Invalid("only the whole of a format can go on from what is written");
  }
  const bool is_schema = format.kind == ResponseFormat::Kind::kSchema || format.notation != nullptr;
  const std::string schema = is_schema ? format.schema.Compact() : "";
  const std::string& text = is_schema ? schema : format.text;
  const int64_t limit = format.loose ? kMaxFormatBytes
                        : is_schema  ? kMaxSchemaBytes
                                     : kMaxPatternBytes;
  if ((is_schema || format.kind == ResponseFormat::Kind::kRegex) && std::ssize(text) > limit) {
    return InvalidField(Field::AsSent(format.field), " has ", text.size(),
                        " bytes, and the limit is ", limit);
  }
  if (key.size() + text.size() > kMaxFormatBytes) {
    return Invalid("the output's format has more than ", kMaxFormatBytes, " bytes");
  }
  key += static_cast<char>(format.kind);
  absl::StrAppend(&key, text.size(), format.loose ? "~" : ":", text);
  if (format.notation != nullptr) AppendNotation(*format.notation, key);
  for (const ResponseFormat& part : format.parts) RETURN_IF_ERROR(AppendKey(part, depth + 1, key));
  key += ';';
  return absl::OkStatus();
}

class FormatWriter {
 public:
  FormatWriter(const TokenTable& tokens, Budget& budget)
      : budget_(budget), builder_(tokens, budget), shared_(budget) {}

  absl::StatusOr<Grammar> Write(const ResponseFormat& format) && {
    ASSIGN_OR_RETURN(const NodeId start, Add(format, kRuleEnd));
    RETURN_IF_ERROR(Prepend(ErrorDetails::Of("the output's format "), budget_.status()));
    const std::vector<bool> live = builder_.FindLive();
    if (live[start]) return std::move(builder_).Finish(start, live);
    for (const auto& [field, entry, next] : fields_) {
      if (live[next] && !live[entry])
        return InvalidField(Field::AsSent(std::string(field)), kUnmet);
    }
    return Invalid("the output's format", kUnmet);
  }

 private:
  struct NamedPart {
    std::string_view name;
    NodeId entry;
    NodeId next;
  };

  static absl::Status CheckText(std::string_view text) {
    return IsValidUtf8(text) ? absl::OkStatus() : Invalid(Quote(text), " is not valid UTF-8");
  }

  NodeId Read(CharDfa dfa, NodeId next) {
    return builder_.Read(builder_.AddLexeme(std::move(dfa), LexemeEncoding::kUtf8), next);
  }

  absl::StatusOr<NodeId> Add(const ResponseFormat& format, NodeId next) {
    if (!budget_.Spend(1)) return kDeadEnd;
    switch (format.kind) {
      case ResponseFormat::Kind::kText:
      case ResponseFormat::Kind::kMarker:
        return AddText(format, next);
      case ResponseFormat::Kind::kRegex:
      case ResponseFormat::Kind::kSchema:
      case ResponseFormat::Kind::kMembers:
        return AddField(format, next);
      case ResponseFormat::Kind::kTextWithout:
        return AddTextWithout(format.parts, next);
      case ResponseFormat::Kind::kAfter:
      case ResponseFormat::Kind::kSequence:
        return AddSequence(format.parts, next);
      case ResponseFormat::Kind::kChoice:
        return AddChoice(format.parts, next);
      case ResponseFormat::Kind::kRepeat:
        break;
    }
    const NodeId loop = builder_.Fork({next, kDeadEnd});
    ASSIGN_OR_RETURN(const NodeId body, AddSequence(format.parts, loop));
    builder_.Extend(loop, body);
    return loop;
  }

  absl::StatusOr<NodeId> AddText(const ResponseFormat& format, NodeId next) {
    RETURN_IF_ERROR(CheckText(format.text));
    return format.kind == ResponseFormat::Kind::kMarker
               ? builder_.ReadMarker(format.text, next)
               : Read(CharDfa::OfWords({format.text}, budget_), next);
  }

  absl::StatusOr<NodeId> AddTextWithout(const std::vector<ResponseFormat>& markers, NodeId next) {
    std::vector<std::string_view> texts;
    for (const ResponseFormat& marker : markers) {
      RETURN_IF_ERROR(CheckText(marker.text));
      texts.push_back(marker.text);
    }
    return Read(Containing(texts, budget_).Complement(budget_), next);
  }

  absl::StatusOr<NodeId> AddField(const ResponseFormat& format, NodeId next) {
    NodeId entry = kDeadEnd;
    if (format.kind != ResponseFormat::Kind::kRegex) {
      ASSIGN_OR_RETURN(entry, AddSchema(format, next, builder_, shared_));
    } else {
      absl::StatusOr<CharDfa> dfa = CompileRegex(format.text, Match::kWhole, budget_);
      if (!dfa.ok())
        return Prepend(ErrorDetails::Of(Field::AsSent(format.field), " "), dfa.status());
      entry = Read(*std::move(dfa), next);
    }
    fields_.push_back({format.field, entry, next});
    return entry;
  }

  absl::StatusOr<NodeId> AddSequence(const std::vector<ResponseFormat>& parts, NodeId next) {
    for (size_t i = parts.size(); i-- > 0;) {
      ASSIGN_OR_RETURN(next, Add(parts[i], next));
    }
    return next;
  }

  // Its texts make one lexeme.
  absl::StatusOr<NodeId> AddChoice(const std::vector<ResponseFormat>& parts, NodeId next) {
    std::vector<NodeId> ways;
    std::vector<std::string_view> words;
    for (const ResponseFormat& part : parts) {
      if (part.kind == ResponseFormat::Kind::kText) {
        RETURN_IF_ERROR(CheckText(part.text));
        words.push_back(part.text);
      } else {
        ASSIGN_OR_RETURN(ways.emplace_back(), Add(part, next));
      }
    }
    if (!words.empty()) ways.push_back(Read(CharDfa::OfWords(std::move(words), budget_), next));
    return builder_.Fork(std::move(ways));
  }

  Budget& budget_;
  GrammarBuilder builder_;
  SharedParts shared_;
  std::vector<NamedPart> fields_;  // To say which of them is at fault.
};

}  // namespace

absl::StatusOr<std::string> FormatKey(const ResponseFormat& format) {
  std::string key;
  RETURN_IF_ERROR(AppendKey(format, 0, key));
  return key;
}

absl::StatusOr<Grammar> CompileFormat(const ResponseFormat& format, const TokenTable& tokens,
                                      Budget& budget) {
  return FormatWriter(tokens, budget).Write(format);
}

}  // namespace sardine::grammar
