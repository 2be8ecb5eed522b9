// The input is a byte that says what the rest is: a step, a report, a change, or all that a
// neighbour writes to a rank's socket.
//
// A report or a change that is read must be written as the same bytes, and a step as bytes that are
// read and written the same again. A link must end, and say why in one line.
#include <sys/socket.h>

#include <array>

#include "engine/group/step_messages.h"
#include "engine/leader.h"
#include "tests/fuzz/fuzz.h"

namespace sardine {
namespace {

constexpr group::InsetShape kShape = {.hidden = 2, .depth = 2, .most_tokens = 64};

// Without its insets, whose vectors may be those of other rows than its own.
std::string Rewritten(group::StepMessage step) {
  for (const kernels::Conditioning& read : step.conditionings) {
    step.batch.conditionings.push_back(
        std::make_shared<kernels::Conditioning>(kernels::Conditioning{.variant = read.variant}));
  }
  step.batch.cu_seqlens.assign(step.conditionings.size() + 1, 0);
  return group::EncodeStep(step.batch, step.requests, kShape.hidden);
}

void FuzzStep(std::string_view bytes) {
  const absl::StatusOr<group::StepMessage> step = group::DecodeStep(bytes, kShape);
  CheckRefusal(step.status());
  if (!step.ok() || step->released != 0) return;
  for (const kernels::Conditioning& conditioning : step->conditionings) {
    for (const kernels::Inset& inset : conditioning.insets) {
      FUZZ_CHECK(inset.start >= 0 && inset.positions().end <= kShape.most_tokens, inset.start);
    }
  }
  const std::string written = Rewritten(*step);
  const absl::StatusOr<group::StepMessage> again = group::DecodeStep(written, kShape);
  FUZZ_CHECK(again.ok() && Rewritten(*again) == written, written.size());
}

void FuzzFrames(std::string_view bytes) {
  std::array<int, 2> ends = {};
  SARDINE_CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0);
  const Descriptor theirs(ends[1]);
  SARDINE_CHECK(send(theirs.get(), bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  shutdown(theirs.get(), SHUT_WR);
  group::SocketLink link({{.shards = 3}, 3});
  link.Connect(1, Descriptor(ends[0]));
  size_t taken = 0;
  absl::StatusOr<std::string> message;
  while ((message = link.Take(1, group::Channel::kSteps)).ok()) taken += message->size();
  const std::string why(message.status().message());
  FUZZ_CHECK(taken <= bytes.size() && absl::IsUnavailable(message.status()), why);
  FUZZ_CHECK(why == group::Printable(why), why);
}

}  // namespace

void FuzzOne(std::string_view input) {
  if (input.empty()) return;
  const int kind = static_cast<uint8_t>(input[0]) % 4;
  const std::string_view bytes = input.substr(1);
  if (kind == 0) return FuzzStep(bytes);
  if (kind == 1) return FuzzFrames(bytes);
  if (kind == 2) {
    const absl::StatusOr<kernels::ModelOutput> report = group::DecodeReport(bytes);
    CheckRefusal(report.status());
    FUZZ_CHECK(!report.ok() || group::EncodeReport(*report) == bytes, bytes.size());
    return;
  }
  const absl::StatusOr<engine::Change> change = engine::Change::Decode(bytes);
  CheckRefusal(change.status());
  FUZZ_CHECK(!change.ok() || change->Encode() == bytes, bytes.size());
}

}  // namespace sardine
