// Turns pictures into the vectors that stand for them in a prompt. The tower runs a short part at a
// time between the model's steps, and its results are cached.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/json.h"
#include "engine/model/formats/tensors.h"
#include "engine/vision/processor.h"
#include "kernels/backend.h"
#include "kernels/conditioning.h"
#include "kernels/device_turn.h"

namespace sardine::vision {

// A picture whose size has been checked, and which is not decoded yet.
struct Picture {
  std::shared_ptr<const std::string> file;
  Layout layout;
  std::string field;  // Where the request has it, for errors.
};

struct EncodeRequest {
  std::vector<Picture> pictures;
  uint64_t tenant = 0;       // Tenants take turns.
  uint64_t cache_scope = 0;  // It finds only the pictures of its own scope.
  // Asked now and then, on any thread. Once it is true, the work may be dropped with no reply.
  std::function<bool()> ended;
  // Called at most once, on any thread, when its wait is over and one of its pictures is being
  // worked on. It may be null, and must not block.
  std::function<void()> started;
  // Gets an inset for each view, in order, with its `start` still 0. On any thread, the caller's
  // included. It must not block.
  std::function<void(absl::StatusOr<std::vector<kernels::Inset>>)> done;
};

struct EncoderOptions {
  kernels::Quantization quantization = kernels::Quantization::kNone;  // Of the tower's matrices.
  DType kv_dtype = DType::kF32;
  int32_t hidden = 0;   // The language model's.
  int32_t context = 0;  // No prompt has more tokens.
  // Vectors that are not in use are evicted while all together take more. Each tenant may have as
  // much in use, or what one prompt can need if that is more.
  int64_t cache_bytes = 0;
  double part_seconds = 0.05;  // How long one turn on the device should take.
  kernels::DeviceTurn take_turn;
};

struct EncoderStats {
  int64_t encoded = 0;  // Pictures, since the start.
  int64_t hits = 0;
  int64_t parts = 0;
  int64_t cached_bytes = 0;
};

// What the tower of one version of the weights takes.
struct EncoderNeeds {
  int64_t weight_bytes = 0;
  int64_t work_bytes = 0;   // On the device.
  int64_t cache_bytes = 0;  // On the heap, while no vector is in use.
  std::string shape;        // Equal only for towers that are alike in all but their weights.
};

// Thread-safe.
class Encoder {
 public:
  // `config` is the model's config.json. It reads no matrix, and finds all that the headers can
  // show to be wrong.
  static absl::StatusOr<EncoderNeeds> Survey(const Json& config, const Processor& processor,
                                             model::Tensors& tensors,
                                             const kernels::Backend& backend,
                                             const EncoderOptions& options);
  // The weights go through `store`, which takes its own turns. The processor and the backend must
  // outlive the encoder. Destroying it waits for its threads and takes a turn to free its memory.
  static absl::StatusOr<std::unique_ptr<Encoder>> Load(
      const Json& config, const Processor& processor, model::Tensors& tensors,
      kernels::WeightStore& store, kernels::Backend& backend, const EncoderOptions& options);

  virtual ~Encoder() = default;

  // It hashes the files on the caller's thread, and decodes and encodes on its own.
  virtual void Encode(EncodeRequest request) = 0;
  // Of one tenant, or of all. Vectors that are in use stay with their users.
  virtual void ClearCache(std::optional<uint64_t> tenant) = 0;
  void ClearCache() { ClearCache(std::nullopt); }
  virtual EncoderStats Stats() const = 0;
};

}  // namespace sardine::vision
