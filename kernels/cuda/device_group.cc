#include "kernels/cuda/device_group.h"

#include <algorithm>
#include <typeinfo>

#include "base/status.h"
#include "kernels/cuda/gather.h"
#include "kernels/cuda/gather_limits.h"
#include "kernels/cuda/nccl_communicators.h"

namespace sardine::kernels::gpu {
namespace {

// One call of NCCL.
struct Exchange {
  Launch::Kind kind = Launch::Kind::kGather;
  std::byte* own = nullptr;  // What this rank sends or receives.
  int64_t bytes = 0;
  // The rest is for a gather. If fewer bytes than that can be read, they go through the rank's part
  // of the result.
  int64_t readable = 0;
  std::byte* all = nullptr;  // Null for the step's scratch.

  bool operator==(const Exchange&) const = default;
};

class ExchangeLaunch final : public Launch {
 public:
  ExchangeLaunch(Communicators& communicators, const Exchange& exchange)
      : communicators_(communicators), exchange_(exchange) {}

  Kind kind() const override { return exchange_.kind; }

  cudaError_t Enqueue(const StepData& step, cudaStream_t stream) const override {
    if (kind() == Kind::kGather) {
      return Gather(exchange_.all != nullptr ? exchange_.all : step.scratch, stream);
    }
    const Nccl& nccl = communicators_.nccl();
    const int stage = communicators_.place().stage;
    const auto call = [&](Nccl::Communicator* stages) {
      return kind() == Kind::kSend
                 ? nccl.send(exchange_.own, exchange_.bytes, kBytes, stage + 1, stages, stream)
                 : nccl.receive(exchange_.own, exchange_.bytes, kBytes, stage - 1, stages, stream);
    };
    return communicators_.Call(Communicators::Among::kStages, "passing rows between stages", call);
  }

  bool SameAs(const Launch& other) const override {
    return typeid(other) == typeid(ExchangeLaunch) &&
           static_cast<const ExchangeLaunch&>(other).exchange_ == exchange_;
  }

  uint64_t Key() const override { return exchange_.bytes; }

 private:
  static constexpr Nccl::Type kBytes = Nccl::Type::kUint8;

  cudaError_t Gather(std::byte* all, cudaStream_t stream) const {
    std::byte* own = exchange_.own;
    if (exchange_.readable < exchange_.bytes) {
      own = all + communicators_.place().shard * exchange_.bytes;
      const cudaError_t error = exchange_.readable == 0
                                    ? cudaSuccess
                                    : cudaMemcpyAsync(own, exchange_.own, exchange_.readable,
                                                      cudaMemcpyDeviceToDevice, stream);
      if (error != cudaSuccess) return error;
    }
    const auto call = [&](Nccl::Communicator* shards) {
      return communicators_.nccl().all_gather(own, all, exchange_.bytes, kBytes, shards, stream);
    };
    return communicators_.Call(Communicators::Among::kShards, "gathering rows", call);
  }

