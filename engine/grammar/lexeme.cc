#include "engine/grammar/lexeme.h"

#include <bit>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace sardine::grammar {

// An unfinished character. What has been read narrows it to a range of code points. As soon as one
// edge holds that whole range the cursor takes the edge and forgets the bits, so that few cursors
// differ.
struct Lexeme::Partial {
  enum Stage : uint32_t {
    kNone,
    kUtf8,
    kAnyUtf8,  // The edge is taken.
    kBackslash,
    kUnit,     // The digits of \uXXXX.
    kAnyUnit,  // The edge is taken.
    kLowUnit   // The six bytes after a high surrogate.
  };

  // As Cursor::pending.
  uint32_t Packed() const { return left == 0 ? 0 : std::bit_cast<uint32_t>(*this); }

  Stage stage : 3 = kNone;
  uint32_t left : 3 = 0;  // Bytes to come.
  uint32_t size : 3 = 0;  // Of a character in UTF-8.
  uint32_t bits : 23 = 0;
};

namespace {

// Or -1.
int HexValue(uint8_t byte) {
  if (byte >= '0' && byte <= '9') return byte - '0';
  const int letter = (byte | 0x20) - 'a';
  return letter >= 0 && letter < 6 ? 10 + letter : -1;
}

// The values that start with `bits` and have `more` bits to come.
CharSet::Range Completions(uint32_t bits, int more) {
  return {bits << more, ((bits + 1) << more) - 1};
}

bool Covers(std::span<const CharDfa::Edge> edges, const CharSet& chars) {
  auto edge = edges.begin();
  for (const CharSet::Range& range : chars.ranges()) {
    for (char32_t next = range.first; next <= range.last; next = edge->last + 1) {
      while (edge != edges.end() && edge->last < next) ++edge;
      if (edge == edges.end() || edge->first > next) return false;
    }
  }
  return true;
}

}  // namespace

Lexeme::Lexeme(CharDfa dfa, Bounds length, LexemeEncoding encoding, const Alphabet& alphabet,
               Budget& budget)
    : dfa_(std::move(dfa)),
      length_(length),
      json_(encoding != LexemeEncoding::kUtf8),
      one_spelling_(encoding == LexemeEncoding::kPlainJson),
      quote_(encoding == LexemeEncoding::kSingleQuoted ? '\'' : '"') {
  if (one_spelling_) {
    const CharSet unescaped = CharSet::Of({{' ', kLastChar}}) & alphabet.writable;
    dfa_ = dfa_.Intersect(CharDfa::Star(unescaped | CharSet::Of({{'\b', '\n'}, {'\f', '\r'}})),
                          budget);
  }
  // In JSON there is an escape for whatever the vocabulary lacks.
  if (!json_ && !std::ranges::all_of(dfa_.edges(), [&](const CharDfa::Edge& edge) {
        return alphabet.writable.Contains(edge.first, edge.last);
      })) {
    dfa_ = dfa_.Intersect(CharDfa::Star(alphabet.writable), budget);
  }
  const int64_t size = dfa_.size() + std::ssize(dfa_.edges());
  if (size == 0 || length_.empty() || !budget.Spend(20 + size + size * length_.min / 2)) {
    dfa_ = {};
    return;
  }
  free_ =
      encoding == LexemeEncoding::kJson && dfa_.size() == 1 && Covers(dfa_.edges(), CharSet::All());
  FindShortest();
  open_.resize(dfa_.size());
  if (encoding != LexemeEncoding::kSingleQuoted) FindOpenStates(alphabet.plain, budget);
}

void Lexeme::FindShortest() {
  const int64_t states = dfa_.size();
  shortest_ = dfa_.Distances();
  farthest_ = std::ranges::max(shortest_);
  shortest_.resize(states * (length_.min + 1), kUnbounded);
  for (int64_t owed = 1; owed <= length_.min; ++owed) {
    for (int32_t state = 0; state < states; ++state) {
      int32_t& best = shortest_[owed * states + state];
      for (const CharDfa::Edge& edge : dfa_.edges(state)) {
        best = std::min(best, shortest_[(owed - 1) * states + edge.to] + 1);
      }
    }
  }
}

