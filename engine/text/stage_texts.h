// Stages in the format of tokenizer.json, for tokenizers that are described in some other way.
#pragma once

#include <string>
#include <string_view>

namespace sardine::text {

// The patterns that cut a text into words.
inline constexpr std::string_view kQwenWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|)"
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|)"
    R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// The normalizer that spells a space as SentencePiece does.
inline constexpr std::string_view kMarkSpaces =
    R"({"type": "Replace", "pattern": {"String": " "}, "content": "\u2581"})";

struct StageTexts {
  std::string model = "{}";  // Its settings, without the vocabulary and the merges.
  std::string normalizer = "null";
  std::string pre_tokenizer = "null";
  std::string decoder;
};

const char* JsonBool(bool value);
std::string SplitText(std::string_view regex);
std::string ByteLevelText(bool prefix, bool regex);
std::string MetaspaceText(std::string_view scheme, bool split);
// Of pre-tokenizers. `rest` may be empty, or several with commas between them.
std::string SequenceText(std::string_view first, std::string_view rest);

// `unknown` is the token for what the vocabulary cannot spell, as JSON.
StageTexts WordPieceTexts(std::string_view unknown, bool lowercase, bool strip_accents,
                          bool chinese);
// The decoder of SentencePiece's BPE. If `strip`, it takes a space off the start.
std::string SentencePieceDecoderText(bool strip);

}  // namespace sardine::text
