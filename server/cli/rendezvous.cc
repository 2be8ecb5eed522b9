#include "server/cli/rendezvous.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <atomic>
#include <optional>
#include <set>
#include <thread>

#include "base/file.h"
#include "base/status.h"
#include "server/cli/host.h"
#include "server/net/listener.h"

namespace sardine::cli {
namespace {

// A greeting and its answer are text, padded to this size with zeros.
constexpr size_t kGreetingBytes = 512;
constexpr std::string_view kWelcome = "welcome";
constexpr int kGreetingSeconds = 2;
constexpr int kAnswerSeconds = 20;
constexpr std::chrono::milliseconds kRetryPause(100);

std::string GreetingOf(const GroupSettings& group, const std::string& build, int node) {
  return Cat("node ", node, " of ", group.nodes, ", tensor-parallel-size ", group.shards,
             ", pipeline-parallel-size ", group.stages, ", build ", build);
}

// 0 is for ever.
void LimitWaits(const Descriptor& socket, int seconds) {
  const timeval limit = {.tv_sec = seconds, .tv_usec = 0};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(socket.get(), SOL_SOCKET, option, &limit, sizeof(limit));
  }
}

bool Say(const Descriptor& socket, std::string text) {
  text.resize(kGreetingBytes);
  return send(socket.get(), text.data(), text.size(), MSG_NOSIGNAL) == std::ssize(text);
}

std::optional<std::string> Hear(const Descriptor& socket) {
  std::string text(kGreetingBytes, '\0');
  if (recv(socket.get(), text.data(), text.size(), MSG_WAITALL) != std::ssize(text)) return {};
  return text.substr(0, text.find('\0'));
}

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

absl::StatusOr<Addresses> FindLeader(const GroupSettings& group) {
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int error =
      getaddrinfo(group.master_address.c_str(), Cat(group.master_port).c_str(), &hints, &found);
  if (error != 0) return absl::NotFoundError(gai_strerror(error));
  return Addresses(found, freeaddrinfo);
}

absl::StatusOr<Descriptor> ConnectToLeader(const GroupSettings& group) {
  ASSIGN_OR_RETURN(const Addresses addresses, FindLeader(group));
  int error = 0;
  for (const addrinfo* each = addresses.get(); each != nullptr; each = each->ai_next) {
    Descriptor own(socket(each->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    setsockopt(own.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    LimitWaits(own, kAnswerSeconds);
    if (connect(own.get(), each->ai_addr, each->ai_addrlen) == 0) return own;
    error = errno;
  }
  return absl::UnavailableError(ErrnoText(error));
}

// Tries until it works, and logs each new reason why it does not.
template <typename Try>
auto Persist(Try attempt, const std::string& task, const Log& log) {
  for (absl::Status last;; std::this_thread::sleep_for(kRetryPause)) {
    auto result = attempt();
    if (result.ok()) return *std::move(result);
    if (std::exchange(last, result.status()) != result.status()) {
      log.Info(Cat("waiting ", task, ": ", last.message()));
    }
  }
}

// Used on the listener's thread, but for `complete`.
class Doorkeeper {
 public:
  Doorkeeper(const GroupSettings& group, group::SocketLink& link, const Log& log)
      : group_(group), link_(link), log_(log) {}

  bool complete() const { return complete_; }

  void Greet(Descriptor socket) {
    fcntl(socket.get(), F_SETFL, 0);
    LimitWaits(socket, kGreetingSeconds);
    const std::optional<std::string> greeting = Hear(socket);
    if (!greeting) return;
    int node = 1;
    while (node < group_.nodes && *greeting != GreetingOf(group_, build_, node)) ++node;
    if (node == group_.nodes || joined_.contains(node)) {
      const std::string why = node < group_.nodes
                                  ? Cat("node ", node, " has joined already")
                                  : Cat("the leader is ", GreetingOf(group_, build_, 0));
      log_.Warning(Cat("turned away ", Quote(*greeting), ": ", why));
      Say(socket, why);
      return;
    }
    if (!Say(socket, std::string(kWelcome))) return;
    LimitWaits(socket, 0);
    link_.Connect(node * group_.RanksPerNode(), std::move(socket));
    joined_.insert(node);
    log_.Info(Cat("node ", node, " has joined"));
    complete_ = std::ssize(joined_) == group_.nodes - 1;
  }

 private:
  const GroupSettings& group_;
  group::SocketLink& link_;
  const Log& log_;
  const std::string build_ = BuildId();
  std::set<int> joined_;
  std::atomic<bool> complete_ = false;
};

}  // namespace

absl::Status AwaitNodes(const GroupSettings& group, group::SocketLink& link, const Log& log) {
  // In Kubernetes, a pod's own name may take a while to resolve.
  Persist([&] { return FindLeader(group); }, Cat("for the name ", Quote(group.master_address)),
          log);
  Doorkeeper door(group, link, log);
  auto listener = net::Listener::Bind(group.master_address, group.master_port);
  RETURN_IF_ERROR(Annotate(listener.status(), "master-addr"));
  RETURN_IF_ERROR((*listener)->Start([&](int socket) { door.Greet(Descriptor(socket)); }));
  log.Info(Cat("waiting on ", (*listener)->address(), " for the other nodes"));
  while (!door.complete() && link.status().ok()) std::this_thread::sleep_for(kRetryPause / 10);
  return link.status();
}

absl::StatusOr<Descriptor> ReachLeader(const GroupSettings& group, const Log& log) {
  const std::string greeting = GreetingOf(group, BuildId(), group.node);
  const std::string leader = net::JoinHostPort(group.master_address, group.master_port);
  std::optional<std::string> answer;
  const auto greet = [&]() -> absl::StatusOr<Descriptor> {
    ASSIGN_OR_RETURN(Descriptor socket, ConnectToLeader(group));
    if (Say(socket, greeting)) answer = Hear(socket);
    if (!answer) return absl::UnavailableError("it does not answer");
    return socket;
  };
  Descriptor socket = Persist(greet, Cat("for the leader at ", leader), log);
  if (answer != kWelcome) {
    return absl::FailedPreconditionError(
        Cat("this is ", greeting, ", and ", leader,
            " turns it away: ", group::Printable(answer.value_or(""))));
  }
  LimitWaits(socket, 0);
  return socket;
}

}  // namespace sardine::cli
