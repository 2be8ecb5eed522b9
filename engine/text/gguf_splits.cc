#include "engine/text/gguf_splits.h"

#include <array>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "engine/text/stage_texts.h"

namespace sardine::text {
namespace {

constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
    R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4oWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)?|)"
    R"(\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kDeepSeekWords =
    R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
// The letters that have a case, as DeepSeek V2 lists them.
constexpr std::string_view kDeepSeekCased =
    "\\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-"
    "\u02AF\u0370-\u0373\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1"
    "\u03A3-\u03F5\u03F7-\u0481\u048A-\u052F\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD"
    "\u1C90-\u1CBA\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D"
    "\u1F20-\u1F45\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-\u1FB4\u1FB6-"
    "\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4"
    "\u1FF6-\u1FFC\u2102\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D"
    "\u212F-\u2134\u2139\u213C-\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4"
    "\u2CEB-\u2CEE\u2CF2\u2CF3\uA640-\uA66D\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E"
    "\uAB70-\uABBF\uFB00-\uFB06\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A\U00010400-\U0001044F"
    "\U000104B0-\U000104D3\U000104D8-\U000104FB\U00010C80-\U00010CB2\U00010CC0-\U00010CF2"
    "\U000118A0-\U000118DF\U0001E900-\U0001E943]+";

struct KnownSplit {
  const char* names;                              // With spaces between them.
  std::array<std::string_view, 6> patterns = {};  // Each cuts what the one before has left.
  bool then_gpt2 = false;                         // Whether GPT-2's own pattern comes last.
  bool whole_words = false;
  bool adds_bos = false;
};

constexpr auto kKnownSplits = std::to_array<KnownSplit>({
    {.names = "gpt-2 phi-2 roberta-bpe modern-bert mpt olmo mellum granite-docling",
     .then_gpt2 = true},
    {.names = "smollm starcoder refact command-r codeshell exaone minerva-7b",
     .patterns = {R"(\p{N})"},
     .then_gpt2 = true},
    {"llama-bpe llama3 llama-v3 falcon3 lfm2", {kLlama3Words}, false, true, true},
    {"smaug-bpe dbrx chatglm-bpe", {kLlama3Words}},
    {"glm4", {kLlama3Words}, false, true},
    {"qwen2 deepseek-r1-qwen stablelm2", {kQwenWords}},
    {"qwen35", {kQwen35Words}},
    {"tekken pixtral", {kTekkenWords}, false, true, true},
    {"gpt-4o llama4 minimax-m2", {kGpt4oWords}},
    {"deepseek-v3",
     {R"(\p{N}{1,3})", "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+", kDeepSeekWords}},
    {"deepseek-llm",
     {R"([\r\n])", kDeepSeekCased,
      "\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+", R"(\s+$)",
      "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+", R"(\p{N}+)"}},
    {"deepseek-coder",
     {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+",
      R"(\p{N})"}},
});

}  // namespace

absl::StatusOr<NamedSplit> FindNamedSplit(const Json& name) {
  ASSIGN_OR_RETURN(const std::string wanted, name.StringOr(""));
  std::vector<std::string> all;
  for (const KnownSplit& known : kKnownSplits) {
    const std::vector<std::string> names = absl::StrSplit(known.names, ' ');
    all.insert(all.end(), names.begin(), names.end());
    if (std::ranges::count(names, wanted) == 0) continue;
    std::vector<std::string> steps;
    for (const std::string_view pattern : known.patterns) {
      if (!pattern.empty()) steps.push_back(SplitText(pattern));
    }
    steps.push_back(ByteLevelText(/*prefix=*/false, known.then_gpt2));
    return NamedSplit{SequenceText(absl::StrJoin(steps, ", "), ""), known.whole_words,
                      known.adds_bos};
  }
  return Unsupported(name.Where(),
                     name.IsNull() ? " is missing" : Cat(" = ", name.Brief(), " is not supported"),
                     "; the names are ", absl::StrJoin(all, ", "));
}

}  // namespace sardine::text
