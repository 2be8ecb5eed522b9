#include "engine/vision/encoder.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include <openssl/evp.h>

#include "base/error_details.h"
#include "base/out_of_memory.h"
#include "engine/model/weight_survey.h"
#include "engine/vision/pacer.h"
#include "engine/vision/picture_queue.h"

namespace sardine::vision {
namespace {

constexpr int kDecoders = 2;
// Nobody says when a request ends or lets go of its vectors, so an idle tower looks this often.
constexpr std::chrono::milliseconds kLookEvery(10);

// What follows from the config and the options.
struct TowerPlan {
  TowerConfig config;
  std::vector<int32_t> lanes;  // The most patches of a view in each, rising.
  int64_t tenant_bytes = 0;
};

absl::StatusOr<TowerPlan> PlanTower(const Json& json, const Processor& processor,
                                    const EncoderOptions& options) {
  TowerPlan plan;
  ASSIGN_OR_RETURN(plan.config, ReadTowerConfig(json, options.hidden));
  const TowerConfig& config = plan.config;
  const int64_t each = config.token_patches();
  if (processor.format().side != config.patch.side ||
      processor.MostPatches() != processor.MostViewTokens() * each) {
    return Invalid(json["vision_config"].Where(), " has patches of ", config.patch.side,
                   " pixels and tokens of ", each, " patches, and the model's processor has ",
                   processor.format().side, " and ",
                   processor.MostPatches() / processor.MostViewTokens());
  }
  plan.lanes = {static_cast<int32_t>(std::min(processor.MostViewTokens(), options.context) * each)};
  while (plan.lanes.back() > kChunkRows) {
    plan.lanes.push_back(std::max(plan.lanes.back() / 4, kChunkRows));
  }
  std::ranges::reverse(plan.lanes);
  plan.tenant_bytes = std::max(options.cache_bytes,
                               options.context * config.TokenFloats() * int64_t{sizeof(float)});
  return plan;
}

// All but the names, which follow from the family, and floats by their bits.
std::string ShapeOf(const TowerConfig& c) {
  std::string shape;
  const auto add = [&shape](auto... values) {
    ((shape += Cat(std::bit_cast<uint64_t>(static_cast<double>(values)), " ")), ...);
  };
  const auto add_norm = [&add](const model::NormConfig& norm) {
    add(norm.epsilon, norm.centered, norm.bias, norm.adds_one);
  };
  add(c.width, c.intermediate, c.layers, c.heads, c.kv_heads, c.head_dim, c.attention_scale,
      static_cast<int>(c.activation), c.gated(), c.bias, c.clipped, c.hidden);
  add_norm(c.norms);
  add(c.patch.side, c.patch.frames, c.patch.channels_last, c.patch.centered, c.patch.bias);
  add(static_cast<int>(c.positions.kind), c.positions.side, static_cast<int>(c.rotation), c.theta,
      c.merge, c.window, c.windowed.size());
  for (const bool windowed : c.windowed) add(windowed);
  for (const MergerConfig& merger : c.mergers) {
    add(merger.after_layer, merger.pools, merger.scale, merger.standardization[0].empty(),
        merger.hidden.empty(), merger.bias, merger.patch_norm.has_value(),
        merger.token_norm.has_value());
    if (merger.patch_norm) add_norm(merger.patch_norm->config);
    if (merger.token_norm) add_norm(merger.token_norm->config);
  }
  return shape;
}

std::string KeyOf(std::string_view file, uint64_t scope) {
  std::array<unsigned char, kDigestBytes> digest = {};
  SARDINE_CHECK(
      EVP_Digest(file.data(), file.size(), digest.data(), nullptr, EVP_sha256(), nullptr) == 1);
  return Cat(std::string(digest.begin(), digest.end()), scope);
}

void Reply(const QueuedRequests& requests) {
  for (const auto& queued : requests) queued->request.done(std::move(queued->reply));
}

class TowerEncoder final : public Encoder {
 public:
  TowerEncoder(TowerPlan plan, const Processor& processor, kernels::Backend& backend,
               EncoderOptions options)
      : plan_(std::move(plan)),
        processor_(processor),
        backend_(backend),
        options_(std::move(options)),
        queue_(plan_.config, plan_.lanes, options_.cache_bytes, plan_.tenant_bytes) {
    for (const int32_t patches : plan_.lanes) {
      device_->lanes.push_back({PackMemory(plan_.config, patches, options_.kv_dtype)});
    }
  }

