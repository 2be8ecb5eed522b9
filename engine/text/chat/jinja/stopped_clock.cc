#include "engine/text/chat/jinja/stopped_clock.h"

#include <chrono>
#include <ctime>

namespace sardine::jinja {

LocalTime LocalTime::At(int64_t microseconds) {
  const std::time_t seconds = microseconds / 1000000;
  std::tm local = {};
  localtime_r(&seconds, &local);
  return {microseconds, static_cast<int32_t>(local.tm_gmtoff)};
}

LocalTime LocalTime::Now() {
  return At(std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1));
}

}  // namespace sardine::jinja
