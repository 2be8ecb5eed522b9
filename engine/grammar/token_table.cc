#include "engine/grammar/token_table.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "base/utf8.h"

namespace sardine::grammar {
namespace {

// Each takes an index of its own.
constexpr int64_t kMaxStripped = 4;

using SpelledToken = std::pair<std::string_view, int32_t>;

constexpr ByteRange kSmall = {'a', 'z'};
constexpr ByteRange kCapital = {'A', 'Z'};
constexpr std::array<WordStyle, 6> kWordStyles = {{{true, kSmall, kSmall},
                                                   {false, kSmall, kSmall},
                                                   {true, kCapital, kSmall},
                                                   {false, kCapital, kSmall},
                                                   {true, kCapital, kCapital},
                                                   {false, kCapital, kCapital}}};

// The place of the first style that fits, or the number of styles.
size_t StyleOf(std::string_view bytes) {
  const auto fits = [&](const WordStyle& style) {
    for (size_t i = 0; i < bytes.size(); ++i) {
      const auto byte = static_cast<uint8_t>(bytes[i]);
      if (byte < style.At(i).first || byte > style.At(i).last) return false;
    }
    return true;
  };
  return std::ranges::find_if(kWordStyles, fits) - kWordStyles.begin();
}

void AddToken(int32_t id, int32_t length, MasksByLength& masks) {
  for (; length <= kMaxPlainChars; ++length) masks[length][id / 32] |= uint32_t{1} << (id % 32);
}

// No token is empty.
VocabularyTrie MakeTrie(std::vector<SpelledToken> tokens) {
  struct Subtree {  // The tokens that go on from a node.
    size_t node;
    size_t begin;
    size_t end;
    size_t depth;
  };
  std::ranges::sort(tokens);
  VocabularyTrie trie(1);
  for (std::vector<Subtree> open = {{0, 0, tokens.size(), 0}}; !open.empty();) {
    auto [node, next, end, depth] = open.back();
    open.pop_back();
    trie[node].children = trie.size();
    while (next < end) {
      const auto [bytes, token] = tokens[next];
      const bool ends = bytes.size() == depth + 1;
      trie.push_back({.token = ends ? token : -1, .byte = static_cast<uint8_t>(bytes[depth])});
      const size_t begin = ends ? ++next : next;
      while (next < end && tokens[next].first[depth] == bytes[depth] &&
             tokens[next].first.size() > depth + 1) {
        ++next;
      }
      if (next > begin) open.push_back({trie.size() - 1, begin, next, depth + 1});
    }
    trie[node].end = trie.size();
  }
  trie.shrink_to_fit();
  return trie;
}

// That `text` starts with. It has no token if there is none.
MarkerPart LongestToken(const VocabularyTrie& trie, std::string_view text) {
  MarkerPart longest;
  const VocabularyNode* node = trie.data();
  for (size_t i = 0; i < text.size(); ++i) {
    const std::span children(trie.data() + node->children, trie.data() + node->end);
    const auto found = std::ranges::equal_range(children, static_cast<uint8_t>(text[i]), {},
                                                &VocabularyNode::byte);
    if (found.empty()) break;
    if (found[0].token >= 0) longest = {text.substr(0, i + 1), found[0].token};
    node = &found.back();
  }
  return longest;
}

// Their number if all the characters are plain, or else 0.
int32_t PlainLength(std::string_view bytes, const CharSet& plain) {
  if (!IsValidUtf8(bytes)) return 0;
  int32_t length = 0;
  for (size_t pos = 0; pos < bytes.size(); ++length) {
    const char32_t c = NextChar(bytes, pos);
    if (!plain.Contains(c, c)) return 0;
  }
  return length;
}

bool BreaksString(std::string_view bytes) {
  const auto found =
      std::ranges::find_if(bytes, [](uint8_t byte) { return byte < ' ' || byte == '"'; });
  return found != bytes.end() && *found != '"';
}

// The characters whose UTF-8 starts with this byte, from 0xC2 to 0xF4.
CharSet::Range CharsLedBy(uint32_t byte) {
  const int trailing = byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
  const char32_t least = trailing == 1 ? 0x80 : trailing == 2 ? 0x800 : 0x10000;
  const char32_t first = (byte & (0x3F >> trailing)) << (6 * trailing);
  return {std::max(first, least), std::min<char32_t>(first + (1 << (6 * trailing)) - 1, kLastChar)};
}

}  // namespace

absl::StatusOr<std::shared_ptr<const TokenTable>> TokenTable::Build(
    const text::Tokenizer& tokenizer, int32_t vocabulary, std::vector<int32_t> eos_ids,
    const std::vector<int32_t>& marker_tokens) {
  std::erase_if(eos_ids, [&](int32_t id) { return id < 0 || id >= vocabulary; });
  if (eos_ids.empty()) return Unsupported("output cannot be constrained: the model has no EOS");
  const auto [strip, stripped] = tokenizer.StrippedStart();
  if (stripped > 0 && (strip.size() != 1 || stripped > kMaxStripped)) {
    return Unsupported("output cannot be constrained: the decoder strips too much from its start");
  }
  std::shared_ptr<TokenTable> table(new TokenTable(tokenizer));
  std::vector<int32_t> ordinary;
  std::vector<SpelledToken> special;
  bool first_differs = false;
  table->is_special_.resize(vocabulary);
  for (int32_t id = 0; id < std::min(vocabulary, tokenizer.size()); ++id) {
    const std::string_view bytes = tokenizer.TokenBytes(id);
    if (bytes.empty()) continue;
    if (tokenizer.IsSpecial(id) || std::ranges::count(eos_ids, id) > 0 ||
        std::ranges::count(marker_tokens, id) > 0) {
      table->is_special_[id] = true;
      special.emplace_back(bytes, id);
    } else {
      ordinary.push_back(id);
      first_differs |= tokenizer.FirstTokenBytes(id) != bytes;
    }
  }
  table->special_ = MakeTrie(std::move(special));
  table->eos_ids_ = std::move(eos_ids);
  RETURN_IF_ERROR(table->FindAlphabet(ordinary));
  if (first_differs) table->first_token_ = stripped + 1;
  for (Lead lead = kWithinText; lead <= stripped + (first_differs ? 1 : 0); ++lead) {
    table->indices_.push_back(table->MakeIndex(ordinary, vocabulary, lead));
  }
  return table;
}

// A character is writable if it is a token, or each of its bytes is.
absl::Status TokenTable::FindAlphabet(const std::vector<int32_t>& ordinary) {
  std::array<bool, 256> has_byte = {};
  std::vector<CharSet::Range> ranges;
  bool splits_chars = false;
  for (const int32_t id : ordinary) {
    const std::string_view bytes = tokenizer_.TokenBytes(id);
    if (bytes.size() == 1) has_byte[static_cast<uint8_t>(bytes[0])] = true;
    if (!IsValidUtf8(bytes)) {
      splits_chars = true;
    } else if (const char32_t c = FirstChar(bytes); CharSize(c) == bytes.size()) {
      ranges.push_back({c, c});
    }
  }
  for (uint32_t byte = ' '; byte < (splits_chars ? 0xC0 : 0x7F); ++byte) {
    if (has_byte[byte] || byte == 0x7F) continue;
    return Unsupported("output cannot be constrained: the vocabulary has no token for the byte 0x",
                       absl::Hex(byte));
  }
  for (uint32_t byte = 0xC2; byte <= 0xF4; ++byte) {
    if (has_byte[byte]) ranges.push_back(CharsLedBy(byte));
  }
  alphabet_.writable = CharSet::Of(std::move(ranges));
  alphabet_.plain =
      alphabet_.writable &
      CharSet::Of({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}, {0x2028, 0x2029}}).Complement();
  return absl::OkStatus();
}