  ~TowerEncoder() override {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    wake_.notify_all();
    for (std::thread& thread : threads_) thread.join();
    for (const auto& queued : queue_.Requests()) {
      queued->request.done(absl::UnavailableError("the model's vision tower has been unloaded"));
    }
    options_.take_turn([this] { device_.reset(); });
  }

  absl::Status Start(model::Tensors& tensors, kernels::WeightStore& store) {
    TowerWeights& weights = device_->weights;
    RETURN_IF_ERROR(LoadTowerWeights(plan_.config, tensors, store, options_.quantization, weights));
    ASSIGN_OR_RETURN(positions_, ReadPositions(plan_.config, weights));
    weights.position_sources.clear();
    // The rest is allocated when it is first used, but a shape that the device lacks shows now.
    absl::Status status;
    options_.take_turn(
        [&] { status = backend_.AllocateKv(device_->lanes[0].memory.shape(), 1).status(); });
    RETURN_IF_ERROR(Annotate(status, "the vision tower"));
    threads_.emplace_back([this] { RunTower(); });
    for (int i = 0; i < kDecoders; ++i) threads_.emplace_back([this] { RunDecoder(); });
    return absl::OkStatus();
  }

  void Encode(EncodeRequest request) override {
    const MustAllocate must_allocate;
    if (const absl::Status status = Check(request); !status.ok()) return request.done(status);
    auto queued = std::make_shared<QueuedRequest>(QueuedRequest{std::move(request)});
    for (const Picture& picture : queued->request.pictures) {
      queued->keys.push_back(KeyOf(*picture.file, queued->request.cache_scope));
    }
    std::unique_lock lock(mutex_);
    queue_.Add(std::move(queued));
    const QueuedRequests replies = queue_.Settle();
    lock.unlock();
    wake_.notify_all();
    Reply(replies);
  }

  void ClearCache(std::optional<uint64_t> tenant) override {
    const std::lock_guard lock(mutex_);
    queue_.ClearCache(tenant);
  }

  EncoderStats Stats() const override {
    const std::lock_guard lock(mutex_);
    EncoderStats stats = queue_.Stats();
    stats.parts = parts_;
    return stats;
  }

 private:
  struct Lane {
    PackMemory memory;
    std::unique_ptr<Pack> pack;
    std::vector<std::shared_ptr<Encoding>> pictures;  // For each of its views.
    absl::Status status;                              // Of its last part.
  };

  // Whatever holds the backend's handles. Only the tower's thread uses it.
  struct Device {
    Device(const TowerConfig& config, kernels::Backend& backend)
        : tower(config, weights, backend) {}

    TowerWeights weights;
    Tower tower;
    std::vector<Lane> lanes;
  };

  absl::Status Check(const EncodeRequest& request) const {
    const TowerConfig& config = plan_.config;
    const bool by_axis = config.positions.kind == PositionConfig::Kind::kByAxis;
    int64_t tokens = 0;
    for (const Picture& picture : request.pictures) {
      const Field name = Field::AsSent(picture.field);
      SARDINE_CHECK(!picture.layout.views.empty());
      for (const View& view : picture.layout.views) {
        tokens += view.tokens();
        if (tokens > options_.context) {
          return WithKind(ErrorKind::kContextLength,
                          InvalidField(name, " takes the images past the model's context of ",
                                       options_.context, " tokens"));
        }
        if (view.tokens() == 0 || view.patches() > plan_.lanes.back() ||
            view.rows != view.token_rows * config.merge ||
            view.columns != view.token_columns * config.merge ||
            (by_axis && std::max(view.rows, view.columns) > config.positions.side)) {
          return InvalidField(name, " has ", view.columns, " by ", view.rows,
                              " patches, which the model's vision tower cannot take");
        }
      }
    }
    return absl::OkStatus();
  }

