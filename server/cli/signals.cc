#include "server/cli/signals.h"

#include <pthread.h>

#include <csignal>
#include <cstdlib>

namespace sardine::cli {
namespace {

sigset_t WatchedSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) sigaddset(&signals, signal);
  return signals;
}

}  // namespace

void BlockSignals() {
  const sigset_t signals = WatchedSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // The reader of the log may go away.
}

SignalWatcher::SignalWatcher(std::function<void()> on_hangup)
    : thread_([this, on_hangup = std::move(on_hangup)] {
        const sigset_t signals = WatchedSignals();
        for (int signal = 0; sigwait(&signals, &signal) == 0 && !leaving_;) {
          if (signal == SIGHUP) {
            on_hangup();
            continue;
          }
          if (phase_.exchange(Phase::kStopping) != Phase::kServing) std::_Exit(128 + signal);
          phase_.notify_all();
        }
      }) {}

SignalWatcher::~SignalWatcher() {
  leaving_ = true;
  pthread_kill(thread_.native_handle(), SIGHUP);
  thread_.join();
}

}  // namespace sardine::cli