TokenIndex TokenTable::MakeIndex(const std::vector<int32_t>& ordinary, int32_t vocabulary,
                                 Lead lead) {
  TokenIndex index;
  index.plain_up_to.assign(kMaxPlainChars + 1, kernels::TokenMask((vocabulary + 31) / 32));
  for (const WordStyle& style : kWordStyles) index.words.push_back({style, {}, index.plain_up_to});
  std::array<std::vector<SpelledToken>, kWordStyles.size() + 1> plain;
  std::vector<SpelledToken> long_or_broken;
  std::vector<SpelledToken> rest;
  for (const int32_t id : ordinary) {
    const std::string_view bytes = Read(id, lead).bytes;
    longest_ = std::max<int32_t>(longest_, bytes.size());
    if (bytes.empty()) {
      index.silent.push_back(id);
    } else if (const int32_t length = PlainLength(bytes, alphabet_.plain); length == 0) {
      (BreaksString(bytes) ? long_or_broken : rest).emplace_back(bytes, id);
    } else if (length > kMaxPlainChars) {
      long_or_broken.emplace_back(bytes, id);
      index.long_tokens.push_back({length, id});
    } else {
      const size_t style = StyleOf(bytes);
      plain[style].emplace_back(bytes, id);
      AddToken(id, length, index.plain_up_to);
      if (style < kWordStyles.size()) AddToken(id, length, index.words[style].up_to);
    }
  }
  for (size_t i = 0; i < kWordStyles.size(); ++i)
    index.words[i].trie = MakeTrie(std::move(plain[i]));
  index.other_plain = MakeTrie(std::move(plain.back()));
  std::ranges::sort(index.long_tokens, {}, &LongToken::chars);
  index.long_or_broken = MakeTrie(std::move(long_or_broken));
  index.rest = MakeTrie(std::move(rest));
  return index;
}

