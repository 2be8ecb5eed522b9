// The transport alone, under limits that are small enough to reach.

#include "server/http/http_server.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <mutex>
#include <random>
#include <vector>

#include "base/status.h"
#include "server/api/errors.h"
#include "server/http/request_reader.h"
#include "tests/support/eventually.h"

namespace sardine::http {
namespace {

using std::chrono::milliseconds;
using ::testing::AllOf;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;

std::string Post(size_t length, std::string_view target = "/x") {
  return Cat("POST ", target, " HTTP/1.1\r\nContent-Length: ", length, "\r\n\r\n");
}

class Client {
 public:
  Client(int port, std::string_view request) : fd_(socket(AF_INET, SOCK_STREAM, 0)) {
    const timeval patience = {.tv_sec = 60};  // It only keeps a failure from hanging.
    setsockopt(fd_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    const sockaddr_in address = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(fd_, reinterpret_cast<const sockaddr*>(&address), sizeof(address)), 0);
    Send(request);
  }
  ~Client() { close(fd_); }

  void Send(std::string_view bytes) const { send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL); }

  bool HasReply() const {
    char byte = 0;
    return recv(fd_, &byte, 1, MSG_PEEK | MSG_DONTWAIT) >= 0;
  }

  // Reads until the text ends with `end`, or the server closes the connection.
  std::string Read(std::string_view end = "never") const {
    std::string text;
    std::array<char, 1 << 16> buffer;
    while (!text.ends_with(end)) {
      const ssize_t size = recv(fd_, buffer.data(), buffer.size(), 0);
      EXPECT_FALSE(size < 0 && errno == EAGAIN) << "after " << text.substr(0, 200);
      if (size <= 0) break;
      text.append(buffer.data(), size);
    }
    return text;
  }

 private:
  const int fd_;
};

class HttpServerTest : public testing::Test, HttpHandler {
 protected:
  void Start(const HttpLimits& limits = {}) {
    auto listener = net::Listener::Bind("127.0.0.1", 0).value();
    port_ = std::stoi(listener->address().substr(listener->address().find(':') + 1));
    server_ = HttpServer::Start(*this, std::move(listener), limits).value();
  }

  void TearDown() override { server_.reset(); }

  ErrorFormat ErrorFormatOf(const HttpRequest& /*header*/) const override {
    return api::DefaultErrorFormat();
  }

  uint64_t TenantOf(const HttpRequest& header) const override { return header.target == "/other"; }

  std::optional<HttpError> Screen(const HttpRequest& header) override {
    return header.target == "/locked" ? std::optional(HttpError{401}) : std::nullopt;
  }

  void Handle(HttpRequest request, const std::shared_ptr<Responder>& responder) override {
    if (request.surplus) return responder->Fail({503});
    responder->OnAbandon([this] { ++abandoned_; });
    const std::scoped_lock lock(mutex_);
    responders_.push_back(responder);
  }

  void OnEnd(const HttpRequest& /*header*/, int status) override {
    const std::scoped_lock lock(mutex_);
    statuses_.push_back(status);
  }

  // That of the request with this number, once it has come.
  Responder& Await(size_t request) {
    SARDINE_CHECK(Eventually([&] {
      const std::scoped_lock lock(mutex_);
      return responders_.size() > request;
    }));
    const std::scoped_lock lock(mutex_);
    return *responders_[request];
  }

