// An OpenAI-compatible server, through libcurl's multi interface and epoll. The cost of a token
// does not grow with the number of open streams.
#include <curl/curl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <limits>

#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "base/status.h"
#include "server/bench/openai.h"
#include "server/bench/report.h"
#include "server/bench/target.h"

namespace sardine::bench {
namespace {

using CurlLong = long;  // NOLINT(google-runtime-int): the type of libcurl's variadic arguments.
using Easy = std::unique_ptr<CURL, void (*)(CURL*)>;

constexpr double kNever = std::numeric_limits<double>::infinity();
constexpr size_t kMaxModelListBytes = 16 << 20;

int HttpStatus(CURL* easy) {
  CurlLong status = 0;
  curl_easy_getinfo(easy, CURLINFO_RESPONSE_CODE, &status);
  return static_cast<int>(status);
}

std::string CurlFault(CURL* easy, CURLcode code) {
  CurlLong error = 0;
  curl_easy_getinfo(easy, CURLINFO_OS_ERRNO, &error);
  const std::string text = curl_easy_strerror(code);
  if (code == CURLE_PEER_FAILED_VERIFICATION)
    return text + "; --tls-ca or SSL_CERT_FILE names the CAs to trust";
  return code == CURLE_COULDNT_CONNECT && error != 0 ? Cat(text, ": ", ErrnoText(error)) : text;
}

ListedModel ModelInList(const Json& entry) {
  ListedModel model = {entry["id"].String().value_or("")};
  const auto take = [&](const Json& job) {
    model.jobs.push_back(job.String().value_or(""));
    return absl::OkStatus();
  };
  entry["jobs"].ForEach(take).IgnoreError();
  return model;
}

class HttpTarget final : public Target {
 public:
  HttpTarget(const Url& url, TargetOptions options)
      : base_(OpenAiBase(url)), options_(std::move(options)) {
    // Without the second, libcurl would wait for leave to send a large body.
    for (const char* header : {"Content-Type: application/json", "Expect:"}) {
      headers_ = curl_slist_append(headers_, header);
    }
    if (!options_.api_key.empty()) {
      headers_ =
          curl_slist_append(headers_, Cat("Authorization: Bearer ", options_.api_key).c_str());
    }
    curl_multi_setopt(multi_, CURLMOPT_SOCKETFUNCTION, OnSocket);
    curl_multi_setopt(multi_, CURLMOPT_SOCKETDATA, this);
    curl_multi_setopt(multi_, CURLMOPT_TIMERFUNCTION, OnTimer);
    curl_multi_setopt(multi_, CURLMOPT_TIMERDATA, this);
    curl_multi_setopt(multi_, CURLMOPT_MAXCONNECTS, CurlLong{1} << 20);
  }

  ~HttpTarget() override {
    Abandon();
    transfers_.clear();
    curl_multi_cleanup(multi_);
    curl_slist_free_all(headers_);
    close(epoll_);
  }

  // Finds the model. If that is known, any answer but a refusal of the key will do.
  absl::Status Probe() {
    if (multi_ == nullptr || epoll_ < 0) return absl::InternalError("cannot start libcurl");
    const std::string url = base_ + "/models";
    const Easy easy = NewEasy(kProbeSeconds);
    std::string body;
    curl_easy_setopt(easy.get(), CURLOPT_URL, url.c_str());
    curl_easy_setopt(easy.get(), CURLOPT_WRITEFUNCTION, OnModelList);
    curl_easy_setopt(easy.get(), CURLOPT_WRITEDATA, &body);
    if (const CURLcode code = curl_easy_perform(easy.get()); code != CURLE_OK) {
      // A server that wants a certificate may just hang up, at any stage.
      const bool hung_up = code == CURLE_SSL_CONNECT_ERROR || code == CURLE_SEND_ERROR ||
                           code == CURLE_RECV_ERROR || code == CURLE_GOT_NOTHING;
      return absl::UnavailableError(Cat("cannot reach ", url, ": ", CurlFault(easy.get(), code),
                                        hung_up && url.starts_with("https:")
                                            ? "; it may want a --tls-client-cert that it trusts"
                                            : ""));
    }
    const int status = HttpStatus(easy.get());
    const std::string answer =
        Cat(url, " answered ", status, ": ", OneLine(Redact(ErrorMessage(body))));
    if (status == 401) return Invalid(answer, "; the key comes from --api-key or OPENAI_API_KEY");
    std::string& model = options_.settings.model;
    std::vector<ListedModel> models;
    const auto take = [&](const Json& entry) {
      if (entry["owned_by"].String().value_or("") == "sardine") {
        options_.settings.cache_salt = FreshCacheSalt();
      }
      if (entry["id"].IsString()) models.push_back(ModelInList(entry));
      return absl::OkStatus();
    };
    Json::Parse(body, url).value_or(Json())["data"].ForEach(take).IgnoreError();
    if (model.empty()) model = ChooseModel(models, options_.api);
    return model.empty() ? Invalid(answer, "; name the model with --model") : absl::OkStatus();
  }

