#include "server/http/http_server.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <future>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>

#include "base/shared_limit.h"
#include "base/status.h"
#include "server/http/byte_stream.h"
#include "server/http/request_reader.h"
#include "server/http/response_writer.h"
#include "server/net/request_id.h"

namespace sardine::http {
namespace {

namespace asio = boost::asio;
using Clock = std::chrono::steady_clock;
using ErrorCode = ByteStream::ErrorCode;
using Socket = ByteStream::Socket;

// How often the time limits are checked.
constexpr std::chrono::milliseconds kTick(200);

class Connection;

// All of it belongs to the I/O thread, but for what the writers count and read.
struct Shared {
  asio::io_context io{1};
  HttpHandler& handler;
  HttpLimits limits;
  std::set<std::shared_ptr<Connection>> connections;
  int64_t surplus = 0;  // Of those, the ones beyond the limit.
  SharedLimit body_bytes{limits.bytes_in_flight};
  UnsentBytes unsent_bytes{limits.bytes_in_flight};
  bool draining = false;
};

// It never stops reading, so that it learns at once when the client leaves.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Shared& server, Socket socket, const net::TlsIdentity* identity, bool surplus)
      : server_(server), stream_(std::move(socket), identity), surplus_(surplus) {}

  void Start() {
    server_.connections.insert(shared_from_this());
    server_.surplus += surplus_ ? 1 : 0;
    AwaitRequest();
    stream_.Handshake([self = shared_from_this()](ErrorCode error) {
      if (self->state_ == State::kClosed) return;
      if (ByteStream::IsPlainHttp(error)) {
        self->stream_.DropTls();
        self->Refuse({400, "invalid_http", "this port speaks TLS; use https://"});
      } else if (error) {
        return self->Close();
      }
      self->certificate_ = self->stream_.PeerCertificate();
      self->Read();
    });
  }

  bool answering() const { return state_ == State::kAnswering; }
  bool busy() const { return answering() || state_ == State::kReading; }

  void BeginDrain() {
    if (writer_ != nullptr) writer_->EndKeepAlive();
    // A client that has only just connected is about to send its request.
    if (state_ == State::kIdle && used_) Close();
  }

  void Fail(const HttpError& error) {
    if (answering()) return writer_->Fail(error);
    if (state_ == State::kReading) Refuse(error);
  }

  void CheckTime(Clock::time_point now) {
    if (answering()) writer_->CheckSilence(now);
    if (now < deadline_) return;
    if (state_ != State::kReading) return Close();
    Refuse({408, "request_timeout",
            Cat("the request did not arrive within ", Patience().count(), " ms")});
  }

  void Close() {
    const State before = std::exchange(state_, State::kClosed);
    if (before == State::kClosed) return;
    deadline_ = Clock::time_point::max();
    stream_.Close();
    if (writer_ != nullptr) writer_->Close();
    if (before == State::kAnswering) server_.handler.OnEnd(header_, writer_->status());
    Charge(0);
    server_.surplus -= surplus_ ? 1 : 0;
    server_.connections.erase(shared_from_this());
  }

 private:
  enum class State { kIdle, kReading, kAnswering, kLingering, kClosed };

  const HttpLimits& limits() const { return server_.limits; }

  // How long the client may keep us waiting in the middle of an exchange.
  std::chrono::milliseconds Patience() const {
    return surplus_ ? limits().surplus_timeout : limits().client_timeout;
  }

  void Read() {
    stream_.ReadSome(asio::buffer(buffer_),
                     [self = shared_from_this()](ErrorCode error, size_t size) {
                       if (error || self->state_ == State::kClosed) return self->Close();
                       self->Receive({self->buffer_.data(), size});
                       self->Read();
                     });
  }

  void Receive(std::string_view bytes) {
    if (state_ == State::kLingering) return;
    if (answering()) {
      // A request that is sent ahead waits, unless it is large. Then the client must send it again.
      if (std::ssize(input_) > limits().header_bytes) writer_->EndKeepAlive();
      if (writer_->KeepAlive()) input_ += bytes;
      return;
    }
    input_ += bytes;
    Parse();
  }

  void AwaitRequest() {
    state_ = State::kIdle;
    deadline_ = Clock::now() + (surplus_ ? Patience() : limits().idle_timeout);
    writer_.reset();
    reader_ = std::make_unique<RequestReader>(limits());
    if (!input_.empty()) Parse();
  }

