#include "engine/text/bpe.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "base/status.h"
#include "base/utf8.h"
#include "engine/text/merges.h"
#include "engine/text/steps.h"

namespace sardine::text {
namespace {

constexpr int32_t kNoId = -1;

struct BpeOptions {
  std::optional<std::string> unk_token;
  bool fuse_unk = false;
  bool byte_fallback = false;
  bool ignore_merges = false;
};

absl::StatusOr<BpeOptions> ReadOptions(const Json& model) {
  ASSIGN_OR_RETURN(const double dropout, model["dropout"].NumberOr(0));
  if (dropout != 0) return UnsupportedValue(model["dropout"]);
  for (const char* key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    ASSIGN_OR_RETURN(const std::string affix, model[key].StringOr(""));
    if (!affix.empty()) return UnsupportedValue(model[key]);
  }
  BpeOptions options;
  if (!model["unk_token"].IsNull()) {
    ASSIGN_OR_RETURN(options.unk_token, model["unk_token"].String());
  }
  ASSIGN_OR_RETURN(options.fuse_unk, model["fuse_unk"].BoolOr(false));
  ASSIGN_OR_RETURN(options.byte_fallback, model["byte_fallback"].BoolOr(false));
  ASSIGN_OR_RETURN(options.ignore_merges, model["ignore_merges"].BoolOr(false));
  return options;
}

class Bpe final : public WordModel {
 public:
  Bpe(BpeOptions options, Vocabulary vocabulary, Merges merges)
      : options_(std::move(options)),
        vocabulary_(std::move(vocabulary)),
        merges_(std::move(merges)) {
    if (options_.unk_token) unk_ = Find(*options_.unk_token);
    for (char32_t c = 0; c < char_ids_.size(); ++c) {
      std::string text;
      AppendChar(c, text);
      char_ids_[c] = Find(text);
    }
    byte_ids_.fill(kNoId);
    if (options_.byte_fallback) byte_ids_ = vocabulary_.FallbackBytes();
  }

  const Vocabulary& vocabulary() const override { return vocabulary_; }

  absl::Status Encode(std::string_view word, Encoding& encoding) const override {
    const int32_t whole = options_.ignore_merges ? Find(word) : kNoId;
    if (whole != kNoId && encoding.Allows(whole)) return encoding.Add(whole);
    Symbols symbols;
    // The reference holds an unknown character back until the next known one, so bytes that fall
    // back in between come out first.
    bool unk_waits = false;
    for (size_t pos = 0; pos < word.size();) {
      const size_t begin = pos;
      const char32_t c = NextChar(word, pos);
      const std::string_view bytes = word.substr(begin, pos - begin);
      const int32_t id = c < char_ids_.size() ? char_ids_[c] : Find(bytes);
      if (id != kNoId && encoding.Allows(id)) {
        if (std::exchange(unk_waits, false)) RETURN_IF_ERROR(Add(unk_, symbols, encoding));
        RETURN_IF_ERROR(Add(id, symbols, encoding));
      } else if (std::ranges::all_of(bytes, [&](char byte) { return ByteId(byte) != kNoId; })) {
        for (const char byte : bytes) RETURN_IF_ERROR(Add(ByteId(byte), symbols, encoding));
      } else if (options_.unk_token || id != kNoId) {
        if (unk_ == kNoId) return Invalid("the tokenizer has no token for ", Quote(bytes));
        if (unk_waits && !options_.fuse_unk) RETURN_IF_ERROR(Add(unk_, symbols, encoding));
        unk_waits = true;
      }
    }
    if (unk_waits) RETURN_IF_ERROR(Add(unk_, symbols, encoding));
    return merges_.Apply(symbols, encoding);
  }

 private:
  static constexpr size_t kShortWord = 32;
  using Symbols = absl::InlinedVector<int32_t, 2 * kShortWord>;

  int32_t Find(std::string_view token) const { return vocabulary_.Find(token).value_or(kNoId); }
  int32_t ByteId(char byte) const { return byte_ids_[static_cast<uint8_t>(byte)]; }

  // A long word is merged in parts, cut where no rule reaches across. That keeps the heap small,
  // and lets a text with no pre-tokenizer be refused after reading little of it.
  absl::Status Add(int32_t id, Symbols& symbols, Encoding& encoding) const {
    if (symbols.size() >= kShortWord) {
      // A symbol is at least a byte, so no token takes in more symbols than the longest has bytes.
      RETURN_IF_ERROR(encoding.Check(symbols.size() / vocabulary_.longest()));
      if (!merges_.MayJoin(vocabulary_.Token(symbols.back()), vocabulary_.Token(id))) {
        RETURN_IF_ERROR(merges_.Apply(symbols, encoding));
        symbols.clear();
      }
    }
    symbols.push_back(id);
    return absl::OkStatus();
  }

  BpeOptions options_;
  Vocabulary vocabulary_;
  Merges merges_;
  int32_t unk_ = kNoId;
  std::array<int32_t, 0x800> char_ids_;  // Spares a hash for characters of one or two bytes.
  std::array<int32_t, 256> byte_ids_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<WordModel>> LoadBpe(const Json& model, const Json& settings,
                                                   std::span<const std::optional<float>> scores) {
  ASSIGN_OR_RETURN(BpeOptions options, ReadOptions(settings));
  ASSIGN_OR_RETURN(Vocabulary vocabulary, Vocabulary::FromJson(model["vocab"]));
  ASSIGN_OR_RETURN(Merges merges, scores.empty() ? Merges::FromJson(model["merges"], vocabulary)
                                                 : Merges::FromScores(scores, vocabulary));
  return std::make_unique<Bpe>(std::move(options), std::move(vocabulary), std::move(merges));
}

}  // namespace sardine::text
