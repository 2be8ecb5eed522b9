#pragma once

#include <string_view>
#include <vector>

namespace sardine::grammar {

inline constexpr char32_t kLastChar = 0x10FFFF;

// A set of Unicode scalar values. It never holds a surrogate.
class CharSet {
 public:
  struct Range {
    char32_t first;
    char32_t last;
  };

  // In any order, and they may overlap.
  static CharSet Of(std::vector<Range> ranges);
  static CharSet All() { return Of({{0, kLastChar}}); }
  // A general category such as "Lu", or a group of them such as "L". Empty if there is none such.
  static CharSet OfCategory(std::string_view name);

  CharSet Complement() const;
  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const;

  // Whether all from `first` to `last` are in it.
  bool Contains(char32_t first, char32_t last) const;
  bool empty() const { return ranges_.empty(); }
  // In order, and no two touch.
  const std::vector<Range>& ranges() const { return ranges_; }

 private:
  std::vector<Range> ranges_;
};

}  // namespace sardine::grammar
