#pragma once

#include <cstdint>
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

template <typename Container>
constexpr int64_t BytesIn(const Container& elements) {
  return static_cast<int64_t>(elements.size() * sizeof(typename Container::value_type));
}

}  // namespace sardine
