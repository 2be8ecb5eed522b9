#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/group/message.h"
#include "engine/group/socket_link.h"

namespace sardine::group {

// How ranks agree. All run the same code to load and to change a model, and decide only by what
// these calls give, which is the same for all. Each must make the same calls in the same order, one
// at a time. A process that is alone agrees with itself.
class Peers {
 public:
  // `link` is null for none, and must outlive it.
  explicit Peers(SocketLink* link = nullptr) : link_(link) {}

  SocketLink* link() const { return link_; }
  bool leads() const { return link_ == nullptr || link_->place().rank() == 0; }

  // Each rank's value, by rank.
  template <typename T>
  absl::StatusOr<std::vector<T>> Exchange(const T& own) const {
    if (link_ == nullptr) return std::vector<T>{own};
    ASSIGN_OR_RETURN(const std::vector<std::string> messages, ExchangeBytes(Encode(own)));
    std::vector<T> all(messages.size());
    for (size_t i = 0; i < all.size(); ++i) RETURN_IF_ERROR(Check(Decode(messages[i], all[i])));
    return all;
  }

  // Fails if any rank's has: with its own error, or else with the first other.
  absl::Status AllSucceed(const absl::Status& own) const;
  // `what` goes on from "they differ in".
  absl::Status CheckSame(std::string_view what, const std::string& own) const;
  absl::StatusOr<int64_t> Most(int64_t own) const;

  // The leader does it once all others have, so that no step can find them behind it.
  absl::Status LeaderLast(absl::FunctionRef<void()> commit) const;

 private:
  absl::StatusOr<std::vector<std::string>> ExchangeBytes(std::string own) const;
  absl::Status Check(const absl::Status& decoded) const;

  SocketLink* link_;
};

}  // namespace sardine::group
