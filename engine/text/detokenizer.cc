#include "engine/text/detokenizer.h"

namespace sardine::text {

Detokenizer::Detokenizer(const Tokenizer& tokenizer, std::span<const int32_t> prompt,
                         bool skip_special_tokens)
    : stream_(tokenizer.decode_table(), skip_special_tokens,
              DecodeStream::Release::kEachCharacter) {
  std::string discarded;
  for (const int32_t id : prompt) {
    stream_.Push(id, discarded);
    discarded.clear();
  }
}

std::string Detokenizer::Push(int32_t id) {
  std::string text;
  stream_.Push(id, text);
  return text;
}

std::string Detokenizer::Finish() {
  std::string text;
  stream_.Finish(text);
  return text;
}

}  // namespace sardine::text
