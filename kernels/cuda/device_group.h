#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "kernels/cuda/device_rows.h"
#include "kernels/cuda/step_runner.h"
#include "kernels/group.h"

namespace sardine::kernels::gpu {

class Communicators;

struct GatherArgs {
  DeviceRows own;
  std::span<const Range> shares;
  DeviceRows out;
  RowCount rows;
  int rows_each = 1;  // Of `own` and `out`, for each of `rows`.
};

// Moves rows between the GPUs of a group, over NCCL. It must outlive the step's graphs.
class DeviceGroup {
 public:
  // Withdraws a block when it is destroyed.
  using Listing = std::shared_ptr<const void>;

  explicit DeviceGroup(Context& context);
  ~DeviceGroup();

  // A gather sends whole buckets in equal parts, and so may read past its rows. Those must be in a
  // block that is listed here, which tells how far it can. Thread-safe.
  Listing List(const std::byte* block, int64_t bytes);

  // For a failure that leaves the other ranks waiting, if there are any. Gives it back.
  // Thread-safe.
  absl::Status Lose(const absl::Status& why) const;

  // The rest is as Backend's. If the group fails, the context is lost.
  absl::Status Join(Link& link);
  void Gather(const GatherArgs& args, StepRunner& step);
  void SendOn(const DeviceRows& rows, int count, StepRunner& step);
  void ReceiveFromBefore(const DeviceRows& rows, int count, StepRunner& step);

 private:
  absl::Status Connect(Link& link);
  absl::Status Rehearse();
  int64_t BytesLeftInBlock(const std::byte* from);

  Context& context_;
  Link* link_ = nullptr;  // These two are null until Join.
  std::unique_ptr<Communicators> communicators_;

  std::mutex mutex_;
  std::map<const std::byte*, int64_t, std::greater<>> blocks_;
};

}  // namespace sardine::kernels::gpu
