#include "server/cli/log.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#include <spdlog/async.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <cstdio>
#include <future>
#include <thread>

#include "absl/strings/escaping.h"
#include "base/json_writer.h"

namespace sardine::cli {
namespace {

constexpr size_t kQueuedLines = 1024;

constexpr char kText[] = "text";  // The logger is named for its format.
constexpr char kJson[] = "json";

void Write(spdlog::logger& logger, spdlog::level::level_enum level, const std::string& line,
           std::initializer_list<Log::Field> fields = {}) {
  if (!logger.should_log(level)) return;
  if (logger.name() == kText) return logger.log(level, "{}", line);
  JsonWriter json;
  json.BeginObject().Key("message").String(line);
  for (const auto& [name, value] : fields) {
    json.Key(name);
    if (const auto* text = std::get_if<std::string_view>(&value)) json.String(*text);
    if (const auto* integer = std::get_if<int64_t>(&value)) json.Int(*integer);
    if (const auto* number = std::get_if<double>(&value)) json.Number(*number);
  }
  // The pattern opens the object.
  logger.log(level, "{}", json.EndObject().Take().substr(1));
}

// The libraries take plain function pointers, so their lines go by way of spdlog's registry. They
// mostly describe a client's mistake, which the client is told of.
void LogLibraryLine(const std::string& line) {
  // gRPC is about to abort, before the log's thread could say why.
  if (line.starts_with("assertion failed")) std::fprintf(stderr, "gRPC: %s\n", line.c_str());
  const std::string escaped = absl::CHexEscape(line);  // It may hold what the client sent.
  for (const char* name : {kText, kJson}) {
    if (const auto logger = spdlog::get(name)) Write(*logger, spdlog::level::debug, escaped);
  }
}

}  // namespace

struct Log::State {
  std::shared_ptr<spdlog::details::thread_pool> writer;
  std::shared_ptr<spdlog::logger> logger;
};

Log::Log(const std::string& level, bool json) : json_(json), state_(std::make_unique<State>()) {
  state_->writer = std::make_shared<spdlog::details::thread_pool>(kQueuedLines, 1);
  state_->logger = std::make_shared<spdlog::async_logger>(
      json ? kJson : kText, std::make_shared<spdlog::sinks::stderr_color_sink_mt>(), state_->writer,
      spdlog::async_overflow_policy::overrun_oldest);
  if (json) {
    state_->logger->set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v)",
                                spdlog::pattern_time_type::utc);
  } else {
    state_->logger->set_pattern("%Y-%m-%d %H:%M:%S.%e %^%l%$ %v");
  }
  state_->logger->set_level(spdlog::level::from_str(level));
  spdlog::register_logger(state_->logger);
  gpr_set_log_function([](gpr_log_func_args* args) { LogLibraryLine(args->message); });
  google::protobuf::SetLogHandler([](google::protobuf::LogLevel, const char*, int,
                                     const std::string& line) { LogLibraryLine(line); });
}

Log::~Log() {
  spdlog::drop(state_->logger->name());
  std::promise<void> written;
  const std::future<void> done = written.get_future();
  std::thread([state = std::move(state_), written = std::move(written)]() mutable {
    state.reset();  // Joins the writer, which may be stuck.
    written.set_value();
  }).detach();
  done.wait_for(std::chrono::seconds(1));
}

void Log::Info(const std::string& line, std::initializer_list<Field> fields) const {
  Write(*state_->logger, spdlog::level::info, line, fields);
}

void Log::Warning(const std::string& line) const {
  Write(*state_->logger, spdlog::level::warn, line);
}

void Log::Error(const std::string& line) const { Write(*state_->logger, spdlog::level::err, line); }

absl::Status Reported(const absl::Status& status, const Log& log) {
  if (status.ok() || !log.json()) return status;
  log.Error(std::string(status.message()));
  return {status.code(), ""};
}

}  // namespace sardine::cli
