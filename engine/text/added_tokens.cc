#include "engine/text/added_tokens.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "base/status.h"
#include "base/utf8.h"
#include "engine/text/plain_ranges.h"
#include "engine/text/unicode.h"

namespace sardine::text {
namespace {

// The first bounds the work of a search at each byte of text, the second the size of the tries.
constexpr size_t kMaxTokenBytes = 1024;
constexpr size_t kMaxTotalBytes = size_t{4} << 20;

// The error goes on from the token's name.
absl::Status SetSpelling(const Normalizer& normalizer, AddedToken& token) {
  token.spelling = token.content;
  if (token.normalized) {
    std::string storage;
    const absl::StatusOr<Piece> normalized = normalizer.Apply({token.content}, storage);
    if (!normalized.ok()) return Invalid("cannot be normalized: ", normalized.status().message());
    token.spelling = normalized->text;
  }
  if (token.spelling.empty() || token.spelling.size() > kMaxTokenBytes) {
    return Invalid("must come to between 1 and ", kMaxTokenBytes, " bytes, not ",
                   token.spelling.size());
  }
  return absl::OkStatus();
}

bool StandsAlone(std::string_view text, size_t begin, size_t end) {
  return (begin == 0 || !IsWordChar(LastChar(text.substr(0, begin)))) &&
         (end == text.size() || !IsWordChar(FirstChar(text.substr(end))));
}

}  // namespace

absl::StatusOr<AddedToken> AddedToken::FromJson(const Json& json, bool special) {
  AddedToken token;
  ASSIGN_OR_RETURN(token.content, (json.IsObject() ? json["content"] : json).String());
  ASSIGN_OR_RETURN(token.single_word, json["single_word"].BoolOr(false));
  ASSIGN_OR_RETURN(token.lstrip, json["lstrip"].BoolOr(false));
  ASSIGN_OR_RETURN(token.rstrip, json["rstrip"].BoolOr(false));
  ASSIGN_OR_RETURN(token.special, json["special"].BoolOr(false));
  token.special |= special;
  ASSIGN_OR_RETURN(token.normalized, json["normalized"].BoolOr(!token.special));
  return token;
}

absl::StatusOr<std::vector<AddedToken>> ReadAddedTokens(const Json& json,
                                                        const Vocabulary& vocabulary,
                                                        const Normalizer& normalizer) {
  std::vector<AddedToken> tokens;
  absl::flat_hash_set<std::string> seen;
  int32_t next_id = vocabulary.count();
  size_t total_bytes = 0;
  RETURN_IF_ERROR(json.ForEach([&](const Json& entry) {
    ASSIGN_OR_RETURN(AddedToken token, AddedToken::FromJson(entry, /*special=*/false));
    if (const absl::Status spelled = SetSpelling(normalizer, token); !spelled.ok()) {
      return Invalid(entry["content"].Where(), " ", spelled.message());
    }
    ASSIGN_OR_RETURN(token.id, entry["id"].Int(0, INT32_MAX));
    total_bytes += token.spelling.size();
    if (total_bytes > kMaxTotalBytes) {
      return Invalid(json.Where(), " holds more than ", kMaxTotalBytes, " bytes");
    }
    if (!seen.insert(token.content).second) {
      return Invalid(entry.Where(), " repeats ", Quote(token.content));
    }
    const std::optional<int32_t> known = vocabulary.Find(token.content);
    const int32_t id = known ? *known : next_id++;
    if (token.id != id) return Invalid(entry["id"].Where(), " must be ", id, ", not ", token.id);
    if (!known && !vocabulary.Token(id).empty()) {
      return Invalid(entry["id"].Where(), " belongs to ", Quote(vocabulary.Token(id)));
    }
    tokens.push_back(std::move(token));
    return absl::OkStatus();
  }));
  return tokens;
}

AddedTokenList::AddedTokenList(std::vector<AddedToken> tokens, const Vocabulary& vocabulary,
                               const Normalizer& normalizer)
    : tokens_(std::move(tokens)),
      vocabulary_(vocabulary),
      normalizer_(normalizer),
      next_id_(vocabulary.size()) {
  for (size_t i = 0; i < tokens_.size(); ++i) {
    index_[tokens_[i].content] = i;
    next_id_ = std::max(next_id_, tokens_[i].id + 1);
  }
}

AddedToken* AddedTokenList::Find(std::string_view content) {
  const auto found = index_.find(std::string(content));
  return found == index_.end() ? nullptr : &tokens_[found->second];
}

absl::Status AddedTokenList::Put(AddedToken token) {
  if (token.content.empty()) return absl::OkStatus();
  if (const absl::Status spelled = SetSpelling(normalizer_, token); !spelled.ok()) {
    return Invalid("the added token ", Quote(token.content), " ", spelled.message());
  }
  total_bytes_ += token.spelling.size();
  if (total_bytes_ > kMaxTotalBytes) {
    return Invalid("the added tokens hold more than ", kMaxTotalBytes, " bytes");
  }
  const auto [place, is_new] = index_.try_emplace(token.content, tokens_.size());
  if (is_new) {
    const std::optional<int32_t> known = vocabulary_.Find(token.content);
    tokens_.emplace_back().id = known ? *known : next_id_++;
  }
  AddedToken& kept = tokens_[place->second];
  token.id = kept.id;
  token.special |= kept.special;
  kept = std::move(token);
  return absl::OkStatus();
}

AddedTokenFinder::AddedTokenFinder(std::span<const AddedToken> tokens, bool normalized) {
  for (const AddedToken& token : tokens) {
    if (token.normalized != normalized) continue;
    int32_t node = ByteTrie::kRoot;
    for (const char byte : token.spelling) node = trie_.Extend(node, byte);
    token_at_.resize(trie_.size(), -1);
    // Of tokens that normalize alike, a special one wins, and then the first.
    int32_t& index = token_at_[node];
    if (index >= 0 && (tokens_[index].special || !token.special)) continue;
    index = static_cast<int32_t>(tokens_.size());
    tokens_.push_back(token);
  }
}

const AddedToken* AddedTokenFinder::Match(std::string_view text, size_t pos,
                                          std::span<const ByteRange> plain) const {
  const AddedToken* longest = nullptr;
  int32_t node = ByteTrie::kRoot;
  for (size_t end = pos; end < text.size();) {
    node = trie_.Child(node, text[end++]);
    if (node == ByteTrie::kRoot) break;
    if (token_at_[node] < 0) continue;
    const AddedToken& token = tokens_[token_at_[node]];
    if (!token.control || Overlapping(plain, {pos, end}).empty()) longest = &token;
  }
  return longest;
}

absl::Status AddedTokenFinder::Split(Piece piece, std::span<const ByteRange> plain,
                                     absl::FunctionRef<absl::Status(int32_t)> on_token,
                                     PieceSink on_text) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  size_t space_end = 0;  // Remembered so that a run of white space is scanned once.
  // As in the reference, the search goes on from the token's own end, not from what it stripped.
  for (size_t pos = 0; !tokens_.empty() && pos < text.size();) {
    const AddedToken* token = Match(text, pos, plain);
    size_t begin = pos;
    pos += token == nullptr ? 1 : token->spelling.size();
    if (token == nullptr || (token->single_word && !StandsAlone(text, begin, pos))) continue;
    if (token->lstrip) {
      begin = done + StripTrailingSpace(text.substr(done, std::max(begin, done) - done)).size();
    }
    if (token->rstrip && space_end < pos) {
      space_end = text.size() - StripLeadingSpace(text.substr(pos)).size();
    }
    const size_t end = token->rstrip ? space_end : pos;
    if (done < begin) RETURN_IF_ERROR(on_text(piece.Part(text.substr(done, begin - done))));
    if (begin < end) RETURN_IF_ERROR(on_token(token->id));
    done = end;
  }
  return done < text.size() ? on_text(piece.Part(text.substr(done))) : absl::OkStatus();
}

}  // namespace sardine::text
