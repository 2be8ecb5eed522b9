// Which members an object may go on with, given those that it has.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/grammar/bounds.h"

namespace sardine::grammar {

// A grammar cannot spell out every order of many members, so the parser keeps a list of those that
// are written and asks this table. An object that follows its answers can always be ended.
struct MemberTable {
  // The indices of the members written so far, in ascending order. That of a class of names is
  // there as often as it matters.
  using Taken = std::u32string_view;

  // One key, or a class of them.
  struct Member {
    int32_t node = 0;      // Where its value starts. Unless that is live, it is never written.
    int32_t most = 1;      // How often it may be written.
    int32_t follows = -1;  // A member that must come before it.
    bool needed = false;
    uint64_t clauses = 0;  // Those that it meets, as bits.
  };

  // Whether any object can be written. `live` is by node.
  bool Feasible(const std::vector<bool>& live) const;
  // Readies it for the questions below.
  void Finish(const std::vector<bool>& live);

  // Whether any member from `range.min` to `range.max` may come next. `count` is as Bounds::Next
  // of `size` gives it.
  bool Offers(Bounds range, Taken taken, int32_t count) const;
  std::u32string With(int32_t member, Taken taken) const;
  bool MayClose(Taken taken, int32_t count) const;

  std::vector<Member> members;
  Bounds size;
  // Each must be met by some member. There is at most one if `size` has an upper bound, and no
  // needed member meets it.
  uint64_t clauses = 0;
  int32_t needed = 0;  // Set by Finish.
};

}  // namespace sardine::grammar
