#pragma once

#include <optional>

#include "engine/request.h"
#include "server/batch/batch_run.h"

namespace sardine::cli {

// Progress on standard error: a bar on a terminal, and elsewhere a line now and then.
class BatchMeter {
 public:
  // `progress` must outlive it.
  explicit BatchMeter(const batch::BatchProgress& progress);

  // Shows it, unless it has just done so.
  void Update();
  void Show(const char* end) const;
  // Makes way for other output. The first leaves the bar standing.
  void Interrupt() const;
  void Erase() const;

 private:
  const batch::BatchProgress& progress_;
  const bool terminal_;
  const engine::Clock::time_point start_ = engine::Clock::now();
  std::optional<engine::Clock::time_point> shown_;
};

}  // namespace sardine::cli
