#pragma once

#include <type_traits>

namespace sardine {

// For value >= 0 and unit > 0.
template <typename T>
constexpr T CeilDiv(T value, std::type_identity_t<T> unit) {
  return (value + unit - 1) / unit;
}

template <typename T>
constexpr T RoundUp(T value, std::type_identity_t<T> unit) {
  return CeilDiv(value, unit) * unit;
}

}  // namespace sardine
