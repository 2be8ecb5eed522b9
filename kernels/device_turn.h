#pragma once

#include <functional>

namespace sardine::kernels {

// Runs `work` on the calling thread while nothing else uses a model's backend, which is between two
// of its steps. Several threads may call it, but never from within a step or a turn.
using DeviceTurn = std::function<void(const std::function<void()>& work)>;

}  // namespace sardine::kernels