  void Parse() {
    if (const std::optional<HttpError> error = reader_->Read(input_)) return Refuse(*error);
    if (state_ == State::kIdle && reader_->started()) {
      state_ = State::kReading;
      deadline_ = Clock::now() + Patience();
    }
    if (reader_->has_header() && writer_ == nullptr) {
      OpenWriter();
      // A request that is here in full is left to the handler, and so keeps its connection.
      if (!reader_->done()) {
        if (const auto error = server_.handler.Screen(header_)) return Refuse(*error);
      }
      if (reader_->style().wants_continue && !reader_->done()) writer_->Continue();
    }
    // Bytes count as they arrive: to announce a body must not be enough to keep others out.
    const int64_t charge = limits().ChargeFor(reader_->body_bytes());
    if (charge > charged_ && !server_.body_bytes.Allows(tenant_, charge - charged_)) {
      return Refuse({429, "queue_full",
                     Cat("the queue is full: the bodies in hand are limited to ",
                         limits().bytes_in_flight, " bytes; try again later")});
    }
    Charge(charge);
    if (!reader_->done()) return;
    HttpRequest request = header_;
    request.body = reader_->TakeBody();
    BeginAnswer();
    server_.handler.Handle(std::move(request), writer_);
  }

  void OpenWriter() {
    const auto wake = [executor = stream_.executor(), weak = weak_from_this()] {
      asio::post(executor, [weak] {
        if (const auto self = weak.lock()) self->Write();
      });
    };
    header_ = reader_->header();
    header_.surplus = surplus_;
    header_.certificate = certificate_;
    tenant_ = server_.handler.TenantOf(header_);
    ReplyStyle style = reader_->style();
    style.fields = server_.handler.ReplyFields(header_);
    style.request_id = header_.id = net::RequestIdFrom(header_.id);
    writer_ =
        std::make_shared<ResponseWriter>(std::move(style), server_.handler.ErrorFormatOf(header_),
                                         limits(), server_.unsent_bytes, tenant_, wake);
    if (server_.draining || surplus_) writer_->EndKeepAlive();
  }

  void BeginAnswer() {
    state_ = State::kAnswering;
    used_ = true;
    reader_.reset();
    deadline_ = sending_.empty() ? Clock::time_point::max() : Clock::now() + Patience();
  }

  // Answers a request that cannot be read to its end.
  void Refuse(const HttpError& error) {
    if (writer_ == nullptr) OpenWriter();
    refused_ = true;
    BeginAnswer();
    Charge(0);
    writer_->EndKeepAlive();
    writer_->Fail(error);
  }

  void Charge(int64_t bytes) {
    if (bytes != charged_) server_.body_bytes.Add(tenant_, bytes - std::exchange(charged_, bytes));
  }

  void Write() {
    if (!sending_.empty() || writer_ == nullptr || state_ == State::kClosed) return;
    sending_ = writer_->Take();
    sent_ = 0;
    if (!sending_.empty()) return WriteSome();
    if (!answering()) return;
    deadline_ = Clock::time_point::max();
    if (writer_->Done()) EndAnswer();
  }

  void WriteSome() {
    if (answering()) deadline_ = Clock::now() + Patience();
    stream_.WriteSome(asio::buffer(sending_) + sent_,
                      [self = shared_from_this()](ErrorCode error, size_t size) {
                        if (error || self->state_ == State::kClosed) return self->Close();
                        self->sent_ += size;
                        if (self->sent_ < self->sending_.size()) return self->WriteSome();
                        std::string().swap(self->sending_);
                        self->Write();
                      });
  }

  void EndAnswer() {
    server_.handler.OnEnd(header_, writer_->status());
    Charge(0);
    if (writer_->KeepAlive()) return AwaitRequest();
    // To close with bytes unread would reset the connection, and the client might lose the reply.
    state_ = State::kLingering;
    deadline_ = Clock::now() + Patience();
    writer_.reset();
    stream_.EndWriting(shared_from_this(), /*still_sending=*/refused_);
  }

  Shared& server_;
  ByteStream stream_;
  const bool surplus_;
  std::string certificate_;
  State state_ = State::kIdle;
  Clock::time_point deadline_;
  bool used_ = false;  // Whether it has had a request.
  bool refused_ = false;

