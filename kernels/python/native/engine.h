#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

#include "sardine/attention.h"

namespace sardine::kernels::python {

// An Attention that a forked child can drop, though it has none of its threads.
class Engine {
 public:
  // `openmp_user` is empty, or the path of a library that is loaded. If that is linked to OpenMP,
  // the engine runs on OpenMP's threads. Threads of its own would compete with those, which spin
  // for milliseconds after each of the library's operations.
  Engine(Device device, int threads, const std::string& openmp_user);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  Attention& attention() const { return *attention_; }

 private:
  const pid_t process_;
  std::unique_ptr<Attention> attention_;
};

}  // namespace sardine::kernels::python
