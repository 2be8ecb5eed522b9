#include "engine/text/normalizer.h"

#include <utility>

#include "engine/text/pattern.h"
#include "engine/text/steps.h"
#include "engine/text/unicode.h"
#include "engine/text/utf8.h"
#include "kernels/base/status.h"

namespace sardine {
namespace {

using Step = Normalizer::Step;

// A chain of replacements could grow a text without bound. NFKD, the worst honest step, makes 11
// bytes of one.
constexpr size_t kMaxGrowth = 16;
constexpr size_t kGrowthSlack = 256;

absl::Status TooMuchGrowth() {
  return Invalid("the tokenizer's normalizer makes the text over ", kMaxGrowth, " times longer");
}

Step NormalFormStep(NormalForm form) {
  return [form](std::string_view text, size_t, std::string& out) {
    out = ToNormalForm(text, form);
    return true;
  };
}

bool Lowercase(std::string_view text, size_t, std::string& out) {
  out = ToLowercase(text);
  return true;
}

bool StripAccents(std::string_view text, size_t, std::string& out) {
  for (size_t pos = 0; pos < text.size();) {
    const char32_t c = NextChar(text, pos);
    if (!IsMark(c)) AppendChar(c, out);
  }
  return !IsMark(FirstChar(text));
}

absl::StatusOr<Step> StripStep(const Json& json) {
  ASSIGN_OR_RETURN(const bool left, json["strip_left"].Bool());
  ASSIGN_OR_RETURN(const bool right, json["strip_right"].Bool());
  return [left, right](std::string_view text, size_t, std::string& out) {
    const std::string_view rest = left ? StripLeadingSpace(text) : text;
    out = right ? StripTrailingSpace(rest) : rest;
    return rest.size() == text.size();
  };
}

absl::StatusOr<Step> PrependStep(const Json& json) {
  ASSIGN_OR_RETURN(const std::string prefix, json["prepend"].String());
  return [prefix](std::string_view text, size_t, std::string& out) {
    out.append(prefix).append(text);
    return true;
  };
}

absl::StatusOr<Step> ReplaceStep(const Json& json) {
  ASSIGN_OR_RETURN(const Pattern pattern, Pattern::FromJson(json["pattern"]));
  ASSIGN_OR_RETURN(const std::string content, json["content"].String());
  return [pattern, content](std::string_view text, size_t max_bytes,
                            std::string& out) -> absl::StatusOr<bool> {
    bool same_start = true;
    RETURN_IF_ERROR(pattern.Partition(text, [&](std::string_view part, bool is_match) {
      // A replacement takes the place of the last character that it replaces.
      if (is_match && !part.empty() && part.data() == text.data()) {
        same_start = !content.empty() && part.size() == CharSize(FirstChar(part));
      }
      out += is_match ? content : part;
      return out.size() > max_bytes ? TooMuchGrowth() : absl::OkStatus();
    }));
    return same_start;
  };
}

absl::StatusOr<Step> MakeStep(const std::string& type, const Json& json) {
  if (type == "NFC") return NormalFormStep(NormalForm::kNfc);
  if (type == "NFD") return NormalFormStep(NormalForm::kNfd);
  if (type == "NFKC") return NormalFormStep(NormalForm::kNfkc);
  if (type == "NFKD") return NormalFormStep(NormalForm::kNfkd);
  if (type == "Lowercase") return Step(Lowercase);
  if (type == "StripAccents") return Step(StripAccents);
  if (type == "Strip") return StripStep(json);
  if (type == "Prepend") return PrependStep(json);
  if (type == "Replace") return ReplaceStep(json);
  return UnsupportedValue(json["type"]);
}

}  // namespace

absl::StatusOr<Normalizer> Normalizer::FromJson(const Json& json) {
  Normalizer normalizer;
  RETURN_IF_ERROR(ForEachStep(json, "normalizers", [&](const std::string& type, const Json& step) {
    ASSIGN_OR_RETURN(normalizer.steps_.emplace_back(), MakeStep(type, step));
    return absl::OkStatus();
  }));
  return normalizer;
}

absl::StatusOr<Piece> Normalizer::Apply(Piece piece, std::string& storage) const {
  const size_t max_bytes = kMaxGrowth * piece.text.size() + kGrowthSlack;
  for (const Step& step : steps_) {
    if (piece.text.empty()) break;
    std::string out;
    ASSIGN_OR_RETURN(const bool same_start, step(piece.text, max_bytes, out));
    if (out.size() > max_bytes) return TooMuchGrowth();
    storage = std::move(out);
    piece = {storage, piece.at_start && same_start};
  }
  return piece;
}

}  // namespace sardine
