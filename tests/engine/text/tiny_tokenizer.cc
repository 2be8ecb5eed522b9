#include "tests/engine/text/tiny_tokenizer.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "engine/text/byte_level.h"

namespace sardine::text {

TinyTokenizer TinyTokenizer::ByteLevel(const std::vector<std::string>& words) {
  TinyTokenizer tiny;
  for (int byte = 0; byte < 256; ++byte) {
    AppendByteLevel(std::string(1, static_cast<char>(byte)), tiny.tokens.emplace_back());
  }
  for (const std::string& word : words) AppendByteLevel(word, tiny.tokens.emplace_back());
  tiny.pre_tokenizer = R"({"type": "ByteLevel", "add_prefix_space": false})";
  tiny.decoder = R"({"type": "ByteLevel"})";
  return tiny;
}

TinyTokenizer TinyTokenizer::SentencePiece(const std::vector<std::string>& words) {
  TinyTokenizer tiny;
  for (int byte = 0; byte < 256; ++byte) {
    const std::string hex = absl::AsciiStrToUpper(Cat(absl::Hex(byte, absl::kZeroPad2)));
    tiny.tokens.push_back(Cat("<0x", hex, ">"));
  }
  tiny.tokens.insert(tiny.tokens.end(), words.begin(), words.end());
  tiny.model_options += R"(, "byte_fallback": true)";
  tiny.normalizer = R"({"type": "Sequence", "normalizers": [
      {"type": "Prepend", "prepend": "▁"},
      {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]})";
  tiny.decoder = R"({"type": "Sequence", "decoders": [
      {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
      {"type": "ByteFallback"}, {"type": "Fuse"},
      {"type": "Strip", "content": " ", "start": 1, "stop": 0}]})";
  return tiny;
}

int32_t TinyTokenizer::Add(std::string_view content, std::string_view flags) {
  const auto id = static_cast<int32_t>(tokens.size() + added_tokens.size());
  added_tokens.push_back(Cat(R"({"id": )", id, R"(, "content": ")", content, R"(", )", flags, "}"));
  return id;
}

std::string TinyTokenizer::ToJson() const {
  std::vector<std::string> entries;
  entries.reserve(tokens.size());
  for (const std::string& token : tokens) {
    const std::string escaped = absl::StrReplaceAll(token, {{"\\", "\\\\"}, {"\"", "\\\""}});
    entries.push_back(Cat("\"", escaped, "\": ", entries.size()));
  }
  return Cat(R"({"added_tokens": [)", absl::StrJoin(added_tokens, ", "), R"(], "normalizer": )",
             normalizer, R"(, "pre_tokenizer": )", pre_tokenizer, R"(, "post_processor": )",
             post_processor, R"(, "decoder": )", decoder, R"(, "model": {)", model_options,
             R"(, "vocab": {)", absl::StrJoin(entries, ", "), R"(}, "merges": )", merges, "}}");
}

absl::StatusOr<std::unique_ptr<Tokenizer>> TinyTokenizer::Load(const TempDir& folder) const {
  folder.Write("tokenizer.json", ToJson());
  return Tokenizer::Load(folder.path());
}

std::unique_ptr<Tokenizer> TinyTokenizer::Build() const { return Load().value(); }

}  // namespace sardine::text
