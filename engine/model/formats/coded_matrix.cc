#include "engine/model/formats/coded_matrix.h"

#include <cstring>

namespace sardine::model {

// A number is not finite if certain bits are all set. Adding the lowest of them then carries into
// the sign, which is seen for a word of numbers at once.
bool AllFinite(DType dtype, std::span<const std::byte> numbers) {
  const int bits = 8 * SizeOf(dtype);
  const uint64_t each = ~uint64_t{0} / (~uint64_t{0} >> (64 - bits));
  uint64_t mask = dtype == DType::kF32 ? 0x7F800000 : 0x7F;
  if (bits == 16) mask = dtype == DType::kF16 ? 0x7C00 : 0x7F80;
  uint64_t carries = 0;
  const auto add = [&, all = mask * each, lowest = (mask & -mask) * each](size_t size) {
    uint64_t word = 0;
    std::memcpy(&word, numbers.data(), size);
    numbers = numbers.subspan(size);
    carries |= (word & all) + lowest;
  };
  while (numbers.size() >= sizeof(uint64_t)) add(sizeof(uint64_t));
  if (!numbers.empty()) add(numbers.size());
  return (carries & each << (bits - 1)) == 0;
}

}  // namespace sardine::model