  // Its errors go on from the picture's name, unless the server is out of memory.
  absl::StatusOr<std::vector<image::Rgb>> Cut(const std::string& file,
                                              std::span<const View> views) const {
    ASSIGN_OR_RETURN(std::vector<image::Rgb> pixels,
                     CatchOutOfMemory([&] { return processor_.Cut(file); }));
    const auto covers = [side = plan_.config.patch.side](const image::Rgb& rgb, const View& view) {
      return rgb.size.height / side == view.rows && rgb.size.width / side == view.columns;
    };
    if (std::ranges::equal(pixels, views, covers)) return pixels;
    return Invalid("does not have the size that it declares");
  }

  void RunDecoder() {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      const std::shared_ptr<Encoding> picture = queue_.TakeToDecode();
      if (picture == nullptr) {
        wake_.wait(lock);
        continue;
      }
      const std::shared_ptr<const std::string> file = picture->file;
      lock.unlock();
      absl::StatusOr<std::vector<image::Rgb>> pixels = Cut(*file, picture->views);
      lock.lock();
      if (pixels.ok()) {
        queue_.Decoded(*picture, *std::move(pixels));
      } else {
        queue_.Fail(*picture, pixels.status(), /*follows_name=*/!IsBusy(pixels.status()));
      }
      wake_.notify_all();
    }
  }

  // Lanes that have packs take turns, a part each.
  void RunTower() {
    std::vector<Lane>& lanes = device_->lanes;
    for (size_t last = 0; Tend();) {
      for (size_t step = 1; step <= lanes.size(); ++step) {
        const size_t next = (last + step) % lanes.size();
        if (lanes[next].pack == nullptr) continue;
        options_.take_turn([&] { lanes[next].status = RunPart(lanes[next]); });
        ++parts_;
        last = next;
        break;
      }
    }
  }

  // All that the tower's thread does between parts, including a wait if it has no pack. False once
  // it must stop.
  bool Tend() {
    std::unique_lock lock(mutex_);
    QueuedRequests requests = queue_.Requests();
    QueuedRequests started = queue_.TakeStarted();
    lock.unlock();
    for (const auto& queued : std::exchange(started, {})) {
      if (queued->request.started != nullptr) queued->request.started();
    }
    std::erase_if(requests, [](const auto& queued) {
      return queued->request.ended == nullptr || !queued->request.ended();
    });
    lock.lock();
    for (const auto& queued : requests) queue_.End(queued);
    bool busy = false;
    for (int i = 0; i < std::ssize(device_->lanes); ++i) busy |= TendLane(i);
    const QueuedRequests replies = queue_.Settle();
    if (!queue_.empty()) wake_.notify_all();
    if (!busy && replies.empty() && requests.empty() && !stopping_) {
      if (queue_.empty() && !queue_.IsOverfull()) {
        wake_.wait(lock);
      } else {
        wake_.wait_for(lock, kLookEvery);
      }
    }
    const bool goes_on = !stopping_;
    lock.unlock();
    Reply(replies);
    return goes_on;
  }

