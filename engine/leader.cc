#include "engine/leader.h"

#include <algorithm>
#include <new>
#include <utility>

#include "base/counted_heap.h"
#include "engine/group/message.h"
#include "engine/group/step_messages.h"

namespace sardine::engine {
namespace {

// The other ranks are in the middle of the same work, and would go on with our next in its place.
template <typename Work>
auto OrLoseGroup(group::SocketLink& link, const Work& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    const MustAllocate must_allocate;
    link.Fail(Exhausted("it is out of memory"));
    return link.status();
  }
}

class LeadingWeights final : public LiveWeights {
 public:
  LeadingWeights(LiveWeights& own, group::SocketLink& link) : own_(own), link_(link) {}

  absl::StatusOr<std::shared_ptr<const Variant>> Current(std::string_view adapter) const override {
    return own_.Current(adapter);
  }
  WeightsStatus Status() const override { return own_.Status(); }

  absl::Status LoadAdapter(const std::string& name, const std::filesystem::path& folder,
                           bool replace) override {
    return Lead({.kind = Change::kLoadAdapter, .name = name, .path = folder, .replace = replace});
  }
  absl::Status UnloadAdapter(const std::string& name) override {
    return Lead({.kind = Change::kUnloadAdapter, .name = name});
  }
  absl::Status Replace(const std::filesystem::path& path, std::string weight_version,
                       const std::function<void()>& drain) override {
    return Lead({.kind = Change::kReplace, .name = std::move(weight_version), .path = path}, drain);
  }
  absl::Status Sleep(int level) override { return Lead({.kind = Change::kSleep, .level = level}); }
  absl::Status Wake(bool weights, bool cache) override {
    return Lead({.kind = Change::kWake, .weights = weights, .cache = cache});
  }

 private:
  absl::Status Lead(const Change& change, const std::function<void()>& drain = nullptr) {
    return OrLoseGroup(link_, [&]() -> absl::Status {
      RETURN_IF_ERROR(link_.PostToOthers(group::Channel::kChanges, change.Encode()));
      return change.ApplyTo(own_, drain);
    });
  }

  LiveWeights& own_;
  group::SocketLink& link_;
};

// The last stage has the draws and the vectors, and any rank's keys may have overflowed.
StepModel::Result WithReports(StepModel::Result own, group::SocketLink& link) {
  ASSIGN_OR_RETURN(kernels::ModelOutput all, std::move(own));
  const kernels::GroupPlace place = link.place();
  for (int rank = 1; rank < place.ranks(); ++rank) {
    ASSIGN_OR_RETURN(const std::string message, link.Take(rank, group::Channel::kSteps));
    ASSIGN_OR_RETURN(kernels::ModelOutput report, group::DecodeReport(message));
    all.overflowed.insert(all.overflowed.end(), report.overflowed.begin(), report.overflowed.end());
    if (rank != place.RankOf(place.stages - 1, 0)) continue;
    all.sampled = std::move(report.sampled);
    all.vectors = std::move(report.vectors);
  }
  std::ranges::sort(all.overflowed);
  all.overflowed.erase(std::ranges::unique(all.overflowed).begin(), all.overflowed.end());
  return all;
}

}  // namespace

std::string Change::Encode() const {
  return group::Encode(kind, name, path, level, replace, weights, cache);
}

absl::StatusOr<Change> Change::Decode(std::string_view bytes) {
  Change own;
  RETURN_IF_ERROR(group::Decode(bytes, own.kind, own.name, own.path, own.level, own.replace,
                                own.weights, own.cache));
  if (own.kind > kWake) return Invalid("the leader asks for an unknown change");
  return own;
}

absl::Status Change::ApplyTo(LiveWeights& own, const std::function<void()>& drain) const {
  if (kind == kLoadAdapter) return own.LoadAdapter(name, path, replace);
  if (kind == kUnloadAdapter) return own.UnloadAdapter(name);
  if (kind == kReplace) return own.Replace(path, name, drain);
  return kind == kSleep ? own.Sleep(level) : own.Wake(weights, cache);
}

std::unique_ptr<LiveWeights> LeadChanges(LiveWeights& own, group::SocketLink& link) {
  link.EndStartUp();
  return std::make_unique<LeadingWeights>(own, link);
}

StepModel LeadSteps(StepModel own, int hidden, group::SocketLink& link) {
  const auto finish = [&link](const kernels::PendingOutput& output) -> StepModel::Result {
    StepModel::Result result = OrLoseGroup(link, [&] { return WithReports(output(), link); });
    link.EndStep();
    if (!result.ok()) link.Fail(result.status());
    RETURN_IF_ERROR(link.status());  // The reports may be those of a step that failed before.
    return result;
  };
  own.start = [start = std::move(own.start), finish, hidden, &link](const kernels::Batch& batch,
                                                                    StepModel::Requests requests) {
    link.BeginStep();
    auto started = OrLoseGroup(link, [&]() -> absl::StatusOr<kernels::PendingOutput> {
      RETURN_IF_ERROR(
          link.PostToOthers(group::Channel::kSteps, group::EncodeStep(batch, requests, hidden)));
      return std::bind_front(finish, start(batch, requests));
    });
    return started.ok() ? *std::move(started) : StepModel::Ended(started.status());
  };
  return own;
}

}  // namespace sardine::engine