TokenTable::Piece TokenTable::Read(int32_t token, Lead lead) const {
  const bool first = lead == first_token_;
  Piece piece = {first ? tokenizer_.FirstTokenBytes(token) : tokenizer_.TokenBytes(token),
                 first ? lead - 1 : lead};
  for (; piece.next > 0 && piece.bytes.starts_with(tokenizer_.StrippedStart().first);
       --piece.next) {
    piece.bytes.remove_prefix(1);
  }
  if (!piece.bytes.empty()) piece.next = kWithinText;
  return piece;
}

std::vector<int32_t> TokenTable::Spell(std::string_view text) const {
  if (text.empty()) return {};
  std::vector<int32_t> ids =
      tokenizer_.Encode(text, {.add_special_tokens = false}).value_or(std::vector<int32_t>());
  std::string spelled;
  for (const int32_t id : ids) {
    if (id < std::ssize(is_special_) && !is_special_[id]) spelled += tokenizer_.TokenBytes(id);
  }
  if (spelled == text) return ids;
  // The tokenizer took it for the start of a text, or changed it. The longest tokens come close.
  const TokenIndex& all = index(kWithinText);
  std::vector<const VocabularyTrie*> tries = {&all.other_plain, &all.long_or_broken, &all.rest};
  for (const WordSlice& slice : all.words) tries.push_back(&slice.trie);
  for (ids.clear(); !text.empty();) {
    MarkerPart longest;
    for (const VocabularyTrie* trie : tries) {
      const MarkerPart found = LongestToken(*trie, text);
      if (found.text.size() > longest.text.size()) longest = found;
    }
    if (longest.token < 0) break;
    ids.push_back(longest.token);
    text.remove_prefix(longest.text.size());
  }
  return ids;
}

std::vector<MarkerPart> TokenTable::Split(std::string_view text) const {
  std::vector<MarkerPart> parts;
  size_t taken = 0;
  for (size_t begin = 0; begin < text.size();) {
    const MarkerPart longest = LongestToken(special_, text.substr(begin));
    if (longest.token < 0) {
      ++begin;
      continue;
    }
    if (taken < begin) parts.push_back({text.substr(taken, begin - taken)});
    parts.push_back(longest);
    taken = begin += longest.text.size();
  }
  if (taken < text.size()) parts.push_back({text.substr(taken)});
  return parts;
}

}  // namespace sardine::grammar
