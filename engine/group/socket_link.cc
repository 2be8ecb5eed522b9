#include "engine/group/socket_link.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>

#include "base/status.h"

namespace sardine::group {
namespace {

// A frame's first byte. All but a heartbeat have a header next.
enum class Frame : uint8_t { kHeartbeat, kMessage, kFailed, kStopped };

constexpr size_t kLongestReason = 2000;
// Heartbeats must suit any timeout that a neighbour may have.
constexpr std::chrono::milliseconds kLongestTick(200);
constexpr int kTriesToTell = 300;
// A message grows by so much as it arrives, whatever size it claims.
constexpr size_t kPieceBytes = size_t{16} << 20;

bool SendAll(int socket, std::string_view head, std::string_view body, int flags) {
  while (!head.empty() || !body.empty()) {
    std::array<iovec, 2> parts = {iovec{const_cast<char*>(head.data()), head.size()},
                                  iovec{const_cast<char*>(body.data()), body.size()}};
    msghdr message = {};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    const ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL | flags);
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) return false;
    const size_t of_head = std::min<size_t>(sent, head.size());
    head.remove_prefix(of_head);
    body.remove_prefix(sent - of_head);
  }
  return true;
}

}  // namespace

std::string Printable(std::string text) {
  text.resize(std::min(text.size(), kLongestReason));
  std::ranges::replace_if(
      text, [](unsigned char letter) { return letter < ' ' || letter > '~'; }, '?');
  return text;
}

struct SocketLink::Header {
  Frame frame = Frame::kMessage;
  Channel channel = Channel::kRows;
  uint16_t from = 0;
  uint32_t to = 0;
  uint64_t size = 0;

  std::string_view bytes() const { return {reinterpret_cast<const char*>(this), sizeof(*this)}; }
};

struct SocketLink::Neighbour {
  int rank = 0;
  Descriptor socket;
  std::mutex writing;
  std::atomic<bool> heard = false;
  std::atomic<bool> relaying = false;  // While its reader waits for another, it cannot be heard.
  std::chrono::milliseconds silent_for = {};
  std::thread reader;

  bool ReadAll(char* to, size_t size) {
    while (size > 0) {
      const ssize_t got = recv(socket.get(), to, size, 0);
      if (got < 0 && errno == EINTR) continue;
      if (got <= 0) return false;
      heard = true;
      to += got;
      size -= got;
    }
    return true;
  }
};

SocketLink::SocketLink(const LinkOptions& options)
    : options_(options), watcher_([this] { Watch(); }) {}

SocketLink::~SocketLink() {
  Stop();
  watcher_.join();
  for (const auto& [rank, neighbour] : neighbours_) neighbour->reader.join();
}

void SocketLink::Connect(int rank, Descriptor socket) {
  fcntl(socket.get(), F_SETFL, 0);
  fcntl(socket.get(), F_SETFD, FD_CLOEXEC);
  const std::scoped_lock lock(mutex_);
  if (!status_.ok()) return;
  SARDINE_CHECK(!neighbours_.contains(rank));
  Neighbour& neighbour = *(neighbours_[rank] = std::make_unique<Neighbour>());
  neighbour.rank = rank;
  neighbour.socket = std::move(socket);
  neighbour.reader = std::thread([this, &neighbour] { Read(neighbour); });
}

std::string SocketLink::Describe(int rank) const {
  if (options_.ranks_per_node == place().ranks()) return Cat("rank ", rank);
  return Cat("rank ", rank, " on node ", rank / options_.ranks_per_node);
}

SocketLink::Neighbour* SocketLink::Towards(int rank) {
  const auto first_of_node = [&](int other) { return other - other % options_.ranks_per_node; };
  const int own = place().rank();
  int next = own == 0 ? first_of_node(rank) : 0;
  if (first_of_node(rank) == own) next = rank;
  if (first_of_node(own) != own) next = first_of_node(own);
  const std::scoped_lock lock(mutex_);
  const auto found = neighbours_.find(next);
  return found == neighbours_.end() ? nullptr : found->second.get();
}

