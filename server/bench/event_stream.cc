#include "server/bench/event_stream.h"

#include <algorithm>
#include <utility>

namespace sardine::bench {

bool EventStream::Feed(std::string_view bytes, OnEvent on_event) {
  while (!bytes.empty()) {
    if (std::exchange(after_return_, false) && bytes.front() == '\n') {
      bytes.remove_prefix(1);
      continue;
    }
    const size_t end =
        std::ranges::find_if(bytes, [](char c) { return c == '\n' || c == '\r'; }) - bytes.begin();
    if (data_.size() + partial_.size() + end > kMaxEventBytes) return false;
    partial_ += bytes.substr(0, end);
    if (end == bytes.size()) break;
    TakeLine(partial_, on_event);
    partial_.clear();
    after_return_ = bytes[end] == '\r';
    bytes.remove_prefix(end + 1);
  }
  return true;
}

void EventStream::Flush(OnEvent on_event) {
  TakeLine(std::exchange(partial_, {}), on_event);
  TakeLine("", on_event);
}

void EventStream::TakeLine(std::string_view line, OnEvent on_event) {
  if (std::exchange(first_line_, false) && line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
  if (line.empty()) {
    if (data_.size() > 1) on_event(type_, std::string_view(data_).substr(0, data_.size() - 1));
    type_.clear();
    data_.clear();
    return;
  }
  const std::string_view field = line.substr(0, line.find(':'));
  std::string_view value = line.substr(std::min(line.size(), field.size() + 1));
  if (value.starts_with(' ')) value.remove_prefix(1);
  if (field == "event") type_ = value;
  // No standard has a field "error", but some servers report a failure in one.
  if (field == "error") type_ = field;
  if (field == "data" || field == "error") data_.append(value).push_back('\n');
}

}  // namespace sardine::bench
