#include "engine/grammar/member_table.h"

#include <algorithm>

namespace sardine::grammar {
namespace {

// What an object still owes.
struct Debt {
  Debt(const MemberTable& table, MemberTable::Taken taken)
      : needed(table.needed), clauses(table.clauses) {
    for (const char32_t index : taken) {
      needed -= table.members[index].needed ? 1 : 0;
      clauses &= ~table.members[index].clauses;
    }
  }

  int32_t members() const { return needed + (clauses != 0 ? 1 : 0); }

  int32_t needed;
  uint64_t clauses;
};

int64_t TimesTaken(int32_t member, MemberTable::Taken taken) {
  return std::ranges::equal_range(taken, static_cast<char32_t>(member)).size();
}

}  // namespace

bool MemberTable::Feasible(const std::vector<bool>& live) const {
  int64_t least = clauses != 0 ? 1 : 0;
  int64_t most = 0;
  uint64_t met = 0;
  for (const Member& member : members) {
    if (live[member.node]) {
      least += member.needed ? 1 : 0;
      most += member.most;
      met |= member.clauses;
    } else if (member.needed) {
      return false;
    }
  }
  return !size.empty() && least <= size.max && most >= size.min && (clauses & ~met) == 0;
}

void MemberTable::Finish(const std::vector<bool>& live) {
  for (Member& member : members) {
    if (!live[member.node]) member.most = 0;
  }
  needed = std::ranges::count(members, true, &Member::needed);
}

bool MemberTable::Offers(Bounds range, Taken taken, int32_t count) const {
  if (count >= size.max) return false;
  const Debt debt(*this, size.max == kUnbounded ? Taken() : taken);
  const bool spare = size.max - count > debt.members();
  for (int32_t index = range.min; index <= range.max; ++index) {
    const Member& member = members[index];
    if ((spare || member.needed || (member.clauses & debt.clauses) != 0) &&
        TimesTaken(index, taken) < member.most &&
        (member.follows < 0 || TimesTaken(member.follows, taken) > 0)) {
      return true;
    }
  }
  return false;
}

std::u32string MemberTable::With(int32_t member, Taken taken) const {
  std::u32string more(taken);
  const Member& added = members[member];
  if (added.most != kUnbounded || (added.clauses != 0 && TimesTaken(member, taken) == 0)) {
    more.insert(std::ranges::lower_bound(more, static_cast<char32_t>(member)), member);
  }
  return more;
}

bool MemberTable::MayClose(Taken taken, int32_t count) const {
  return count >= size.min && Debt(*this, taken).members() == 0;
}

}  // namespace sardine::grammar
