#include "engine/text/word_piece.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/status.h"
#include "base/utf8.h"
#include "engine/text/token_trie.h"

namespace sardine::text {
namespace {

class WordPiece final : public WordModel {
 public:
  WordPiece(Vocabulary vocabulary, std::string_view prefix, int32_t unk, int64_t max_chars)
      : vocabulary_(std::move(vocabulary)),
        starts_(vocabulary_),
        continuations_(vocabulary_, prefix),
        unk_(unk),
        max_chars_(max_chars) {}

  const Vocabulary& vocabulary() const override { return vocabulary_; }

  absl::Status Encode(std::string_view word, Encoding& encoding) const override {
    if (std::ssize(word) > max_chars_ && CountChars(word) > max_chars_) {
      return encoding.Add(unk_);
    }
    // One part that fits no token makes the whole word unknown, so no id is sure before its end.
    const size_t before = encoding.ids.size();
    for (const TokenTrie* trie = &starts_; !word.empty(); trie = &continuations_) {
      int32_t best = 0;
      size_t best_size = 0;
      trie->ForEachPrefix(word, [&](int32_t id, size_t size) {
        if (!encoding.Allows(id)) return;
        best = id;
        best_size = size;
      });
      if (best_size == 0) {
        encoding.ids.resize(before);
        return encoding.Add(unk_);
      }
      encoding.ids.push_back(best);
      word.remove_prefix(best_size);
    }
    return encoding.Check();
  }

 private:
  Vocabulary vocabulary_;
  TokenTrie starts_;
  TokenTrie continuations_;
  int32_t unk_;
  int64_t max_chars_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<WordModel>> LoadWordPiece(const Json& model, const Json& settings) {
  ASSIGN_OR_RETURN(Vocabulary vocabulary, Vocabulary::FromJson(model["vocab"]));
  if (vocabulary.longest() > TokenTrie::kMaxTokenBytes) {
    return Invalid(model["vocab"].Where(), " has a token of more than ", TokenTrie::kMaxTokenBytes,
                   " bytes");
  }
  ASSIGN_OR_RETURN(const std::string prefix, settings["continuing_subword_prefix"].String());
  ASSIGN_OR_RETURN(const int64_t max_chars, settings["max_input_chars_per_word"].Int(0, INT64_MAX));
  ASSIGN_OR_RETURN(const std::string unk_token, settings["unk_token"].String());
  const std::optional<int32_t> unk = vocabulary.Find(unk_token);
  if (!unk) {
    return Invalid(settings["unk_token"].Where(), " ", Quote(unk_token),
                   " is not in the vocabulary");
  }
  return std::make_unique<WordPiece>(std::move(vocabulary), prefix, *unk, max_chars);
}

}  // namespace sardine::text
