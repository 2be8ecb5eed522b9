#include "engine/grammar/form_rules.h"

#include <utility>
#include <vector>

#include "engine/grammar/regex.h"
#include "engine/grammar/schema_rules.h"
#include "engine/text/utf8.h"

namespace sardine::grammar {
namespace {

constexpr char kUnmet[] =
    " is met by no output: it contradicts itself, or the model cannot write it";

absl::Status AppendKey(const Form& form, int depth, std::string& key) {
  if (depth > kMaxNesting)
    return Invalid("the output's form nests more than ", kMaxNesting, " deep");
  const bool is_schema = form.kind == Form::Kind::kSchema;
  const std::string schema = is_schema ? form.schema.Compact() : "";
  const std::string& text = is_schema ? schema : form.text;
  const int64_t limit = is_schema ? kMaxSchemaBytes : kMaxPatternBytes;
  if ((is_schema || form.kind == Form::Kind::kRegex) && std::ssize(text) > limit) {
    return Invalid(form.field, " has ", text.size(), " bytes, and the limit is ", limit);
  }
  if (key.size() + text.size() > kMaxFormBytes) {
    return Invalid("the output's form has more than ", kMaxFormBytes, " bytes");
  }
  key += static_cast<char>(form.kind);
  absl::StrAppend(&key, text.size(), ":", text);
  for (const Form& part : form.parts) RETURN_IF_ERROR(AppendKey(part, depth + 1, key));
  key += ';';
  return absl::OkStatus();
}

class FormWriter {
 public:
  FormWriter(const TokenTable& tokens, Budget& budget)
      : tokens_(tokens), budget_(budget), builder_(tokens.alphabet(), budget) {}

  absl::StatusOr<Grammar> Write(const Form& form) && {
    ASSIGN_OR_RETURN(const NodeId start, Add(form, kRuleEnd));
    RETURN_IF_ERROR(Named("the output's form", budget_.status()));
    const std::vector<bool> live = builder_.FindLive();
    if (live[start]) return std::move(builder_).Finish(start, live);
    for (const auto& [field, entry, next] : fields_) {
      if (live[next] && !live[entry]) return Invalid(field, kUnmet);
    }
    return Invalid("the output's form", kUnmet);
  }

 private:
  struct Field {
    std::string_view name;
    NodeId entry;
    NodeId next;
  };

  static absl::Status Named(std::string_view name, const absl::Status& status) {
    return {status.code(), Cat(name, " ", status.message())};
  }

  static absl::Status CheckText(std::string_view text) {
    return IsValidUtf8(text) ? absl::OkStatus() : Invalid(Quote(text), " is not valid UTF-8");
  }

  NodeId Read(CharDfa dfa, NodeId next) {
    return builder_.Read(builder_.AddLexeme(std::move(dfa), Spelling::kUtf8), next);
  }

  absl::StatusOr<NodeId> Add(const Form& form, NodeId next) {
    if (!budget_.Spend(1)) return kDeadEnd;
    switch (form.kind) {
      case Form::Kind::kText:
      case Form::Kind::kMarker:
        return AddText(form, next);
      case Form::Kind::kRegex:
      case Form::Kind::kSchema:
        return AddField(form, next);
      case Form::Kind::kTextWithout:
        RETURN_IF_ERROR(CheckText(form.text));
        return Read(Containing(form.text, budget_).Complement(budget_), next);
      case Form::Kind::kSequence:
        return AddSequence(form.parts, next);
      case Form::Kind::kChoice:
        return AddChoice(form.parts, next);
      case Form::Kind::kRepeat:
        break;
    }
    const NodeId loop = builder_.Fork({next, kDeadEnd});
    ASSIGN_OR_RETURN(const NodeId body, AddSequence(form.parts, loop));
    builder_.Extend(loop, body);
    return loop;
  }

  absl::StatusOr<NodeId> AddText(const Form& form, NodeId next) {
    RETURN_IF_ERROR(CheckText(form.text));
    const NodeId spelled = Read(CharDfa::OfWords({form.text}, budget_), next);
    const std::optional<int32_t> token =
        form.kind == Form::Kind::kMarker ? tokens_.FindSpecial(form.text) : std::nullopt;
    return token ? builder_.Fork({spelled, builder_.ReadToken(*token, next)}) : spelled;
  }

  absl::StatusOr<NodeId> AddField(const Form& form, NodeId next) {
    NodeId entry = kDeadEnd;
    if (form.kind == Form::Kind::kSchema) {
      ASSIGN_OR_RETURN(entry, AddSchema(form.schema, form.field, next, builder_, shared_));
    } else {
      absl::StatusOr<CharDfa> dfa = CompileRegex(form.text, Match::kWhole, budget_);
      if (!dfa.ok()) return Named(form.field, dfa.status());
      entry = Read(*std::move(dfa), next);
    }
    fields_.push_back({form.field, entry, next});
    return entry;
  }

  absl::StatusOr<NodeId> AddSequence(const std::vector<Form>& parts, NodeId next) {
    for (size_t i = parts.size(); i-- > 0;) {
      ASSIGN_OR_RETURN(next, Add(parts[i], next));
    }
    return next;
  }

  // Its texts make one lexeme.
  absl::StatusOr<NodeId> AddChoice(const std::vector<Form>& parts, NodeId next) {
    std::vector<NodeId> ways;
    std::vector<std::string_view> words;
    for (const Form& part : parts) {
      if (part.kind == Form::Kind::kText) {
        RETURN_IF_ERROR(CheckText(part.text));
        words.push_back(part.text);
      } else {
        ASSIGN_OR_RETURN(ways.emplace_back(), Add(part, next));
      }
    }
    if (!words.empty()) ways.push_back(Read(CharDfa::OfWords(std::move(words), budget_), next));
    return builder_.Fork(std::move(ways));
  }

  const TokenTable& tokens_;
  Budget& budget_;
  GrammarBuilder builder_;
  SharedParts shared_;
  std::vector<Field> fields_;  // To say which of them is at fault.
};

}  // namespace

absl::StatusOr<std::string> FormKey(const Form& form) {
  std::string key;
  RETURN_IF_ERROR(AppendKey(form, 0, key));
  return key;
}

absl::StatusOr<Grammar> CompileForm(const Form& form, const TokenTable& tokens, Budget& budget) {
  return FormWriter(tokens, budget).Write(form);
}

}  // namespace sardine::grammar