absl::Status SocketLink::Pass(const Header& header, std::string_view message) {
  RETURN_IF_ERROR(status());
  Neighbour* next = Towards(static_cast<int>(header.to));
  if (next == nullptr) {
    End(Cat(Describe(static_cast<int>(header.to)), " has not joined"), /*stopped=*/false);
    return status();
  }
  {
    const std::scoped_lock lock(next->writing);
    if (SendAll(next->socket.get(), header.bytes(), message, 0)) return absl::OkStatus();
  }
  // Its reader is about to find out why, and may have been told a reason.
  std::unique_lock lock(mutex_);
  if (!ended_.wait_for(lock, std::chrono::seconds(1), [&] { return !status_.ok(); })) {
    lock.unlock();
    End(Cat(Describe(next->rank), " cannot be reached"), /*stopped=*/false);
    lock.lock();
  }
  return status_;
}

absl::Status SocketLink::Post(int rank, Channel channel, std::string_view message) {
  return Pass({Frame::kMessage, channel, static_cast<uint16_t>(place().rank()),
               static_cast<uint32_t>(rank), message.size()},
              message);
}

absl::Status SocketLink::PostToOthers(Channel channel, std::string_view message) {
  for (int rank = 0; rank < place().ranks(); ++rank) {
    if (rank != place().rank()) RETURN_IF_ERROR(Post(rank, channel, message));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> SocketLink::Take(int rank, Channel channel) {
  std::unique_lock lock(mutex_);
  std::deque<std::string>& inbox = inboxes_[{rank, channel}];
  const int timed = started_ && channel == Channel::kChanges ? 1 : 0;
  steps_ += timed;
  arrived_.wait(lock, [&] { return !inbox.empty() || !status_.ok(); });
  steps_ -= timed;
  if (timed > 0 && steps_ == 0) step_age_ = {};
  if (inbox.empty()) return status_;
  std::string message = std::move(inbox.front());
  inbox.pop_front();
  return message;
}

absl::Status SocketLink::Send(int rank, std::span<const std::byte> bytes) {
  return Post(rank, Channel::kRows, {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

absl::Status SocketLink::Receive(int rank, std::span<std::byte> bytes) {
  ASSIGN_OR_RETURN(const std::string message, Take(rank, Channel::kRows));
  if (message.size() == bytes.size()) {
    std::ranges::copy(std::as_bytes(std::span(message)), bytes.begin());
  } else {
    Fail(Invalid(Describe(rank), " sent ", message.size(), " bytes in place of ", bytes.size()));
  }
  return status();
}

void SocketLink::Read(Neighbour& from) {
  while (ReadFrame(from)) {
  }
  End(Cat(Describe(from.rank), " has ended"), /*stopped=*/false);
}

// Gives false when no more is to be read.
bool SocketLink::ReadFrame(Neighbour& from) {
  std::array<char, sizeof(Header)> bytes = {};
  if (!from.ReadAll(bytes.data(), 1)) return false;
  if (static_cast<Frame>(bytes[0]) == Frame::kHeartbeat) return true;
  if (!from.ReadAll(bytes.data() + 1, bytes.size() - 1)) return false;
  const auto header = std::bit_cast<Header>(bytes);
  const auto ranks = static_cast<uint32_t>(place().ranks());
  if (header.frame > Frame::kStopped || header.channel > Channel::kChanges ||
      header.from >= ranks || header.to >= ranks) {
    End(Cat(Describe(from.rank), " sent a malformed frame"), /*stopped=*/false);
    return false;
  }
  std::string message;
  while (message.size() < header.size) {
    const size_t piece = std::min<uint64_t>(header.size - message.size(), kPieceBytes);
    message.resize(message.size() + piece);
    if (!from.ReadAll(message.data() + message.size() - piece, piece)) return false;
  }
  if (header.frame != Frame::kMessage) {
    End(Printable(std::move(message)), header.frame == Frame::kStopped);
    return false;
  }
  if (static_cast<int>(header.to) != place().rank()) {
    from.relaying = true;
    const bool passed = Pass(header, message).ok();
    from.relaying = false;
    return passed;
  }
  {
    const std::scoped_lock lock(mutex_);
    inboxes_[{header.from, header.channel}].push_back(std::move(message));
  }
  arrived_.notify_all();
  return true;
}

void SocketLink::BeginStep() {
  const std::scoped_lock lock(mutex_);
  ++steps_;
}

void SocketLink::EndStep() {
  const std::scoped_lock lock(mutex_);
  --steps_;
  step_age_ = {};
}

void SocketLink::EndStartUp() {
  const std::scoped_lock lock(mutex_);
  started_ = true;
}

absl::Status SocketLink::status() const {
  const std::scoped_lock lock(mutex_);
  return status_;
}

bool SocketLink::stopped() const {
  const std::scoped_lock lock(mutex_);
  return stopped_;
}

void SocketLink::End(const std::string& why, bool stopped) {
  {
    const std::scoped_lock lock(mutex_);
    if (!status_.ok()) return;
    status_ = absl::UnavailableError(why);
    stopped_ = stopped;
  }
  arrived_.notify_all();
  ended_.notify_all();
}

// The caller may be about to exit, so both wait until the neighbours have been told.
void SocketLink::Fail(const absl::Status& why) {
  End(Cat(Describe(place().rank()), " has failed: ", why.message()), /*stopped=*/false);
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return told_; });
}

void SocketLink::Stop() {
  OnFailure(nullptr);
  End(Cat(Describe(place().rank()), " has stopped"), /*stopped=*/place().rank() == 0);
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return told_; });
}

void SocketLink::OnFailure(std::function<void(const absl::Status&)> notice) {
  const std::scoped_lock lock(notice_mutex_);
  notice_ = std::move(notice);
  if (notice_due_ && notice_ != nullptr) std::exchange(notice_, nullptr)(status());
}

// Time is counted in ticks, so that a group that was suspended as a whole goes on.
void SocketLink::Watch() {
  const std::chrono::milliseconds tick =
      std::clamp(std::min(options_.silence, options_.longest_step) / 10,
                 std::chrono::milliseconds(1), kLongestTick);
  std::unique_lock lock(mutex_);
  while (!ended_.wait_for(lock, tick, [&] { return !status_.ok(); })) {
    const std::string late = TickLocked(tick);
    if (late.empty()) continue;
    lock.unlock();
    End(late, /*stopped=*/false);
    lock.lock();
  }
  lock.unlock();
  TellNeighbours();
  const std::scoped_lock notice_lock(notice_mutex_);
  notice_due_ = true;
  if (notice_ != nullptr) std::exchange(notice_, nullptr)(status());
}

// Says what is late, if anything is.
std::string SocketLink::TickLocked(std::chrono::milliseconds tick) {
  for (const auto& [rank, neighbour] : neighbours_) {
    // While a message is on its way, that shows as much.
    if (const std::unique_lock writing(neighbour->writing, std::try_to_lock); writing) {
      const auto beat = static_cast<char>(Frame::kHeartbeat);
      SendAll(neighbour->socket.get(), {&beat, 1}, {}, MSG_DONTWAIT);
    }
    neighbour->silent_for += tick;
    if (neighbour->heard.exchange(false) || neighbour->relaying) neighbour->silent_for = {};
    if (neighbour->silent_for >= options_.silence) {
      return Cat(Describe(rank), " has been silent for longer than rank-timeout");
    }
  }
  if (steps_ > 0) step_age_ += tick;
  return step_age_ > options_.longest_step ? "a step or a change has outlasted step-timeout" : "";
}

// It waits only a moment for a message that is on its way. Shutting a socket down then frees
// whoever is stuck writing to it.
void SocketLink::TellNeighbours() {
  std::unique_lock lock(mutex_);
  const std::string why(status_.message());
  const Header header = {.frame = stopped_ ? Frame::kStopped : Frame::kFailed, .size = why.size()};
  for (const auto& [rank, neighbour] : neighbours_) {
    std::unique_lock writing(neighbour->writing, std::defer_lock);
    for (int tries = 0; tries < kTriesToTell && !writing.try_lock(); ++tries) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    if (writing) SendAll(neighbour->socket.get(), header.bytes(), why, MSG_DONTWAIT);
    shutdown(neighbour->socket.get(), SHUT_RDWR);
  }
  told_ = true;
  lock.unlock();
  ended_.notify_all();
}

}  // namespace sardine::group
