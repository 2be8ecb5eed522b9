// From ids to text.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/added_tokens.h"
#include "engine/text/decoder_rules.h"
#include "engine/text/vocabulary.h"

namespace sardine::text {

// The bytes of every token, worked out once. Immutable and thread-safe.
class DecodeTable {
 public:
  DecodeTable(DecoderRules rules, const Vocabulary& vocabulary, std::span<const AddedToken> added);

  // The highest id plus one.
  int32_t size() const { return bytes_.size(); }
  // Within a text, unrepaired. Empty for an unknown id.
  std::string_view Bytes(int32_t id) const { return bytes_[id]; }
  std::string_view FirstBytes(int32_t id) const {
    return first_bytes_.size() > 0 ? first_bytes_[id] : bytes_[id];
  }
  const DecoderRules& rules() const { return rules_; }
  bool IsSpecial(int32_t id) const { return id >= 0 && id < size() && traits_[id].special; }

 private:
  friend class DecodeStream;

  struct Traits {
    bool known : 1 = false;
    bool special : 1 = false;
    bool fallback_byte : 1 = false;
  };

  DecoderRules rules_;
  StringTable bytes_;
  StringTable first_bytes_;  // As the first token of a text; no entries if that changes nothing.
  std::vector<Traits> traits_;
};

// The decoding of one text. What it appends is valid UTF-8.
class DecodeStream {
 public:
  // One invalid byte turns a whole run of fallback bytes into U+FFFD, so the run's text is certain
  // only when the run ends. But newlines and emoji are such runs, and a stream cannot wait.
  enum class Release { kWhenCertain, kEachCharacter };

  // `table` must outlive the stream.
  DecodeStream(const DecodeTable& table, bool skip_special_tokens, Release release);

  void Push(int32_t id, std::string& out);
  // Appends what was held back.
  void Finish(std::string& out);

 private:
  void PushBytes(std::string_view bytes, std::string& out);
  void PushFallbackByte(char byte, std::string& out);
  void EndFallbackRun(std::string& out);
  void Emit(std::string_view text, std::string& out);

  const DecodeTable* table_;
  bool skip_special_tokens_;
  Release release_;
  bool first_ = true;
  int64_t strip_left_;
  std::string partial_;      // The start of a character, from tokens that are not fallback bytes.
  std::string run_;          // Fallback bytes not yet released.
  bool run_broken_ = false;  // The run has had an invalid byte.
};

}  // namespace sardine::text
