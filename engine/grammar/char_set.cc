#include "engine/grammar/char_set.h"

#include <utf8proc.h>

#include <algorithm>
#include <utility>

namespace sardine::grammar {
namespace {

struct CategoryRun {
  CharSet::Range range;
  std::string_view category;
};

std::vector<CategoryRun> FindCategoryRuns() {
  std::vector<CategoryRun> runs;
  int previous = -1;
  for (char32_t c = 0; c <= kLastChar; ++c) {
    const int category = utf8proc_category(c);
    if (category != previous) runs.push_back({{c, c}, utf8proc_category_string(c)});
    previous = category;
    if (c == 0x40000) c = 0xDFFFF;  // Planes 4 to 13 are unassigned.
    runs.back().range.last = c;
  }
  return runs;
}

}  // namespace

CharSet CharSet::Of(std::vector<Range> ranges) {
  std::ranges::sort(ranges, {}, &Range::first);
  std::vector<Range> merged;
  for (const Range& range : ranges) {
    if (!merged.empty() && range.first <= merged.back().last + 1) {
      merged.back().last = std::max(merged.back().last, range.last);
    } else {
      merged.push_back(range);
    }
  }
  CharSet set;
  for (const auto [first, last] : merged) {
    if (first < 0xD800) set.ranges_.push_back({first, std::min<char32_t>(last, 0xD7FF)});
    if (last > 0xDFFF) set.ranges_.push_back({std::max<char32_t>(first, 0xE000), last});
  }
  return set;
}

CharSet CharSet::OfCategory(std::string_view name) {
  static const auto* const runs = new std::vector<CategoryRun>(FindCategoryRuns());
  std::vector<Range> ranges;
  for (const CategoryRun& run : *runs) {
    if (!name.empty() && run.category.starts_with(name)) ranges.push_back(run.range);
  }
  return Of(std::move(ranges));
}

CharSet CharSet::Complement() const {
  std::vector<Range> gaps;
  char32_t next = 0;
  for (const auto [first, last] : ranges_) {
    if (first > next) gaps.push_back({next, first - 1});
    next = last + 1;
  }
  if (next <= kLastChar) gaps.push_back({next, kLastChar});
  return Of(std::move(gaps));
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<Range> both = ranges_;
  both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
  return Of(std::move(both));
}

CharSet CharSet::operator&(const CharSet& other) const {
  CharSet common;
  for (auto a = ranges_.begin(), b = other.ranges_.begin();
       a != ranges_.end() && b != other.ranges_.end(); ++(a->last < b->last ? a : b)) {
    const Range range = {std::max(a->first, b->first), std::min(a->last, b->last)};
    if (range.first <= range.last) common.ranges_.push_back(range);
  }
  return common;
}

bool CharSet::Contains(char32_t first, char32_t last) const {
  const auto range = std::ranges::lower_bound(ranges_, first, {}, &Range::last);
  return range != ranges_.end() && range->first <= first && last <= range->last;
}

}  // namespace sardine::grammar