  std::mutex mutex_;
  std::vector<std::shared_ptr<Responder>> responders_;
  std::vector<int> statuses_;
  std::atomic<int> abandoned_ = 0;
  int port_ = 0;
  std::unique_ptr<HttpServer> server_;
};

TEST(RequestReader, GivesTheSameRequestHoweverItsBytesAreCut) {
  const std::string wire =
      "\r\nPOST /a?b HTTP/1.1\r\nHost: h\r\nX-Request-Id: r 1\r\nTransfer-Encoding: chunked\r\n\r\n"
      "3;note=1\r\nabc\r\nA\r\n01234\r\n789\r\n0\r\nTrailer: t\r\n\r\nGET /next";
  const HttpLimits limits = {.header_bytes = 100};
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    RequestReader reader(limits);
    std::string input;
    size_t sent = 0;
    while (!reader.done() && sent < wire.size()) {
      const std::string piece = wire.substr(sent, 1 + random() % (1 + round / 3));
      input += piece;
      sent += piece.size();
      const auto error = reader.Read(input);
      ASSERT_FALSE(error) << round << ": " << error.value_or(HttpError()).message;
    }
    ASSERT_TRUE(reader.done()) << round;
    const HttpRequest header = reader.header();
    EXPECT_EQ(header.id, "r 1");
    EXPECT_EQ(Cat(header.method, header.target, reader.TakeBody()), "POST/a?babc01234\r\n789");
    EXPECT_EQ(input + wire.substr(sent), "GET /next");
  }
}

