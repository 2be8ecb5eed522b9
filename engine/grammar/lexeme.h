// A run of characters, read byte by byte.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "engine/grammar/bounds.h"
#include "engine/grammar/budget.h"
#include "engine/grammar/char_dfa.h"
#include "engine/grammar/char_set.h"

namespace sardine::grammar {

// A plain token is 1 to this many plain characters. Nearly all of a vocabulary is such.
inline constexpr int32_t kMaxPlainChars = 16;

// What a vocabulary can write.
struct Alphabet {
  CharSet writable;
  CharSet plain;  // Those that also need no escape in JSON, and break no line.
};

enum class LexemeEncoding {
  kUtf8,
  kJson,  // Between the quotes of a string: as UTF-8 or as escapes.
  // The same with one spelling of each string: only what must be is escaped, and never with \u.
  kPlainJson,
  kSingleQuoted  // As kJson, between Python's single quotes.
};

// A place within a lexeme.
struct Cursor {
  auto operator<=>(const Cursor&) const = default;

  int32_t state = 0;
  int32_t length = 0;    // In characters.
  uint32_t pending = 0;  // What has been read of an unfinished character, or 0.
};

struct ByteRange {
  void Narrow(char32_t from, char32_t to) {
    first = std::max(first, from);
    last = std::min(last, to);
  }

  char32_t first = 0;
  char32_t last = 0xFF;
};

// The strings of an automaton that have a length within bounds. A cursor never reaches a place from
// which it cannot end. Immutable.
class Lexeme {
 public:
  // `dfa` is trimmed.
  Lexeme(CharDfa dfa, Bounds length, LexemeEncoding encoding, const Alphabet& alphabet,
         Budget& budget);

  // Whether there are no such strings. Nothing else may then be asked.
  bool empty() const { return dfa_.size() == 0 || !CanEnd(0, 0); }

  bool MayEnd(const Cursor& at) const {
    return at.pending == 0 && dfa_.accepts(at.state) && at.length >= length_.min;
  }
  // False only if no byte can follow.
  bool MayGoOn(const Cursor& at) const {
    return at.pending != 0 || (at.length < length_.max && !dfa_.edges(at.state).empty());
  }

  // Moves `at` past `byte`, if that may come next. Narrows `same` to bytes that do just the same.
  bool Read(Cursor& at, uint8_t byte, ByteRange& same) const;

  // Between the characters of a JSON string that may hold any, how many more it may hold. Else -1.
  int32_t Room(const Cursor& at) const {
    return free_ && at.pending == 0 ? length_.max - at.length : -1;
  }
  // True only if every plain token may come next.
  bool TakesAllPlain(const Cursor& at) const {
    return at.pending == 0 && open_[at.state] && FarFromBounds(at, kMaxPlainChars);
  }

  // How many strings there are, or kUnbounded if more than any output could use up.
  int32_t CountWords(Budget& budget) const;

  // A cursor that does as `at` does for `horizon` bytes, and is the same for many an `at`.
  Cursor Blurred(Cursor at, int32_t horizon) const;

  int64_t Bytes() const {
    return sizeof(Lexeme) + dfa_.Bytes() + shortest_.capacity() * sizeof(int32_t);
  }

 private:
  struct Partial;

  void FindShortest();
  void FindOpenStates(const CharSet& plain, Budget& budget);

  bool CanEnd(int32_t state, int32_t length) const {
    const int64_t owed = std::max(length_.min - length, 0);
    const int32_t more = shortest_[owed * dfa_.size() + state];
    return more != kUnbounded && more <= length_.max - length;
  }
  bool FarFromBounds(const Cursor& at, int32_t chars) const {
    return at.length >= length_.min && length_.max - at.length > chars + farthest_;
  }

  bool Offers(const Cursor& at, char32_t first, char32_t last) const;
  bool TakeAny(Cursor& at, char32_t first, char32_t last, const Partial& rest) const;
  bool OffersUnits(const Cursor& at, char32_t first, char32_t last) const;

  bool ReadAscii(Cursor& at, uint8_t byte, ByteRange& same) const;
  bool ReadUtf8(Cursor& at, const Partial& partial) const;
  bool ReadEscape(Cursor& at, uint8_t byte) const;
  bool ReadUnit(Cursor& at, Partial partial, uint8_t byte) const;
  bool ReadLowUnit(Cursor& at, Partial partial, uint8_t byte) const;

  CharDfa dfa_;
  Bounds length_;
  bool json_;
  bool one_spelling_;
  uint8_t quote_;
  bool free_ = false;  // A JSON string of any characters.
  // [owed * states + state]: the fewest characters to an end, but at least `owed`.
  std::vector<int32_t> shortest_;
  int32_t farthest_ = 0;    // The most of those with none owed.
  std::vector<bool> open_;  // The states from which any kMaxPlainChars plain characters may follow.
};

}  // namespace sardine::grammar