void Lexeme::FindOpenStates(const CharSet& plain, Budget& budget) {
  std::vector<int32_t> open;
  for (int32_t state = 0; state < dfa_.size(); ++state) {
    open_[state] = Covers(dfa_.edges(state), plain);
    if (!open_[state]) continue;
    open.push_back(state);
    if (!budget.Spend(std::ssize(plain.ranges()) / 4)) return;
  }
  const auto leaves = [&](const CharDfa::Edge& edge) {
    if (open_[edge.to]) return false;
    const auto range = std::ranges::lower_bound(plain.ranges(), edge.first, {},  //
                                                &CharSet::Range::last);
    return range != plain.ranges().end() && range->first <= edge.last;
  };
  for (int32_t chars = 1; chars < kMaxPlainChars; ++chars) {
    const auto closed = std::ranges::partition(
        open, [&](int32_t state) { return std::ranges::none_of(dfa_.edges(state), leaves); });
    if (closed.empty()) break;
    for (const int32_t state : closed) open_[state] = false;
    open.erase(closed.begin(), closed.end());
  }
}

int32_t Lexeme::CountWords(Budget& budget) const {
  constexpr int64_t kPlenty = 1 << 20;
  int64_t words = 0;
  // The beginnings of `length` characters, by their state. Each leads to a word of its own.
  absl::flat_hash_map<int32_t, int64_t> ways;
  if (!empty()) ways[0] = 1;
  for (int32_t length = 0; !ways.empty() && budget.Spend(4); ++length) {
    if (length_.max == kUnbounded && length > length_.min + dfa_.size()) return kUnbounded;
    absl::flat_hash_map<int32_t, int64_t> longer;
    int64_t begun = 0;
    for (const auto& [state, count] : ways) {
      if (dfa_.accepts(state) && length >= length_.min) words += count;
      budget.Spend(dfa_.edges(state).size());
      for (const auto [first, last, to] : dfa_.edges(state)) {
        if (!CanEnd(to, length + 1)) continue;
        longer[to] += count * (last - first + 1);
        begun += count * (last - first + 1);
      }
    }
    if (words + begun >= kPlenty) return kUnbounded;
    ways = std::move(longer);
  }
  return words;
}

Cursor Lexeme::Blurred(Cursor at, int32_t horizon) const {
  if (FarFromBounds(at, horizon)) at.length = length_.min;
  return at;
}

// Whether some character from `first` to `last` may come next.
bool Lexeme::Offers(const Cursor& at, char32_t first, char32_t last) const {
  if (first > last) return false;
  for (const CharDfa::Edge& edge : dfa_.EdgesFrom(at.state, first)) {
    if (edge.first > last) break;
    if (CanEnd(edge.to, at.length + 1)) return true;
  }
  return false;
}

// Moves on if all characters from `first` to `last` may come next, and by the same edge.
bool Lexeme::TakeAny(Cursor& at, char32_t first, char32_t last, const Partial& rest) const {
  const std::span<const CharDfa::Edge> edges = dfa_.EdgesFrom(at.state, first);
  if (edges.empty() || edges[0].first > first || edges[0].last < last) return false;
  if (!CanEnd(edges[0].to, at.length + 1)) return false;
  at = {edges[0].to, length_.Next(at.length), rest.Packed()};
  return true;
}

// As Offers, for the units of \u escapes. Where the characters are restricted, printable ASCII may
// not be escaped so: it would only lead a model astray.
bool Lexeme::OffersUnits(const Cursor& at, char32_t first, char32_t last) const {
  if (one_spelling_) return false;
  const auto offers = [&](char32_t from, char32_t to) {
    return Offers(at, std::max(first, from), std::min(last, to));
  };
  if (offers(0, free_ ? 0x7E : 0x1F) || offers(0x7F, 0xFFFF)) return true;
  first = std::max<char32_t>(first, 0xD800);
  last = std::min<char32_t>(last, 0xDBFF);
  return first <= last &&
         Offers(at, 0x10000 + ((first - 0xD800) << 10), 0x10000 + ((last - 0xD800) << 10) + 0x3FF);
}

bool Lexeme::Read(Cursor& at, uint8_t byte, ByteRange& same) const {
  auto partial = std::bit_cast<Partial>(at.pending);
  if (partial.stage == Partial::kNone) {
    if (byte < 0x80) return ReadAscii(at, byte, same);
    if (byte < 0xC2 || dfa_.EdgesFrom(at.state, 0x80).empty()) {
      same.Narrow(0x80, byte < 0xC2 ? 0xC1 : 0xFF);
      return false;
    }
    same.Narrow(byte, byte);
    const uint32_t size = std::countl_one(byte);
    return size <= 4 && ReadUtf8(at, {Partial::kUtf8, size - 1, size, byte & (0x7FU >> size)});
  }
  if (partial.stage == Partial::kUtf8 || partial.stage == Partial::kAnyUtf8) {
    const bool continues = byte >> 6 == 2;
    same.Narrow(byte & 0xC0, byte | 0x3F);
    if (!continues) return false;
    --partial.left;
    if (partial.stage == Partial::kUtf8) {
      same.Narrow(byte, byte);
      partial.bits = partial.bits << 6 | (byte & 0x3F);
      return ReadUtf8(at, partial);
    }
    at.pending = partial.Packed();
    return true;
  }
  same.Narrow(byte, byte);
  if (partial.stage == Partial::kBackslash) return ReadEscape(at, byte);
  if (partial.stage == Partial::kLowUnit) return ReadLowUnit(at, partial, byte);
  return ReadUnit(at, partial, byte);
}

