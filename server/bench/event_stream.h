#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"

namespace sardine::bench {

// Splits server-sent events, however their bytes are cut into pieces.
class EventStream {
 public:
  static constexpr size_t kMaxEventBytes = size_t{4} << 20;

  // `type` is empty if the event has none.
  using OnEvent = absl::FunctionRef<void(std::string_view type, std::string_view data)>;

  // False if an event is too large, and then it must not be called again.
  bool Feed(std::string_view bytes, OnEvent on_event);

  // At a stream's orderly end, gives a last event that lacks its blank line.
  void Flush(OnEvent on_event);

 private:
  void TakeLine(std::string_view line, OnEvent on_event);

  std::string partial_;  // A line without its end.
  std::string type_;
  std::string data_;  // Each line with a newline after it.
  bool after_return_ = false;
  bool first_line_ = true;
};

}  // namespace sardine::bench
