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

struct KnownSplit {
  const char* names;                              // With spaces between them.
  std::array<std::string_view, 5> patterns = {};  // Each cuts what the one before has left.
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
    {"smaug-bpe dbrx", {kLlama3Words}},
    {"qwen2 deepseek-r1-qwen stablelm2", {kQwenWords}},
    {"qwen35", {kQwen35Words}},
    {"tekken pixtral", {kTekkenWords}, false, true, true},
    {"gpt-4o llama4", {kGpt4oWords}},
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