TEST(RequestReader, HoldsToItsLimitsHoweverTheBytesAreCut) {
  const std::string chunked = "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
  std::string many_fields = "GET / HTTP/1.1\r\n";
  for (int i = 0; i < 20; ++i) many_fields += "a: b\r\n";
  const auto header_of = [](size_t bytes) {
    return Cat("GET /", std::string(bytes - 18, 'a'), " HTTP/1.1\r\n\r\n");
  };
  const std::vector<std::pair<std::string, int>> cases = {
      {header_of(100), 0},
      {header_of(101), 431},
      {many_fields, 431},
      {chunked + "1;" + std::string(200, 'a'), 431},
      {chunked + "0\r\nTrailer: " + std::string(70'000, 'a') + "\r\n\r\n", 431},
      {Post(10) + "0123456789", 0},
      {Post(11), 413},
      {chunked + "6\r\n012345\r\n5\r\n", 413},
      {chunked + "x\r\n", 400},
      {"POST / HTTP/1.1\r\nTransfer-Encoding: gzip\r\n\r\n", 400},
      {"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Length: 1\r\n\r\n", 400},
      {"POST / HTTP/1.1\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", 400},
      {"POST / HTTP/1.1\r\nContent-Encoding: gzip\r\n\r\n", 415},
  };
  const HttpLimits limits = {.header_bytes = 100, .body_bytes = 10};
  for (const auto& [wire, status] : cases) {
    for (const size_t step : {1, 7, 100'000}) {
      RequestReader reader(limits);
      std::string input;
      std::optional<HttpError> error;
      for (size_t sent = 0; !error && sent < wire.size(); sent += step) {
        error = reader.Read(input += wire.substr(sent, step));
      }
      EXPECT_EQ(error.value_or(HttpError()).status, status) << wire.substr(0, 100) << step;
      EXPECT_TRUE(status != 0 || reader.done());
    }
  }
}

TEST_F(HttpServerTest, AsksForSomethingToSendWhileAReplyIsSilent) {
  Start({.silence = milliseconds(1)});
  const Client client(port_, Post(0));
  Responder& responder = Await(0);
  responder.SetField("x-own", "0");
  responder.SetField("x-own", "1");
  responder.OnSilence([&responder] { responder.Stream("event: ping\n\n", /*last=*/false); });
  EXPECT_THAT(client.Read("ping\n\n\r\n"),
              AllOf(StartsWith("HTTP/1.1 200"), HasSubstr("\r\nx-own: 1\r\n")));
  EXPECT_THAT(client.Read("ping\n\n\r\n"), HasSubstr("event: ping"));
}

TEST_F(HttpServerTest, ARequestThatTricklesInTimesOutButASlowAnswerDoesNot) {
  Start({.client_timeout = milliseconds(500)});
  const Client patient(port_, Post(0));
  Responder& slow = Await(0);
  const Client trickling(port_, Post(1'000'000));
  EXPECT_TRUE(Eventually([&] {
    trickling.Send("a");
    return trickling.HasReply();
  }));
  EXPECT_THAT(trickling.Read(), AllOf(StartsWith("HTTP/1.1 408 "), HasSubstr("within 500 ms")));
  slow.Reply("[1]");
  EXPECT_THAT(patient.Read("[1]"), StartsWith("HTTP/1.1 200 OK"));
}

TEST_F(HttpServerTest, AnIdleConnectionIsClosed) {
  Start({.idle_timeout = milliseconds(50)});
  EXPECT_EQ(Client(port_, "").Read(), "");
}

TEST_F(HttpServerTest, AFewConnectionsBeyondTheLimitGetOneRequestAndTheRestAreClosed) {
  Start({.connections = 1, .surplus_connections = 1, .surplus_timeout = std::chrono::minutes(1)});
  const Client first(port_, Post(0));
  Await(0);
  const Client second(port_, "");
  EXPECT_EQ(Client(port_, Post(0)).Read(), "");
  second.Send(Post(0));
  EXPECT_THAT(second.Read(), AllOf(StartsWith("HTTP/1.1 503 "), HasSubstr("Retry-After: 1\r\n"),
                                   HasSubstr("Connection: close")));
  EXPECT_EQ(abandoned_, 0);
}

TEST_F(HttpServerTest, ARequestCanBeRefusedBeforeItsBodyComes) {
  Start();
  const Client client(port_,
                      "POST /locked HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 9\r\n\r\n");
  EXPECT_THAT(client.Read(), AllOf(StartsWith("HTTP/1.1 401 "), HasSubstr("Authenticate: Bearer")));
}

TEST_F(HttpServerTest, TheHandlerHearsOnceHowEachRequestEnded) {
  Start();
  const Client client(port_, Post(0) + Post(0) + "nonsense\r\n\r\n");
  Await(0).Reply("[1]");
  Await(1).Stream("data: 1\n\n", /*last=*/false);
  Await(1).Fail({500});
  client.Read();
  const Client left_waiting(port_, Post(0));
  Await(2);
  server_.reset();
  EXPECT_THAT(statuses_, testing::ElementsAre(200, 500, 400, kClientLeft));
}

TEST_F(HttpServerTest, BytesInFlightAreBoundedAndSmallRequestsStillPass) {
  Start({.bytes_in_flight = 100, .free_bytes = 10});
  const std::string large = Post(110) + std::string(110, 'a');
  const Client only_announces(port_, Post(110));
  const Client first(port_, large);
  Await(0);
  EXPECT_THAT(Client(port_, Post(11) + "01234567890").Read(), StartsWith("HTTP/1.1 429 "));
  const Client small(port_, Post(10) + "0123456789");
  Await(1);
  Await(0).Reply("[1]");
  first.Read("[1]");
  first.Send(large);
  Await(2);
}

TEST_F(HttpServerTest, UnreadRepliesAreBoundedTogetherAndSmallOnesStillPass) {
  Start({.bytes_in_flight = 1000, .free_bytes = 10});
  size_t requests = 0;
  const auto status_of = [&](const std::string& reply) {
    const Client client(port_, "GET / HTTP/1.0\r\n\r\n");
    Await(requests++).Reply(reply);
    return client.Read().substr(9, 3);
  };
  {
    const Client hoarder(port_, Post(0));
    Await(requests++).Reply(std::string(32 << 20, '1'));  // More than the sockets hold.
    EXPECT_EQ(status_of("12345678901"), "429");
    EXPECT_EQ(status_of("1234567890"), "200");
  }
  EXPECT_TRUE(Eventually([&] { return status_of("12345678901") == "200"; }));
}

TEST_F(HttpServerTest, OneTenantsBodiesLeaveRoomForAnothers) {
  Start({.bytes_in_flight = 100, .free_bytes = 10});
  const Client greedy(port_, Post(110) + std::string(110, 'a'));
  Await(0);
  EXPECT_THAT(Client(port_, Post(60) + std::string(60, 'a')).Read(), StartsWith("HTTP/1.1 429 "));
  const Client other(port_, Post(60, "/other") + std::string(60, 'a'));
  Await(1).Reply("[1]");
  EXPECT_THAT(other.Read("[1]"), StartsWith("HTTP/1.1 200 "));
}

TEST_F(HttpServerTest, OneTenantsUnreadRepliesLeaveRoomForAnothersStreamedOrNot) {
  Start({.bytes_in_flight = 1000, .free_bytes = 10});
  const Client hoarder(port_, Post(0));
  Await(0).Reply(std::string(32 << 20, '1'));  // More than the sockets hold.
  size_t requests = 1;
  for (const bool stream : {false, true}) {
    for (const auto& [target, status] : {std::pair("/x", "429"), std::pair("/other", "200")}) {
      const Client client(port_, Cat("GET ", target, " HTTP/1.0\r\n\r\n"));
      Responder& responder = Await(requests++);
      const std::string reply(500, '1');
      stream ? responder.Stream(reply, /*last=*/true) : responder.Reply(reply);
      EXPECT_EQ(client.Read().substr(9, 3), status) << stream << target;
    }
  }
}

TEST_F(HttpServerTest, AnIdleServerIsNeverTooBusyForABodyOrAReply) {
  Start({.bytes_in_flight = 100, .free_bytes = 10});
  const Client client(port_, Post(500) + std::string(500, 'a'));
  Await(0).Reply(std::string(500, '1') + "]");
  EXPECT_THAT(client.Read("]"), StartsWith("HTTP/1.1 200 "));
}

TEST_F(HttpServerTest, AStreamThatIsNotReadIsBoundedAndEndsWithAnError) {
  Start({.unsent_bytes = 1000});
  const Client client(port_, Post(0));
  Responder& responder = Await(0);
  const std::string event(100'000, 'a');
  for (int i = 0; i < 1000 && !responder.Ended(); ++i) responder.Stream(event, /*last=*/false);
  EXPECT_EQ(abandoned_, 1);
  EXPECT_THAT(client.Read("\r\n0\r\n\r\n"), EndsWith("\"slow_reader\"}}\n\n\r\n0\r\n\r\n"));
}

TEST_F(HttpServerTest, AClientThatTakesNothingIsDropped) {
  Start({.client_timeout = milliseconds(100)});
  const Client client(port_, Post(0));
  Await(0).Stream(std::string(32 << 20, 'a'), /*last=*/false);  // More than the sockets hold.
  EXPECT_TRUE(Eventually([&] { return abandoned_ == 1; }));
}

TEST_F(HttpServerTest, AClientThatLeavesAbandonsItsRequestWhateverItSentAhead) {
  Start();
  for (const size_t ahead : {0, 200'000}) {
    const int before = abandoned_;
    {
      const Client client(port_, Post(0));
      Await(before);
      client.Send(std::string(ahead, 'a'));
    }
    EXPECT_TRUE(Eventually([&] { return abandoned_ == before + 1; }));
  }
}

TEST_F(HttpServerTest, ADrainThatTimesOutFailsWhatIsLeftAndLaterRepliesDoNothing) {
  Start();
  const Client waiting(port_, Post(0));
  Await(0);
  const Client streaming(port_, Post(0));
  Await(1).Stream("data: 1\n\n", /*last=*/false);
  EXPECT_FALSE(server_->Drain(milliseconds(0)));
  EXPECT_THAT(waiting.Read(), AllOf(StartsWith("HTTP/1.1 503 "), HasSubstr("Connection: close")));
  EXPECT_THAT(streaming.Read(), HasSubstr(R"(data: {"error":{"message":"the server is shutting)"));
  EXPECT_EQ(abandoned_, 2);
  server_.reset();
  Await(1).Stream("data: 2\n\n", /*last=*/true);
}

}  // namespace
}  // namespace sardine::http
