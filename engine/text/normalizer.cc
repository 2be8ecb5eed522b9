#include "engine/text/normalizer.h"

#include <utility>

#include "base/status.h"
#include "base/utf8.h"
#include "engine/text/char_map.h"
#include "engine/text/pattern.h"
#include "engine/text/steps.h"
#include "engine/text/unicode.h"

namespace sardine::text {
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

constexpr char32_t kDropped = 0xFFFFFFFF;

// A step that turns each character into another, or into kDropped.
template <char32_t (*Map)(char32_t)>
bool MapChars(std::string_view text, size_t, std::string& out) {
  out.reserve(text.size());
  for (size_t pos = 0; pos < text.size();) {
    if (const char32_t c = Map(NextChar(text, pos)); c != kDropped) AppendChar(c, out);
  }
  return Map(FirstChar(text)) != kDropped;
}

char32_t DropMark(char32_t c) { return IsMark(c) ? kDropped : c; }
char32_t DropAccent(char32_t c) { return IsAccent(c) ? kDropped : c; }

char32_t CleanForNmt(char32_t c) {
  if (c == '\t' || c == '\n' || c == '\f' || c == '\r' || c == 0x1680 ||
      (c >= 0x200B && c <= 0x200F) || c == 0x2028 || c == 0x2029 || c == 0x2581 || c == 0xFEFF ||
      c == 0xFFFD) {
    return ' ';
  }
  return (c > 0 && c < 0x20) || c == 0x7F || c == 0x8F || c == 0x9F ? kDropped : c;
}

char32_t CleanForBert(char32_t c) {
  if (c == '\t' || c == '\n' || c == '\r') return ' ';
  if (c == 0xFFFD || IsControl(c)) return kDropped;
  return IsSpace(c) ? ' ' : c;
}

// The reference starts one block at U+2B920, where Unicode has U+2B820.
bool IsIdeograph(char32_t c) {
  return (c >= 0x3400 && c <= 0x4DBF) || (c >= 0x4E00 && c <= 0x9FFF) ||
         (c >= 0xF900 && c <= 0xFAFF) || (c >= 0x20000 && c <= 0x2A6DF) ||
         (c >= 0x2A700 && c <= 0x2B81F) || (c >= 0x2B920 && c <= 0x2CEAF) ||
         (c >= 0x2F800 && c <= 0x2FA1F);
}

bool SpaceIdeographs(std::string_view text, size_t, std::string& out) {
  out.reserve(text.size());
  for (size_t pos = 0; pos < text.size();) {
    const char32_t c = NextChar(text, pos);
    const bool spaced = IsIdeograph(c);
    if (spaced) out += ' ';
    AppendChar(c, out);
    if (spaced) out += ' ';
  }
  return true;
}

absl::Status AddBert(const Json& json, std::vector<Step>& steps) {
  ASSIGN_OR_RETURN(const bool clean, json["clean_text"].Bool());
  ASSIGN_OR_RETURN(const bool chinese, json["handle_chinese_chars"].Bool());
  ASSIGN_OR_RETURN(const bool lowercase, json["lowercase"].Bool());
  ASSIGN_OR_RETURN(const bool strip_accents, json["strip_accents"].BoolOr(lowercase));
  if (clean) steps.emplace_back(MapChars<CleanForBert>);
  if (chinese) steps.emplace_back(SpaceIdeographs);
  if (strip_accents) {
    steps.push_back(NormalFormStep(NormalForm::kNfd));
    steps.emplace_back(MapChars<DropAccent>);
  }
  if (lowercase) steps.emplace_back(Lowercase);
  return absl::OkStatus();
}

absl::StatusOr<Step> PrecompiledStep(const Json& json) {
  ASSIGN_OR_RETURN(CharMap map, CharMap::FromJson(json["precompiled_charsmap"]));
  return [map = std::move(map)](std::string_view text, size_t max_bytes, std::string& out) {
    map.Apply(text, max_bytes, out);
    return true;
  };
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
  if (type == "StripAccents") return Step(MapChars<DropMark>);
  if (type == "Nmt") return Step(MapChars<CleanForNmt>);
  if (type == "Precompiled") return PrecompiledStep(json);
  if (type == "Strip") return StripStep(json);
  if (type == "Prepend") return PrependStep(json);
  if (type == "Replace") return ReplaceStep(json);
  return UnsupportedValue(json["type"]);
}

}  // namespace

absl::StatusOr<Normalizer> Normalizer::FromJson(const Json& json) {
  Normalizer normalizer;
  RETURN_IF_ERROR(ForEachStep(json, "normalizers", [&](const std::string& type, const Json& step) {
    if (type == "BertNormalizer") return AddBert(step, normalizer.steps_);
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

}  // namespace sardine::text
