#include "server/cli/batch_meter.h"

#include <unistd.h>

#include "absl/strings/str_format.h"
#include "base/status.h"

namespace sardine::cli {

BatchMeter::BatchMeter(const batch::BatchProgress& progress)
    : progress_(progress), terminal_(isatty(STDERR_FILENO) != 0) {}

void BatchMeter::Update() {
  const engine::Clock::duration pause = std::chrono::milliseconds(terminal_ ? 100 : 10'000);
  if (shown_ && engine::Clock::now() - *shown_ < pause) return;
  shown_ = engine::Clock::now();
  Show(terminal_ ? "" : "\n");
}

void BatchMeter::Show(const char* end) const {
  constexpr int kWidth = 24;
  const int64_t have = progress_.total - progress_.left();
  const double seconds = std::chrono::duration<double>(engine::Clock::now() - start_).count();
  std::string line = Cat(have, " of ", progress_.total, " requests");
  if (progress_.failed > 0) line += Cat(", ", progress_.failed, " failed");
  if (progress_.left() == 0) {
    line += absl::StrFormat(", in %.2f s", seconds);
  } else if (progress_.done > 0) {
    const double share = static_cast<double>(progress_.left()) / progress_.done;
    line += absl::StrFormat(", about %.0f s left", seconds * share);
  }
  if (terminal_) {
    const std::string bar(progress_.left() == 0 ? kWidth : have * kWidth / progress_.total, '#');
    line = absl::StrFormat("\r[%-*s] %s\x1b[K", kWidth, bar, line);
  }
  absl::FPrintF(stderr, "%s%s", line, end);
}

void BatchMeter::Interrupt() const {
  if (terminal_ && shown_) absl::FPrintF(stderr, "\n");
}

void BatchMeter::Erase() const {
  if (terminal_ && shown_) absl::FPrintF(stderr, "\r\x1b[K");
}

}  // namespace sardine::cli
