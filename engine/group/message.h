// The bytes of what ranks tell each other. All ranks are the same program, so plain values go as
// they lie in memory. A struct lists its members once, for both directions, in a function Members.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/status.h"

namespace sardine::group {

// Any bytes are a value of it, and it has no padding.
template <typename T>
concept Plain = (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>);

class Writer {
 public:
  template <typename... T>
  void operator()(const T&... values) {
    (Put(values), ...);
  }
  void Append(const void* data, size_t size) {
    bytes_.append(static_cast<const char*>(data), size);
  }
  std::string Take() { return std::move(bytes_); }

 private:
  template <Plain T>
  void Put(T value) {
    Append(&value, sizeof(value));
  }
  void Put(bool value) { Put(static_cast<uint8_t>(value)); }
  void Put(const std::string& text) {
    Put(uint64_t{text.size()});
    bytes_ += text;
  }
  void Put(const absl::Status& status) {
    (*this)(static_cast<uint8_t>(status.code()), std::string(status.message()));
  }
  template <typename T>
  void Put(const std::vector<T>& values) {
    Put(uint64_t{values.size()});
    if constexpr (Plain<T>) {
      if (!values.empty()) Append(values.data(), values.size() * sizeof(T));
    } else {
      for (const T& value : values) Put(value);
    }
  }
  template <typename A, typename B>
  void Put(const std::pair<A, B>& pair) {
    (*this)(pair.first, pair.second);
  }
  template <typename T>
    requires std::is_class_v<T>
  void Put(const T& value) {
    Members(*this, value);
  }

  std::string bytes_;
};

// After a fault it gives zeros. What it allocates is in proportion to the bytes that it has.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : left_(bytes) {}

  template <typename... T>
  void operator()(T&... values) {
    (Get(values), ...);
  }
  void Copy(void* to, size_t size) {
    if (!Require(size <= left_.size()) || size == 0) return;
    std::memcpy(to, left_.data(), size);
    left_.remove_prefix(size);
  }
  // Gives false if this or anything before has failed.
  bool Require(bool condition) { return sound_ = sound_ && condition; }

  // Fails unless all has been read, and no more.
  absl::Status Finish() const {
    return sound_ && left_.empty() ? absl::OkStatus() : Invalid("a rank's message is malformed");
  }

 private:
  size_t Count(size_t least_bytes) {
    uint64_t count = 0;
    Get(count);
    return Require(count <= left_.size() / least_bytes) ? count : 0;
  }

  template <Plain T>
  void Get(T& value) {
    value = 0;
    Copy(&value, sizeof(value));
  }
  void Get(bool& value) {
    uint8_t byte = 0;
    Get(byte);
    value = Require(byte <= 1) && byte == 1;
  }
  void Get(std::string& text) {
    text.resize(Count(1));
    Copy(text.data(), text.size());
  }
  void Get(absl::Status& status) {
    uint8_t code = 0;
    std::string message;
    (*this)(code, message);
    Require(code == 0 ? message.empty()
                      : code <= static_cast<uint8_t>(absl::StatusCode::kUnauthenticated));
    status = absl::Status(static_cast<absl::StatusCode>(sound_ ? code : 0), message);
  }
  template <typename T>
  void Get(std::vector<T>& values) {
    if constexpr (Plain<T>) {
      values.resize(Count(sizeof(T)));
      Copy(values.data(), values.size() * sizeof(T));
    } else {
      values.clear();
      for (size_t left = Count(1); left > 0 && sound_; --left) Get(values.emplace_back());
    }
  }
  template <typename A, typename B>
  void Get(std::pair<A, B>& pair) {
    (*this)(pair.first, pair.second);
  }
  template <typename T>
    requires std::is_class_v<T>
  void Get(T& value) {
    Members(*this, value);
  }

  std::string_view left_;
  bool sound_ = true;
};

// T is Struct, or const Struct.
template <typename T, typename Struct>
concept Is = std::is_same_v<std::remove_const_t<T>, Struct>;

template <typename... T>
std::string Encode(const T&... values) {
  Writer writer;
  writer(values...);
  return writer.Take();
}

template <typename... T>
absl::Status Decode(std::string_view bytes, T&... values) {
  Reader reader(bytes);
  reader(values...);
  return reader.Finish();
}

}  // namespace sardine::group
