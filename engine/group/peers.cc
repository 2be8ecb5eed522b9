#include "engine/group/peers.h"

#include <algorithm>

namespace sardine::group {

absl::Status Peers::Check(const absl::Status& decoded) const {
  if (decoded.ok()) return decoded;
  link_->Fail(decoded);
  return link_->status();
}

absl::StatusOr<std::vector<std::string>> Peers::ExchangeBytes(std::string own) const {
  const int ranks = link_->place().ranks();
  std::vector<std::string> all;
  if (!leads()) {
    RETURN_IF_ERROR(link_->Post(0, Channel::kChanges, own));
    ASSIGN_OR_RETURN(const std::string message, link_->Take(0, Channel::kChanges));
    RETURN_IF_ERROR(Check(Decode(message, all)));
    if (std::ssize(all) != ranks) return Check(Invalid("the leader has miscounted the ranks"));
    return all;
  }
  all.push_back(std::move(own));
  for (int rank = 1; rank < ranks; ++rank) {
    ASSIGN_OR_RETURN(all.emplace_back(), link_->Take(rank, Channel::kChanges));
  }
  // A rank that has heard of a refusal may be gone already. The next call will tell.
  link_->PostToOthers(Channel::kChanges, Encode(all)).IgnoreError();
  return all;
}

absl::Status Peers::AllSucceed(const absl::Status& own) const {
  const absl::StatusOr<std::vector<absl::Status>> all = Exchange(own);
  RETURN_IF_ERROR(own);
  RETURN_IF_ERROR(all.status());
  for (size_t rank = 0; rank < all->size(); ++rank) {
    RETURN_IF_ERROR(Annotate((*all)[rank], Cat("rank ", rank)));
  }
  return absl::OkStatus();
}

absl::Status Peers::CheckSame(std::string_view what, const std::string& own) const {
  ASSIGN_OR_RETURN(const std::vector<std::string> all, Exchange(own));
  for (size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank] == all[0]) continue;
    return absl::FailedPreconditionError(Cat("ranks 0 and ", rank, " differ in ", what, ": ",
                                             Quote(all[0]), " and ", Quote(all[rank])));
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> Peers::Most(int64_t own) const {
  ASSIGN_OR_RETURN(const std::vector<int64_t> all, Exchange(own));
  return std::ranges::max(all);
}

absl::Status Peers::LeaderLast(absl::FunctionRef<void()> commit) const {
  if (!leads()) commit();
  RETURN_IF_ERROR(AllSucceed(absl::OkStatus()));
  if (leads()) commit();
  return absl::OkStatus();
}

}  // namespace sardine::group
