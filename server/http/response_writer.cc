#include "server/http/response_writer.h"

#include <utility>

#include "base/counted_heap.h"
#include "base/status.h"

namespace sardine::http {
namespace {

std::string FieldsOf(const HttpError& error) {
  if (error.status == 401) return "WWW-Authenticate: Bearer\r\n";
  if (error.status == 405) return Cat("Allow: ", error.allow, "\r\n");
  if (error.status != 429 && error.status != 503) return "";
  return Cat("Retry-After: ", error.retry_after.count(), "\r\n");
}

HttpError NoRoomForReply(const HttpLimits& limits) {
  return {429, "queue_full",
          Cat("the replies that clients have not read are limited to ", limits.bytes_in_flight,
              " bytes; try again later")};
}

}  // namespace

ResponseWriter::ResponseWriter(ReplyStyle style, ErrorFormat errors, const HttpLimits& limits,
                               UnsentBytes& all_unsent_bytes, uint64_t tenant,
                               std::function<void()> wake)
    : errors_(errors),
      limits_(limits),
      all_unsent_bytes_(all_unsent_bytes),
      tenant_(tenant),
      wake_(std::move(wake)),
      style_(std::move(style)) {}

int64_t ResponseWriter::ChargeForMore(int64_t bytes) const {
  return limits_.ChargeFor(unsent_bytes_ + bytes) - limits_.ChargeFor(unsent_bytes_);
}

void ResponseWriter::Count(int64_t bytes) {
  if (const int64_t charge = ChargeForMore(bytes)) all_unsent_bytes_.Add(tenant_, charge);
  unsent_bytes_ += bytes;
}

bool ResponseWriter::Crowded(int64_t bytes) const {
  const int64_t charge = ChargeForMore(bytes);
  return charge > 0 && !all_unsent_bytes_.Allows(tenant_, charge);
}

std::string ResponseWriter::Head(int status, std::string_view fields) const {
  std::string head =
      Cat("HTTP/1.1 ", status, " ", ReasonPhrase(status), "\r\n", fields, style_.fields);
  if (!style_.request_id.empty()) head += Cat("x-request-id: ", style_.request_id, "\r\n");
  if (!style_.keep_alive) head += "Connection: close\r\n";
  if (style_.keep_alive && style_.http10) head += "Connection: keep-alive\r\n";
  return head + "\r\n";
}

void ResponseWriter::Push(std::string bytes) {
  // Small pieces are joined, to leave in one write. Large ones are not worth copying.
  constexpr size_t kJoinedBytes = 64 << 10;
  Count(std::ssize(bytes));
  silent_since_.reset();
  if (pieces_.empty()) wake_();
  if (!pieces_.empty() && pieces_.back().size() + bytes.size() <= kJoinedBytes) {
    pieces_.back() += bytes;
  } else {
    pieces_.push_back(std::move(bytes));
  }
}

void ResponseWriter::PushWhole(int status, std::string_view fields, std::string_view content_type,
                               std::string body) {
  Push(Head(status, Cat(fields, "Content-Type: ", content_type, "\r\nContent-Length: ", body.size(),
                        "\r\n")));
  if (!style_.head) Push(std::move(body));
}

void ResponseWriter::PushEvents(std::string_view events, bool last) {
  // HTTP/1.0 has no chunks: there the end of the connection is the end of the stream.
  if (!std::exchange(streaming_, true)) {
    if (style_.http10) style_.keep_alive = false;
    Push(Head(200, Cat("Content-Type: text/event-stream; charset=utf-8\r\n"
                       "Cache-Control: no-cache\r\n"
                       "X-Accel-Buffering: no\r\n",
                       style_.http10 ? "" : "Transfer-Encoding: chunked\r\n")));
  }
  if (events.empty()) return;
  if (style_.http10) return Push(std::string(events));
  Push(Cat(absl::Hex(events.size()), "\r\n", events, last ? "\r\n0\r\n\r\n" : "\r\n"));
}

void ResponseWriter::End(std::unique_lock<std::mutex> lock, int status) {
  status_ = status;
  const std::function<void()> cancel = std::exchange(cancel_, nullptr);
  lock.unlock();
  if (status != 200 && cancel) cancel();
}

void ResponseWriter::ReplyAs(std::string_view content_type, std::string body) {
  const MustAllocate must_allocate;
  std::unique_lock lock(mutex_);
  if (status_ != 0) return;
  if (Crowded(std::ssize(body))) {
    lock.unlock();
    return Fail(NoRoomForReply(limits_));
  }
  PushWhole(200, "", content_type, std::move(body));
  End(std::move(lock), 200);
}

void ResponseWriter::Stream(std::string_view events, bool last) {
  SARDINE_CHECK(!last || !events.empty());
  const MustAllocate must_allocate;
  std::unique_lock lock(mutex_);
  if (status_ != 0) return;
  // What is being sent is left out, since one event may be larger than the limit.
  const int64_t waiting = unsent_bytes_ - taken_bytes_;
  const bool too_slow = waiting > limits_.unsent_bytes;
  const bool large = waiting + std::ssize(events) > limits_.free_bytes;
  if (too_slow || (large && Crowded(std::ssize(events)))) {
    lock.unlock();
    if (!too_slow && waiting <= limits_.free_bytes) return Fail(NoRoomForReply(limits_));
    return Fail({400, "slow_reader", Cat(waiting, " bytes of the stream were not read")});
  }
  PushEvents(events, last);
  if (last) End(std::move(lock), 200);
}

void ResponseWriter::Fail(const HttpError& error) {
  const MustAllocate must_allocate;
  std::unique_lock lock(mutex_);
  if (status_ != 0) return;
  if (streaming_) {
    PushEvents(error_event_ ? error_event_(error) : errors_.event(error), /*last=*/true);
  } else {
    PushWhole(error.status, FieldsOf(error), "application/json", errors_.body(error));
  }
  End(std::move(lock), error.status);
}

bool ResponseWriter::Ended() const { return status() != 0; }

int ResponseWriter::status() const {
  const std::scoped_lock lock(mutex_);
  return status_;
}

void ResponseWriter::OnAbandon(std::function<void()> cancel) {
  std::unique_lock lock(mutex_);
  if (status_ == 0) return cancel_.swap(cancel);
  const bool abandoned = status_ != 200;
  lock.unlock();
  if (abandoned) cancel();
}

void ResponseWriter::SetField(std::string_view name, std::string_view value) {
  const std::scoped_lock lock(mutex_);
  std::string& fields = style_.fields;
  if (const size_t at = ("\n" + fields).find(Cat("\n", name, ": ")); at != std::string::npos) {
    fields.erase(at, fields.find('\n', at) + 1 - at);
  }
  fields += Cat(name, ": ", value, "\r\n");
}

void ResponseWriter::OnSilence(const std::function<void()>& fill) {
  const std::scoped_lock lock(mutex_);
  fill_ = fill;
}

void ResponseWriter::SetErrorEvent(const std::function<std::string(const HttpError&)>& event) {
  const std::scoped_lock lock(mutex_);
  error_event_ = event;
}

void ResponseWriter::CheckSilence(std::chrono::steady_clock::time_point now) {
  const MustAllocate must_allocate;
  std::unique_lock lock(mutex_);
  if (!fill_ || status_ != 0 || unsent_bytes_ > 0) return;
  if (!silent_since_) silent_since_ = now;
  if (now - *silent_since_ < limits_.silence) return;
  silent_since_ = now;
  const std::function<void()> fill = fill_;
  lock.unlock();
  fill();
}

void ResponseWriter::Continue() {
  const std::scoped_lock lock(mutex_);
  if (status_ == 0) Push("HTTP/1.1 100 Continue\r\n\r\n");
}

std::string ResponseWriter::Take() {
  const std::scoped_lock lock(mutex_);
  Count(-std::exchange(taken_bytes_, 0));
  if (pieces_.empty()) return "";
  std::string piece = std::move(pieces_.front());
  pieces_.pop_front();
  taken_bytes_ = std::ssize(piece);
  return piece;
}

bool ResponseWriter::Done() const {
  const std::scoped_lock lock(mutex_);
  return status_ != 0 && unsent_bytes_ == 0;
}

bool ResponseWriter::KeepAlive() const {
  const std::scoped_lock lock(mutex_);
  return style_.keep_alive;
}

void ResponseWriter::EndKeepAlive() {
  const std::scoped_lock lock(mutex_);
  style_.keep_alive = false;
}

void ResponseWriter::Close() {
  std::unique_lock lock(mutex_);
  pieces_.clear();
  taken_bytes_ = 0;
  Count(-unsent_bytes_);
  if (status_ == 0) End(std::move(lock), kClientLeft);
}

}  // namespace sardine::http
