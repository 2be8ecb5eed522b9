#pragma once

#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/exchange.h"
#include "server/http/request_reader.h"
#include "server/http/unsent_bytes.h"

namespace sardine::http {

// Frames one reply as HTTP/1.x, and holds its bytes until the connection takes them. Thread-safe.
class ResponseWriter : public Responder {
 public:
  // `wake` says that there are bytes to take. It is called under a lock, and never after Close.
  // `all_unsent_bytes` is shared by a server's writers. Both references must last until Close, or
  // until it is Done.
  ResponseWriter(ReplyStyle style, ErrorFormat errors, const HttpLimits& limits,
                 UnsentBytes& all_unsent_bytes, uint64_t tenant, std::function<void()> wake);

  void ReplyAs(std::string_view content_type, std::string body) override;
  void Stream(std::string_view events, bool last) override;
  void Fail(const HttpError& error) override;
  bool Ended() const override;
  void OnAbandon(std::function<void()> cancel) override;
  void SetField(std::string_view name, std::string_view value) override;
  void OnSilence(const std::function<void()>& fill) override;
  void SetErrorEvent(const std::function<std::string(const HttpError&)>& event) override;

  // Call it often. Silence is counted from the first call after the last bytes were sent.
  void CheckSilence(std::chrono::steady_clock::time_point now);
  // Tells the client to send its body.
  void Continue();
  // The next bytes to send, or none for now. They count as unsent until the next call.
  std::string Take();
  // Whether the reply has ended, and all of it was sent.
  bool Done() const;

  // That the reply ended with.
  int status() const;

  // Whether another request may follow this one.
  bool KeepAlive() const;
  void EndKeepAlive();
  // The connection is gone.
  void Close();

 private:
  // These need the lock.
  std::string Head(int status, std::string_view fields) const;
  int64_t ChargeForMore(int64_t bytes) const;
  void Count(int64_t bytes);
  // Whether unread replies leave the tenant no room for so many bytes more.
  bool Crowded(int64_t bytes) const;
  void Push(std::string bytes);
  void PushWhole(int status, std::string_view fields, std::string_view content_type,
                 std::string body);
  void PushEvents(std::string_view events, bool last);
  // This releases it.
  void End(std::unique_lock<std::mutex> lock, int status);

  const ErrorFormat errors_;
  const HttpLimits& limits_;
  UnsentBytes& all_unsent_bytes_;
  const uint64_t tenant_;
  const std::function<void()> wake_;

  mutable std::mutex mutex_;  // Guards the rest.
  ReplyStyle style_;
  std::deque<std::string> pieces_;
  int64_t unsent_bytes_ = 0;
  int64_t taken_bytes_ = 0;  // Those of them that are being sent.
  bool streaming_ = false;
  int status_ = 0;  // Until the reply ends. With any but 200 it was abandoned.
  std::function<void()> cancel_;
  std::function<void()> fill_;
  std::optional<std::chrono::steady_clock::time_point> silent_since_;
  std::function<std::string(const HttpError&)> error_event_;
};

}  // namespace sardine::http