bool Lexeme::ReadAscii(Cursor& at, uint8_t byte, ByteRange& same) const {
  same.Narrow(0, 0x7F);
  if (json_) {
    for (const int cut : {int{' '}, int{quote_}, quote_ + 1, int{'\\'}, int{']'}}) {
      byte < cut ? same.Narrow(0, cut - 1) : same.Narrow(cut, 0x7F);
    }
    if (byte < ' ' || byte == quote_) return false;
    if (byte == '\\') {
      at.pending = Partial{Partial::kBackslash, 1}.Packed();
      return OffersUnits(at, 0, 0xFFFF) || Offers(at, quote_, quote_) || Offers(at, '\\', '\\') ||
             (one_spelling_ ? Offers(at, '\b', '\r') : quote_ == '"' && Offers(at, '/', '/'));
    }
  }
  const std::span<const CharDfa::Edge> all = dfa_.edges(at.state);
  const std::span<const CharDfa::Edge> from = dfa_.EdgesFrom(at.state, byte);
  if (!from.empty() && from[0].first <= byte) {
    same.Narrow(from[0].first, from[0].last);
    return TakeAny(at, byte, byte, {});
  }
  const size_t before = all.size() - from.size();
  same.Narrow(before == 0 ? 0 : all[before - 1].last + 1, from.empty() ? 0x7F : from[0].first - 1);
  return false;
}

bool Lexeme::ReadUtf8(Cursor& at, const Partial& partial) const {
  constexpr char32_t kLeastOfSize[] = {0, 0, 0x80, 0x800, 0x10000};
  const auto [first, last] = Completions(partial.bits, 6 * partial.left);
  const char32_t least = kLeastOfSize[partial.size];
  if (first >= least && TakeAny(at, first, last, {Partial::kAnyUtf8, partial.left})) return true;
  at.pending = partial.Packed();
  return Offers(at, std::max(first, least), last);
}

bool Lexeme::ReadEscape(Cursor& at, uint8_t byte) const {
  if (byte == 'u') {
    at.pending = Partial{Partial::kUnit, 4}.Packed();
    return OffersUnits(at, 0, 0xFFFF);
  }
  if (byte == quote_) return TakeAny(at, byte, byte, {});
  const size_t i = std::string_view("\\/bfnrt").find(byte);
  if (i == std::string_view::npos || (byte == '/' && (one_spelling_ || quote_ != '"')))
    return false;
  const char32_t c = U"\\/\b\f\n\r\t"[i];
  return TakeAny(at, c, c, {});
}

bool Lexeme::ReadUnit(Cursor& at, Partial partial, uint8_t byte) const {
  const int digit = HexValue(byte);
  if (digit < 0) return false;
  --partial.left;
  if (partial.stage == Partial::kUnit) {
    partial.bits = partial.bits << 4 | digit;
    const auto [first, last] = Completions(partial.bits, 4 * partial.left);
    if (!OffersUnits(at, first, last)) return false;
    const bool all_allowed = free_ || last < ' ' || first > '~';
    if (all_allowed && TakeAny(at, first, last, {Partial::kAnyUnit, partial.left})) return true;
    if (partial.left == 0) partial = {Partial::kLowUnit, 6, 0, partial.bits & 0x3FFU};
  }
  at.pending = partial.Packed();
  return true;
}

bool Lexeme::ReadLowUnit(Cursor& at, Partial partial, uint8_t byte) const {
  const int digit = HexValue(byte);
  const int left = --partial.left;
  if (left >= 3) {
    at.pending = partial.Packed();
    return left == 5 ? byte == '\\' : left == 4 ? byte == 'u' : digit == 0xD;
  }
  if (digit < (left == 2 ? 0xC : 0)) return false;
  partial.bits = left == 2 ? partial.bits << 2 | (digit & 3) : partial.bits << 4 | digit;
  const auto [first, last] = Completions(partial.bits, 4 * left);
  if (TakeAny(at, 0x10000 + first, 0x10000 + last, {Partial::kAnyUnit, partial.left})) return true;
  at.pending = partial.Packed();
  return Offers(at, 0x10000 + first, 0x10000 + last);
}

}  // namespace sardine::grammar