  Communicators& communicators_;
  const Exchange exchange_;
};

int64_t BytesOfRows(const DeviceRows& rows, int count) {
  return int64_t{count} * PitchOf(rows.width) * SizeOf(rows.dtype);
}

}  // namespace

DeviceGroup::DeviceGroup(Context& context) : context_(context) {}

DeviceGroup::~DeviceGroup() { context_.Watch(nullptr); }

DeviceGroup::Listing DeviceGroup::List(const std::byte* block, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  blocks_[block] = bytes;
  return {block, [this](const std::byte* listed) {
            const std::scoped_lock withdrawing(mutex_);
            blocks_.erase(listed);
          }};
}

int64_t DeviceGroup::BytesLeftInBlock(const std::byte* from) {
  const std::scoped_lock lock(mutex_);
  const auto block = blocks_.lower_bound(from);
  SARDINE_CHECK(block != blocks_.end() && from - block->first < block->second);
  return block->second - (from - block->first);
}

absl::Status DeviceGroup::Lose(const absl::Status& why) const {
  if (link_ != nullptr) link_->Fail(why);
  return why;
}

absl::Status DeviceGroup::Join(Link& link) {
  SARDINE_CHECK(link_ == nullptr);
  link_ = &link;
  const absl::Status status = Connect(link);
  return status.ok() ? status : Lose(status);
}

absl::Status DeviceGroup::Connect(Link& link) {
  ASSIGN_OR_RETURN(const Nccl nccl, Nccl::Load());
  ASSIGN_OR_RETURN(communicators_, Communicators::Open(nccl, link, context_.device()));
  context_.Watch([this] { return communicators_->Check(); });
  absl::Status rehearsed = Rehearse();
  RETURN_IF_ERROR(communicators_->Check());
  return rehearsed;
}

// NCCL makes a connection, and takes its memory, at the first call that needs it, and it chooses
// its algorithm by size. This way a network that does not work fails the start, and not a step.
absl::Status DeviceGroup::Rehearse() {
  const GroupPlace& place = communicators_->place();
  ASSIGN_OR_RETURN(const Memory memory, context_.Allocate(Place::kDevice, kMostGatherBytes));
  const StepData step = {.scratch = memory.get()};
  const auto run = [&](const Exchange& exchange) {
    return context_.Call("connecting the GPUs", [&] {
      return ExchangeLaunch(*communicators_, exchange).Enqueue(step, context_.stream());
    });
  };
  for (int64_t bytes = kMostGatherBytes / place.shards; bytes >= 512; bytes /= 32) {
    RETURN_IF_ERROR(run({.bytes = bytes}));
    if (!place.first_stage()) RETURN_IF_ERROR(run({Launch::Kind::kReceive, step.scratch, bytes}));
    if (!place.last_stage()) RETURN_IF_ERROR(run({Launch::Kind::kSend, step.scratch, bytes}));
  }
  return context_.Wait();
}

// Each shard sends its rows as they lie, so nothing is packed. The parts of a single row are that
// row, if they have no padding.
void DeviceGroup::Gather(const GatherArgs& args, StepRunner& step) {
  SARDINE_CHECK(communicators_ != nullptr);
  const GroupPlace& place = communicators_->place();
  SARDINE_CHECK(std::ssize(args.shares) == place.shards && args.own.dtype == args.out.dtype);
  SARDINE_CHECK(args.own.width == args.shares[place.shard].size() &&
                args.out.width == args.shares.back().end);
  const auto add = [&](const Exchange& exchange) {
    step.Add(std::make_unique<ExchangeLaunch>(*communicators_, exchange));
  };
  const int widest = std::ranges::max(args.shares, {}, &Range::size).size();
  const bool even = widest * place.shards == args.out.width;
  const int rows = args.rows.most * args.rows_each;
  if (rows == 1 && even && widest == PitchOf(widest)) {
    const int64_t bytes = BytesOfRows(args.own, 1);
    add({.own = args.own.data, .bytes = bytes, .readable = bytes, .all = args.out.data});
    return;
  }

  JoinSharesArgs join = {args.out, args.rows, args.rows_each, {0, 1}, place.shards, widest};
  if (!even) join.shares = step.StageFixed(std::vector(args.shares.begin(), args.shares.end()));
  const auto piece_rows =
      static_cast<int>(std::max<int64_t>(kMostGatherBytes / (place.shards * join.PartBytes()), 1));
  const int64_t left = BytesLeftInBlock(args.own.data);
  for (int first = 0; first < rows; first += piece_rows) {
    join.piece = {first, std::min(rows, first + piece_rows)};
    const int64_t skipped = std::min(left, BytesOfRows(args.own, first));
    const int64_t bytes = join.PartBytes();
    step.ReserveScratch(place.shards * bytes);
    add({.own = args.own.data + skipped,
         .bytes = bytes,
         .readable = std::min(left - skipped, bytes)});
    step.Add(JoinShares(join));
  }
}

void DeviceGroup::SendOn(const DeviceRows& rows, int count, StepRunner& step) {
  SARDINE_CHECK(communicators_ != nullptr && !communicators_->place().last_stage());
  if (count == 0) return;
  const Exchange exchange = {Launch::Kind::kSend, rows.data, BytesOfRows(rows, count)};
  step.Add(std::make_unique<ExchangeLaunch>(*communicators_, exchange));
}

void DeviceGroup::ReceiveFromBefore(const DeviceRows& rows, int count, StepRunner& step) {
  SARDINE_CHECK(communicators_ != nullptr && !communicators_->place().first_stage());
  if (count == 0) return;
  const Exchange exchange = {Launch::Kind::kReceive, rows.data, BytesOfRows(rows, count)};
  step.Add(std::make_unique<ExchangeLaunch>(*communicators_, exchange));
}

}  // namespace sardine::kernels::gpu
