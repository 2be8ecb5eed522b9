#include "engine/text/text_encoder.h"

#include <string>
#include <utility>

#include "base/status.h"
#include "base/utf8.h"
#include "engine/text/plain_ranges.h"

namespace sardine::text {

TextEncoder::TextEncoder(std::span<const AddedToken> added, Normalizer normalizer,
                         PreTokenizer pre_tokenizer, std::unique_ptr<WordModel> model)
    : raw_tokens_(added, /*normalized=*/false),
      normalizer_(std::move(normalizer)),
      normalized_tokens_(added, /*normalized=*/true),
      pre_tokenizer_(std::move(pre_tokenizer)),
      model_(std::move(model)),
      control_(model_->vocabulary().size()) {
  for (const AddedToken& token : added) {
    if (token.id < std::ssize(control_)) control_[token.id] = token.control;
    has_normalized_control_ |= token.control && token.normalized;
  }
}

absl::Status TextEncoder::Encode(std::string_view text, Encoding& encoding) const {
  if (const size_t valid = ValidUtf8Prefix(text); valid < text.size()) {
    return Invalid("the text is not valid UTF-8 at byte ", valid);
  }
  ASSIGN_OR_RETURN(const std::vector<ByteRange> plain, CheckRanges(encoding.options.plain, text));
  RETURN_IF_ERROR(encoding.Check());
  return raw_tokens_.Split(
      {.text = text, .at_start = true}, plain, [&](int32_t id) { return encoding.Add(id); },
      [&](Piece piece) {
        const size_t begin = piece.text.data() - text.data();
        return EncodePiece(piece, ClipRanges(plain, {begin, begin + piece.text.size()}), encoding);
      });
}

absl::Status TextEncoder::EncodePiece(Piece piece, std::vector<ByteRange> plain,
                                      Encoding& encoding) const {
  encoding.barred = plain.empty() ? nullptr : &control_;
  std::string storage;
  ASSIGN_OR_RETURN(const Piece normalized, normalizer_.Apply(piece, storage));
  if (has_normalized_control_ && !plain.empty()) {
    ASSIGN_OR_RETURN(plain,
                     NormalizeRanges(plain, piece.text, normalizer_, normalized.text.size()));
  }
  const auto on_word = [&](Piece word) { return model_->Encode(word.text, encoding); };
  return normalized_tokens_.Split(
      normalized, plain, [&](int32_t id) { return encoding.Add(id); },
      [&](Piece part) { return pre_tokenizer_.Split(part, on_word); });
}

}  // namespace sardine::text