  // Whether it has a pack afterwards.
  bool TendLane(int index) {
    Lane& lane = device_->lanes[index];
    for (size_t i = 0; i < lane.pictures.size(); ++i) {
      Encoding& picture = *lane.pictures[i];
      if (!lane.status.ok()) queue_.Fail(picture, lane.status, /*follows_name=*/false);
      if (lane.pack->Overflowed(i)) {
        queue_.Fail(picture,
                    absl::InternalError("gives numbers that are not finite in the vision tower"),
                    /*follows_name=*/true);
      }
    }
    for (size_t i = 0; i < lane.pictures.size(); ++i) {
      if (lane.pictures[i]->state == Encoding::State::kFailed) lane.pack->Drop(i);
    }
    if (lane.pack != nullptr && !lane.pack->done()) return true;
    for (const auto& picture : lane.pictures) queue_.ViewDone(*picture);
    PackOrder order = queue_.TakePack(index);
    lane.pictures = std::move(order.pictures);
    lane.status = absl::OkStatus();
    lane.pack = nullptr;
    if (lane.pictures.empty()) return false;
    const PackInputs inputs = {plan_.config, positions_, processor_.format().levels};
    lane.pack = std::make_unique<Pack>(inputs, std::move(order.views));
    return true;
  }

  // One step, and then as many as fit in the part.
  absl::Status RunPart(Lane& lane) {
    using Clock = std::chrono::steady_clock;
    RETURN_IF_ERROR(device_->tower.Allocate());
    RETURN_IF_ERROR(lane.memory.Allocate(backend_));
    double left = options_.part_seconds;
    for (bool first = true; !lane.pack->done(); first = false) {
      const Pack::Work work = lane.pack->Next();
      const int32_t most = pacer_.RowsFor(work, options_.part_seconds);
      if (!first && pacer_.Seconds(work, most) >= left) break;
      const Clock::time_point start = Clock::now();
      ASSIGN_OR_RETURN(const int32_t rows, lane.pack->Step(device_->tower, lane.memory, most));
      const double seconds = std::chrono::duration<double>(Clock::now() - start).count();
      pacer_.Record(work, rows, seconds);
      left -= seconds;
    }
    return absl::OkStatus();
  }

  const TowerPlan plan_;
  const Processor& processor_;
  kernels::Backend& backend_;
  const EncoderOptions options_;
  PositionTable positions_;
  std::unique_ptr<Device> device_ = std::make_unique<Device>(plan_.config, backend_);
  Pacer pacer_;
  std::atomic<int64_t> parts_ = 0;

  mutable std::mutex mutex_;  // Guards the next two, and all that changes in an Encoding.
  PictureQueue queue_;
  bool stopping_ = false;
  std::condition_variable wake_;
  std::vector<std::thread> threads_;
};

}  // namespace

absl::StatusOr<EncoderNeeds> Encoder::Survey(const Json& config, const Processor& processor,
                                             model::Tensors& tensors,
                                             const kernels::Backend& backend,
                                             const EncoderOptions& options) {
  ASSIGN_OR_RETURN(const TowerPlan plan, PlanTower(config, processor, options));
  const TowerConfig& tower = plan.config;
  model::CountingStore store;
  TowerWeights weights;
  RETURN_IF_ERROR(LoadTowerWeights(tower, tensors, store, options.quantization, weights));
  // The backend keeps a product's inputs once more, rounded or in another order.
  const int64_t widest = std::max({tower.intermediate, tower.width, tower.patch.inputs()});
  int64_t work_bytes = Tower::WorkBytes(tower, backend.OperandType()) +
                       kChunkRows * widest * SizeOf(backend.OperandType());
  for (const int32_t patches : plan.lanes) {
    work_bytes += PackMemory(tower, patches, options.kv_dtype).Bytes(backend);
  }
  return EncoderNeeds{.weight_bytes = store.bytes(),
                      .work_bytes = work_bytes,
                      .cache_bytes = options.cache_bytes + PositionBytes(weights),
                      .shape = ShapeOf(tower)};
}

absl::StatusOr<std::unique_ptr<Encoder>> Encoder::Load(
    const Json& config, const Processor& processor, model::Tensors& tensors,
    kernels::WeightStore& store, kernels::Backend& backend, const EncoderOptions& options) {
  ASSIGN_OR_RETURN(TowerPlan plan, PlanTower(config, processor, options));
  auto encoder = std::make_unique<TowerEncoder>(std::move(plan), processor, backend, options);
  RETURN_IF_ERROR(encoder->Start(tensors, store));
  return encoder;
}

}  // namespace sardine::vision