  std::string Model() const override { return options_.settings.model; }

  std::string Encode(const Request& request) const override {
    return OpenAiBody(request, options_.settings);
  }

  void Send(const Body& body, Outcome& outcome) override {
    if (idle_.empty()) {
      transfers_.push_back({.target = this, .easy = NewEasy(options_.timeout)});
      idle_.push_back(&transfers_.back());
    }
    Transfer& transfer = *idle_.back();
    idle_.pop_back();
    transfer.body = &body;
    transfer.outcome = &outcome;
    CURL* easy = transfer.easy.get();
    curl_easy_setopt(easy, CURLOPT_URL, Cat(base_, OpenAiRoute(body.api)).c_str());
    curl_easy_setopt(easy, CURLOPT_POSTFIELDS, body.bytes.data());
    curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.bytes.size()));
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, OnBody);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, &transfer);
    curl_easy_setopt(easy, CURLOPT_PRIVATE, &transfer);
    SARDINE_CHECK(curl_multi_add_handle(multi_, easy) == CURLM_OK);
    RunTimers();
  }

  int Wait(double until) override {
    int ended = Collect();
    if (ended > 0) until = 0;
    do {
      Poll(std::min(until, timer_));
      if (Now() >= timer_) RunTimers();
      ended += Collect();
    } while (ended == 0 && Now() < until);
    return ended;
  }

  void Abandon() override {
    for (Transfer& transfer : transfers_) {
      if (transfer.outcome != nullptr) Release(transfer);
    }
  }

 private:
  struct Transfer {
    HttpTarget* target;
    Easy easy;
    const Body* body = nullptr;
    Outcome* outcome = nullptr;  // Null while it is idle.
    std::optional<ReplyReader> reader;

    ReplyReader& Reader() {
      return reader ? *reader : reader.emplace(*body, HttpStatus(easy.get()), *outcome);
    }
  };

  static size_t OnModelList(char* data, size_t /*one*/, size_t size, void* context) {
    std::string& body = *static_cast<std::string*>(context);
    return body.append(data, size).size() <= kMaxModelListBytes ? size : CURL_WRITEFUNC_ERROR;
  }

  static size_t OnBody(char* data, size_t /*one*/, size_t size, void* context) {
    Transfer& transfer = *static_cast<Transfer*>(context);
    const double now = transfer.target->Now();
    return transfer.Reader().Feed({data, size}, now) ? size : CURL_WRITEFUNC_ERROR;
  }

  static int OnSocket(CURL* /*easy*/, curl_socket_t socket, int what, void* context, void*) {
    const int epoll = static_cast<HttpTarget*>(context)->epoll_;
    epoll_event event = {.data = {.fd = socket}};
    if (what == CURL_POLL_IN || what == CURL_POLL_INOUT) event.events |= EPOLLIN;
    if (what == CURL_POLL_OUT || what == CURL_POLL_INOUT) event.events |= EPOLLOUT;
    if (what == CURL_POLL_REMOVE) {
      epoll_ctl(epoll, EPOLL_CTL_DEL, socket, nullptr);
    } else if (epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event) != 0) {
      epoll_ctl(epoll, EPOLL_CTL_MOD, socket, &event);
    }
    return 0;
  }

  static int OnTimer(CURLM* /*multi*/, CurlLong milliseconds, void* context) {
    HttpTarget& target = *static_cast<HttpTarget*>(context);
    target.timer_ = milliseconds < 0 ? kNever : target.Now() + milliseconds / 1e3;
    return 0;
  }

  Easy NewEasy(double timeout) const {
    Easy easy(curl_easy_init(), curl_easy_cleanup);
    SARDINE_CHECK(easy != nullptr);
    curl_easy_setopt(easy.get(), CURLOPT_USERAGENT, "sardine");
    curl_easy_setopt(easy.get(), CURLOPT_HTTPHEADER, headers_);
    // A connection for each request in flight, as separate users would have.
    curl_easy_setopt(easy.get(), CURLOPT_HTTP_VERSION, CurlLong{CURL_HTTP_VERSION_1_1});
    curl_easy_setopt(easy.get(), CURLOPT_TIMEOUT_MS,
                     static_cast<CurlLong>(std::ceil(timeout * 1e3)));
    curl_easy_setopt(easy.get(), CURLOPT_NOSIGNAL, CurlLong{1});
    curl_easy_setopt(easy.get(), CURLOPT_QUICK_EXIT, CurlLong{1});
    curl_easy_setopt(easy.get(), CURLOPT_PROXY, "");  // A proxy would be measured too.
    if (!options_.ca_file.empty()) {
      curl_easy_setopt(easy.get(), CURLOPT_CAINFO, options_.ca_file.c_str());
    }
    if (!options_.client_certificate.empty()) {
      curl_easy_setopt(easy.get(), CURLOPT_SSLCERT, options_.client_certificate.c_str());
      curl_easy_setopt(easy.get(), CURLOPT_SSLKEY, options_.client_key.c_str());
    }
    return easy;
  }

  void RunTimers() {
    // libcurl names no new time if its next one has not changed, so this looks again by itself.
    constexpr double kRecheckSeconds = 0.01;
    timer_ = Now() + kRecheckSeconds;
    int running = 0;
    curl_multi_socket_action(multi_, CURL_SOCKET_TIMEOUT, 0, &running);
  }

  void Poll(double until) {
    const double seconds = std::clamp(until - Now(), 0.0, 1.0);
    const auto milliseconds = static_cast<int>(seconds * 1e3);
    // epoll_wait counts whole milliseconds, which is too coarse for the last of a planned wait.
    if (milliseconds == 0 && seconds > 0) {
      pollfd any = {.fd = epoll_, .events = POLLIN};
      const timespec rest = {.tv_nsec = static_cast<int64_t>(seconds * 1e9)};
      ppoll(&any, 1, &rest, nullptr);
    }
    std::array<epoll_event, 64> events;
    const int count = epoll_wait(epoll_, events.data(), events.size(), milliseconds);
    for (int i = 0; i < count; ++i) {
      const uint32_t bits = events[i].events;
      const int ready = ((bits & (EPOLLIN | EPOLLHUP | EPOLLERR)) != 0 ? CURL_CSELECT_IN : 0) |
                        ((bits & EPOLLOUT) != 0 ? CURL_CSELECT_OUT : 0);
      int running = 0;
      curl_multi_socket_action(multi_, events[i].data.fd, ready, &running);
    }
  }

  int Collect() {
    const double now = Now();
    int ended = 0;
    int queued = 0;
    while (const CURLMsg* message = curl_multi_info_read(multi_, &queued)) {
      Transfer* transfer = nullptr;
      curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &transfer);
      Finish(*transfer, message->data.result, now);
      Release(*transfer);
      ++ended;
    }
    return ended;
  }

  void Finish(Transfer& transfer, CURLcode code, double now) const {
    CURL* easy = transfer.easy.get();
    Outcome& outcome = *transfer.outcome;
    const std::string fault = code == CURLE_OK ? "" : CurlFault(easy, code);
    if (code == CURLE_OPERATION_TIMEDOUT) {
      outcome.Fail("timeout", Cat("no end after ", options_.timeout, " s"));
    }
    if (HttpStatus(easy) == 0) outcome.Fail("connection", fault);
    transfer.Reader().Finish(fault, now);
    outcome.message = Redact(std::move(outcome.message));
  }

  void Release(Transfer& transfer) {
    curl_multi_remove_handle(multi_, transfer.easy.get());
    transfer.reader.reset();
    transfer.outcome = nullptr;
    idle_.push_back(&transfer);
  }

  // Messages end up in reports that are passed around, and a server may quote the key in one.
  std::string Redact(std::string message) const {
    constexpr size_t kMinSecretBytes = 8;
    const std::string& key = options_.api_key;
    if (key.size() < kMinSecretBytes) return message;
    return absl::StrReplaceAll(message, {{key, "[key]"}});
  }

  const std::string base_;
  TargetOptions options_;
  const int epoll_ = epoll_create1(EPOLL_CLOEXEC);
  CURLM* const multi_ = curl_multi_init();
  curl_slist* headers_ = nullptr;
  double timer_ = kNever;  // When libcurl wants to be called.
  std::deque<Transfer> transfers_;
  std::vector<Transfer*> idle_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Target>> OpenHttpTarget(const Url& url,
                                                       const TargetOptions& options) {
  auto target = std::make_unique<HttpTarget>(url, options);
  RETURN_IF_ERROR(target->Probe());
  return std::unique_ptr<Target>(std::move(target));
}

}  // namespace sardine::bench