  std::array<char, 16 << 10> buffer_;
  std::string input_;                      // What the reader has not taken.
  std::unique_ptr<RequestReader> reader_;  // While idle or reading.
  int64_t charged_ = 0;                    // Our part of the bytes in flight.

  std::shared_ptr<ResponseWriter> writer_;  // From a request's header to the end of its reply.
  HttpRequest header_;                      // Likewise.
  uint64_t tenant_ = 0;                     // Likewise.
  std::string sending_;
  size_t sent_ = 0;
};

}  // namespace

class HttpServer::Impl {
 public:
  Impl(HttpHandler& handler, std::unique_ptr<net::Listener> listener, const HttpLimits& limits,
       const net::Tls* tls)
      : shared_{.handler = handler, .limits = limits},
        tls_(tls),
        timer_(shared_.io),
        listener_(std::move(listener)) {
    Tick();
    thread_ = std::thread([this] { shared_.io.run(); });
  }

  ~Impl() {
    listener_.reset();
    ForEachConnection([](Connection& connection) { connection.Close(); });
    shared_.io.stop();
    thread_.join();
  }

  absl::Status Start() {
    return listener_->Start([this](int fd) { asio::post(shared_.io, [this, fd] { Adopt(fd); }); });
  }

  void BeginDrain() {
    asio::post(shared_.io, [this] { shared_.draining = true; });
    ForEachConnection([](Connection& connection) { connection.BeginDrain(); });
  }

  bool Drain(Clock::duration timeout) {
    BeginDrain();
    if (AwaitAnswers(timeout)) return true;
    ForEachConnection([](Connection& connection) {
      connection.Fail({503, "unavailable", "the server is shutting down"});
    });
    AwaitAnswers(kTick);
    return false;
  }

 private:
  void Adopt(int fd) {
    Socket socket(shared_.io.get_executor());
    ErrorCode error;
    const HttpLimits& limits = shared_.limits;
    const bool surplus = std::ssize(shared_.connections) - shared_.surplus >= limits.connections;
    // The protocol would matter only to ask for the socket's addresses.
    if ((surplus && shared_.surplus >= limits.surplus_connections) ||
        socket.assign(asio::ip::tcp::v4(), fd, error)) {
      close(fd);
      return;
    }
    const auto identity = tls_ != nullptr ? tls_->identity() : nullptr;
    std::make_shared<Connection>(shared_, std::move(socket), identity.get(), surplus)->Start();
  }

  // A copy, since a connection that closes leaves the set.
  std::vector<std::shared_ptr<Connection>> Connections() const {
    return {shared_.connections.begin(), shared_.connections.end()};
  }

  void Tick() {
    const Clock::time_point now = Clock::now();
    for (const auto& connection : Connections()) connection->CheckTime(now);
    timer_.expires_after(kTick);
    timer_.async_wait([this](ErrorCode) { Tick(); });
  }

  // Runs `visit` on the I/O thread, and waits for it.
  void ForEachConnection(const std::function<void(Connection&)>& visit) {
    std::promise<void> promise;
    const std::future<void> done = promise.get_future();
    asio::post(shared_.io, [&, promise = std::move(promise)]() mutable {
      for (const auto& connection : Connections()) visit(*connection);
      promise.set_value();
    });
    done.wait();
  }

  bool AwaitAnswers(Clock::duration timeout) {
    const Clock::time_point deadline = Clock::now() + timeout;
    while (true) {
      bool busy = false;
      ForEachConnection([&](Connection& connection) { busy = busy || connection.busy(); });
      if (!busy || Clock::now() >= deadline) return !busy;
      std::this_thread::sleep_for(kTick / 20);
    }
  }

  Shared shared_;
  const net::Tls* const tls_;
  asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, ByteStream::Executor> timer_;
  std::unique_ptr<net::Listener> listener_;
  std::thread thread_;
};

HttpServer::HttpServer(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}

HttpServer::~HttpServer() = default;

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(
    HttpHandler& handler, std::unique_ptr<net::Listener> listener, const HttpLimits& limits,
    const net::Tls* tls) {
  auto impl = std::make_unique<Impl>(handler, std::move(listener), limits, tls);
  RETURN_IF_ERROR(impl->Start());
  return std::unique_ptr<HttpServer>(new HttpServer(std::move(impl)));
}

void HttpServer::BeginDrain() { impl_->BeginDrain(); }

bool HttpServer::Drain(Clock::duration timeout) { return impl_->Drain(timeout); }

}  // namespace sardine::http
