#include "engine/node_reads.h"

#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"

namespace sardine::engine {
namespace {

std::string StampsOf(const model::TensorTable& table) {
  std::set<std::string> stamps;
  for (const auto& [name, tensor] : table.index()) stamps.insert(tensor.file->stamp());
  return absl::StrJoin(stamps, ",");
}

}  // namespace

model::ReadShare ReadShareOf(const group::Peers& peers) {
  if (peers.link() == nullptr) return {};
  const int ranks = peers.link()->ranks_per_node();
  return {peers.link()->place().rank() % ranks, ranks};
}

absl::StatusOr<std::string> DigestOnNode(const model::TensorTable& table,
                                         const group::Peers& peers) {
  if (peers.link() == nullptr) return table.Digest();
  const model::ReadShare share = ReadShareOf(peers);
  absl::StatusOr<std::vector<uint64_t>> hashes = table.Hashes(share);
  RETURN_IF_ERROR(peers.AllSucceed(hashes.status()));
  ASSIGN_OR_RETURN(const auto all, peers.Exchange(std::pair(StampsOf(table), *hashes)));
  const int own = peers.link()->place().rank();
  for (int rank = 0; rank < std::ssize(all); ++rank) {
    const auto& [stamps, theirs] = all[rank];
    const int first = rank - rank % share.readers;
    if (stamps != all[first].first || theirs.size() != all[first].second.size()) {
      return absl::FailedPreconditionError(Cat("ranks ", first, " and ", rank, " have opened ",
                                               "different files: the weights changed meanwhile"));
    }
    if (rank == own || first != own - share.reader) continue;
    for (size_t i = 0; i < theirs.size() && i < hashes->size(); ++i) (*hashes)[i] += theirs[i];
  }
  return table.Digest(*hashes);
}

}  // namespace sardine::engine
