#include "server/cli/log.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#include <spdlog/async.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <future>
#include <thread>

namespace sardine {
namespace {

constexpr size_t kQueuedLines = 1024;

// The libraries take plain function pointers, so their lines go by way of spdlog's registry. They
// mostly describe a client's mistake, which the client is told of.
void LogLibraryLine(const std::string& line) {
  if (const auto logger = spdlog::get("sardine")) logger->debug("{}", line);
}

}  // namespace

struct Log::State {
  std::shared_ptr<spdlog::details::thread_pool> writer;
  std::shared_ptr<spdlog::logger> logger;
};

Log::Log(const std::string& level) : state_(std::make_unique<State>()) {
  state_->writer = std::make_shared<spdlog::details::thread_pool>(kQueuedLines, 1);
  state_->logger = std::make_shared<spdlog::async_logger>(
      "sardine", std::make_shared<spdlog::sinks::stderr_color_sink_mt>(), state_->writer,
      spdlog::async_overflow_policy::overrun_oldest);
  state_->logger->set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ %v");
  state_->logger->set_level(spdlog::level::from_str(level));
  spdlog::register_logger(state_->logger);
  gpr_set_log_function([](gpr_log_func_args* args) { LogLibraryLine(args->message); });
  google::protobuf::SetLogHandler([](google::protobuf::LogLevel, const char*, int,
                                     const std::string& line) { LogLibraryLine(line); });
}

Log::~Log() {
  spdlog::drop("sardine");
  std::promise<void> written;
  const std::future<void> done = written.get_future();
  std::thread([state = std::move(state_), written = std::move(written)]() mutable {
    state.reset();  // Joins the writer, which may be stuck.
    written.set_value();
  }).detach();
  done.wait_for(std::chrono::seconds(1));
}

void Log::Info(const std::string& line) const { state_->logger->info("{}", line); }

void Log::Warning(const std::string& line) const { state_->logger->warn("{}", line); }
void Log::Error(const std::string& line) const { state_->logger->error("{}", line); }

}  // namespace sardine
