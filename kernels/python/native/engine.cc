#include "kernels/python/native/engine.h"

#include <dlfcn.h>
#include <unistd.h>

#include "kernels/attention/dispatcher.h"
#include "kernels/python/native/results.h"

namespace sardine::kernels::python {
namespace {

// GOMP_parallel is what GCC makes of `#pragma omp parallel`. LLVM's and Intel's runtimes have it
// too.
RunOnThreads OpenMpOf(const std::string& path) {
  void* library = path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  void* symbol = library == nullptr ? nullptr : dlsym(library, "GOMP_parallel");
  if (symbol == nullptr) return {};
  using Work = std::function<void()>;
  using Parallel = void(void (*run)(void*), void* data, unsigned threads, unsigned flags);
  return [parallel = reinterpret_cast<Parallel*>(symbol)](int threads, const Work& work) {
    parallel([](void* data) { (*static_cast<Work*>(data))(); }, const_cast<Work*>(&work), threads,
             0);
  };
}

}  // namespace

Engine::Engine(Device device, int threads, const std::string& openmp_user) : process_(getpid()) {
  const attention::DispatcherOptions options = {.device = device,
                                                .threads = threads,
                                                .open_gpu = gpu::OpenGpuAttention,
                                                .run_on_threads = OpenMpOf(openmp_user)};
  attention_ = ValueOf(WithoutGil([&] { return attention::MakeDispatcher(options); }));
}

Engine::~Engine() {
  if (getpid() != process_) std::ignore = attention_.release();
}

}  // namespace sardine::kernels::python
