#include "engine/served_weights.h"

#include <malloc.h>

#include <future>
#include <utility>

#include "base/counted_heap.h"
#include "base/status.h"
#include "engine/group/step_messages.h"
#include "engine/split_step.h"
#include "engine/step_model.h"

namespace sardine::engine {
namespace {

absl::Status NoRoom(std::string_view what, int64_t bytes, int64_t left, std::string_view flags) {
  return Exhausted("not enough memory: ", what, " ", MiB(bytes), ", and ", left >> 20,
                   " MiB are available; see ", flags);
}

absl::Status NoSuchAdapter(std::string_view name) {
  return absl::NotFoundError(Cat("no adapter ", Quote(name), " is loaded"));
}

}  // namespace

ServedWeights::ServedWeights(VersionLoader loader, const Candidate& first, int64_t adapter_bytes,
                             const std::shared_ptr<SpareMemory>& spare)
    : loader_(std::move(loader)),
      version_memory_(loader_.BytesOf(first), spare),
      adapter_memory_(adapter_bytes, spare) {
  status_.has_weights = status_.has_cache = false;
}

ServedWeights::~ServedWeights() {
  current_.reset();
  adapters_.clear();
  Release(kEverySerial);
  std::promise<void> done;
  freeing_->Post([&] { done.set_value(); });
  done.get_future().wait();
  freeing_->Stop();
  take_turn()([this] {
    drafter_.reset();
    pool_.reset();
  });
}

template <typename T>
std::shared_ptr<T> ServedWeights::FreedLater(T* object, uint32_t serial,
                                             std::function<void()> free) {
  if (group::SocketLink* link = peers().link(); link != nullptr && peers().leads()) {
    free = [link, serial, own = std::move(free)] {
      link->PostToOthers(group::Channel::kSteps, group::EncodeRelease(serial)).IgnoreError();
      own();
    };
  }
  return {object, [queue = freeing_, free = std::move(free)](T* /*object*/) mutable {
            const MustAllocate must_allocate;
            queue->Post(std::move(free));
          }};
}

absl::StatusOr<const Version*> ServedWeights::Start(Candidate first,
                                                    const std::filesystem::path& path,
                                                    std::unique_ptr<drafters::Drafter> drafter,
                                                    std::function<void(int64_t)> on_bytes) {
  drafter_ = std::move(drafter);
  ASSIGN_OR_RETURN(const std::shared_ptr<Version> version,
                   Load(std::move(first), std::move(on_bytes)));
  pool_shape_ = version->model->pool_shape();
  RETURN_IF_ERROR(Publish(version, path, ""));
  RETURN_IF_ERROR(AllocateCache());
  return version.get();
}

// Only a batch that names its weights keeps them loaded until its step has ended.
bool ServedWeights::RunsAhead(const kernels::Batch& batch) const {
  return loader_.served().backend.RunsAhead() && drafter_ == nullptr &&
         loader_.served().info.config.place.stages == 1 &&
         OnlyVersion(batch).value_or(nullptr) != nullptr;
}

kernels::PendingOutput ServedWeights::StartStep(
    const kernels::Batch& batch, std::span<const kernels::SamplingRequest> requests) {
  if (!RunsAhead(batch)) return StepModel::Ended(Forward(batch, requests));
  return static_cast<Version*>(OnlyVersion(batch).value_or(nullptr))->model->Start(batch, requests);
}

absl::StatusOr<kernels::ModelOutput> ServedWeights::Forward(
    const kernels::Batch& batch, std::span<const kernels::SamplingRequest> requests) {
  return ForwardByVersion(
      batch, requests,
      [this](
          void* weights, const kernels::Batch& part,
          std::span<const kernels::SamplingRequest> own) -> absl::StatusOr<kernels::ModelOutput> {
        std::shared_ptr<const Variant> current;
        if (weights == nullptr) {
          ASSIGN_OR_RETURN(current, Current(""));
          weights = current->conditioning.weights.get();
        }
        model::Model& model = *static_cast<Version*>(weights)->model;
        return drafter_ != nullptr ? drafter_->Forward(model, part, own) : model.Forward(part, own);
      });
}

absl::StatusOr<std::shared_ptr<const Variant>> ServedWeights::Current(
    std::string_view adapter) const {
  const std::scoped_lock lock(mutex_);
  const auto found = adapters_.find(adapter);
  if (!adapter.empty() && found == adapters_.end()) return NoSuchAdapter(adapter);
  if (!status_.awake()) return absl::UnavailableError("the model is asleep");
  auto variant = std::make_shared<Variant>(
      Variant{.fingerprint = status_.fingerprint,
              .identity = identity_,
              .weight_version = status_.weight_version,
              .conditioning = {.variant = uint64_t{current_->serial} << 32, .weights = current_},
              .pictures = current_->pictures.get()});
  if (adapter.empty()) return variant;
  const LoadedAdapter& own = found->second;
  variant->fingerprint = own.info.fingerprint;
  variant->identity = own.info.identity;
  variant->conditioning.variant |= own.serial;
  variant->conditioning.adapter = own.adapter;
  return variant;
}

absl::Status ServedWeights::Bind(kernels::Conditioning& conditioning) const {
  const auto adapter = static_cast<uint32_t>(conditioning.variant);
  const auto version = static_cast<uint32_t>(conditioning.variant >> 32);
  const std::scoped_lock lock(mutex_);
  if (!kept_versions_.contains(version) || (adapter != 0 && !kept_adapters_.contains(adapter))) {
    return absl::InternalError("a step names weights or an adapter that are not loaded");
  }
  conditioning.weights = kept_versions_.at(version);
  if (adapter != 0) conditioning.adapter = kept_adapters_.at(adapter);
  return absl::OkStatus();
}

void ServedWeights::Release(uint32_t serial) {
  const auto goes = [&](const auto& kept) {
    return serial == kEverySerial || kept.first == serial;
  };
  const std::scoped_lock lock(mutex_);
  std::erase_if(kept_versions_, goes);
  std::erase_if(kept_adapters_, goes);
}

WeightsStatus ServedWeights::Status() const {
  const std::scoped_lock lock(mutex_);
  WeightsStatus status = status_;
  status.adapters.reserve(adapters_.size());
  for (const auto& [name, adapter] : adapters_) status.adapters.push_back(adapter.info);
  return status;
}

void ServedWeights::DescribeLocked(LoadedAdapter& adapter) const {
  adapter.info.fingerprint = FingerprintWith(status_.fingerprint, adapter.digest);
  adapter.info.identity = IdentityWith(identity_, adapter.digest);
}

// Fills in the rest of `adapter`, and takes its bytes from the allowance.
absl::StatusOr<kernels::Owned<kernels::Adapter>> ServedWeights::ReadAdapter(
    LoadedAdapter& adapter) {
  const std::filesystem::path& folder = adapter.info.folder;
  ASSIGN_OR_RETURN(const auto files, adapters::AdapterFiles::Open(folder, loader_.base()));
  RETURN_IF_ERROR(
      Annotate(loader_.CheckTemplates(text::TemplateSources::Read(folder)), folder.string()));
  if (!adapter_memory_.Take(files.most_bytes())) {
    return NoRoom("the adapter needs", files.most_bytes(), adapter_memory_.Left(),
                  "lora-memory-mib");
  }
  const auto load = [&]() -> absl::StatusOr<kernels::Owned<kernels::Adapter>> {
    ASSIGN_OR_RETURN(kernels::AdapterSource source, files.Read());
    ASSIGN_OR_RETURN(adapter.digest, files.Digest());
    source.quantization = loader_.served().info.side_weights;
    absl::StatusOr<kernels::Owned<kernels::Adapter>> own;
    take_turn()([&] { own = loader_.served().backend.LoadAdapter(source); });
    return own;
  };
  absl::StatusOr<kernels::Owned<kernels::Adapter>> handle = load();
  malloc_trim(0);
  adapter.info.rank = files.rank();
  adapter.info.bytes = handle.ok() ? (*handle)->bytes : 0;
  adapter_memory_.Give(files.most_bytes() - adapter.info.bytes);
  return handle;
}

absl::Status ServedWeights::LoadAdapter(const std::string& name,
                                        const std::filesystem::path& folder, bool replace) {
  if (const std::scoped_lock lock(mutex_); !replace && adapters_.contains(name)) {
    return absl::AlreadyExistsError(Cat("an adapter ", Quote(name), " is loaded already"));
  }
  LoadedAdapter loaded = {.info = {.name = name, .folder = folder}, .serial = ++last_serial_};
  absl::StatusOr<kernels::Owned<kernels::Adapter>> handle = ReadAdapter(loaded);
  const absl::Status status = handle.status();
  if (status.ok()) {
    const auto owner = std::make_shared<kernels::Owned<kernels::Adapter>>(*std::move(handle));
    loaded.adapter =
        FreedLater(owner->get(), loaded.serial, [this, owner, bytes = loaded.info.bytes] {
          take_turn()([&] { *owner = {}; });
          adapter_memory_.Give(bytes);
        });
  }
  RETURN_IF_ERROR(peers().AllSucceed(status));
  RETURN_IF_ERROR(peers().CheckSame("the adapter", FingerprintWith("", loaded.digest)));
  return peers().LeaderLast([&] {
    const std::scoped_lock lock(mutex_);
    if (!peers().leads()) kept_adapters_[loaded.serial] = loaded.adapter;
    DescribeLocked(loaded);
    adapters_.insert_or_assign(name, std::move(loaded));
  });
}

absl::Status ServedWeights::UnloadAdapter(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return adapters_.erase(name) > 0 ? absl::OkStatus() : NoSuchAdapter(name);
}

absl::StatusOr<std::shared_ptr<Version>> ServedWeights::Load(
    Candidate candidate, std::function<void(int64_t)> on_bytes) {
  const int64_t bytes = loader_.BytesOf(candidate);
  const bool fits = version_memory_.Take(bytes);
  const absl::Status room = peers().AllSucceed(
      fits ? absl::OkStatus()
           : NoRoom("the weights need", bytes, version_memory_.Left(), "kv-cache-tokens"));
  auto loaded = room.ok() ? loader_.Load(std::move(candidate), std::move(on_bytes)) : room;
  malloc_trim(0);
  if (!loaded.ok()) {
    if (fits) version_memory_.Give(bytes);
    return loaded.status();
  }
  const auto owner = std::make_shared<std::unique_ptr<Version>>(*std::move(loaded));
  (*owner)->serial = ++last_serial_;
  const std::scoped_lock lock(mutex_);
  ++versions_;
  return FreedLater(owner->get(), (*owner)->serial, [this, owner, bytes] {
    owner->reset();
    version_memory_.Give(bytes);
    const std::scoped_lock own_lock(mutex_);
    --versions_;
    freed_.notify_all();
  });
}

absl::Status ServedWeights::Publish(std::shared_ptr<Version> version,
                                    const std::filesystem::path& path, std::string label) {
  version->model->UsePool(pool_);
  return peers().LeaderLast([&] {
    const std::scoped_lock lock(mutex_);
    if (!peers().leads()) kept_versions_[version->serial] = version;
    identity_ = version->identity;
    status_.fingerprint = version->fingerprint;
    status_.weight_version = std::move(label);
    status_.path = path;
    status_.has_weights = true;
    current_ = std::move(version);
    for (auto& [name, adapter] : adapters_) DescribeLocked(adapter);
  });
}

void ServedWeights::AwaitVersions(int most) {
  std::unique_lock lock(mutex_);
  freed_.wait(lock, [&] { return versions_ <= most; });
}

void ServedWeights::DropWeights() {
  {
    const std::scoped_lock lock(mutex_);
    status_.has_weights = false;
    current_.reset();
  }
  AwaitVersions(0);
}

absl::StatusOr<Candidate> ServedWeights::OpenNext(const std::filesystem::path& path,
                                                  bool read_through) const {
  const auto open = [&]() -> absl::StatusOr<Candidate> {
    ASSIGN_OR_RETURN(Candidate candidate, loader_.Open(path));
    if (const int64_t bytes = loader_.BytesOf(candidate); bytes > version_memory_.Most()) {
      return NoRoom("the weights need", bytes, version_memory_.Most(), "kv-cache-tokens");
    }
    if (read_through) RETURN_IF_ERROR(loader_.ReadThrough(candidate));
    return candidate;
  };
  absl::StatusOr<Candidate> candidate = open();
  RETURN_IF_ERROR(peers().AllSucceed(candidate.status()));
  return candidate;
}

// From the files that they came from. A trainer may have written others there since.
absl::Status ServedWeights::Reload(bool same) {
  const WeightsStatus before = Status();
  ASSIGN_OR_RETURN(Candidate candidate, OpenNext(before.path, /*read_through=*/!same));
  ASSIGN_OR_RETURN(std::shared_ptr<Version> version, Load(std::move(candidate)));
  const bool changed = version->fingerprint != before.fingerprint;
  if (changed && same) {
    version.reset();
    AwaitVersions(0);
    return absl::FailedPreconditionError(
        Cat(before.path.string(), " no longer has the weights that were served; replace them"));
  }
  return Publish(std::move(version), before.path, changed ? "" : before.weight_version);
}

absl::Status ServedWeights::Replace(const std::filesystem::path& path, std::string weight_version,
                                    const std::function<void()>& drain) {
  ASSIGN_OR_RETURN(Candidate candidate, OpenNext(path, /*read_through=*/true));
  ASSIGN_OR_RETURN(const int64_t lacking,
                   peers().Most(loader_.BytesOf(candidate) - version_memory_.Left()));
  const bool in_place = current_ != nullptr && lacking > 0;
  if (in_place) {
    drain();
    DropWeights();
    must_wake_same_ = true;
  }
  absl::StatusOr<std::shared_ptr<Version>> version = Load(std::move(candidate));
  if (!version.ok()) {
    const absl::Status back = in_place ? Reload(/*same=*/true) : absl::OkStatus();
    if (back.ok()) return version.status();
    return {version.status().code(),
            Cat(version.status().message(), "; the model is now asleep, since ", back.message())};
  }
  RETURN_IF_ERROR(Publish(*std::move(version), path, std::move(weight_version)));
  const std::scoped_lock lock(mutex_);
  ++status_.replacements;
  return absl::OkStatus();
}

// In a turn.
void ServedWeights::UseCache(model::KvPool pool, model::KvPool drafts) {
  pool_ = std::move(pool);
  if (current_ != nullptr) current_->model->UsePool(pool_);
  if (drafter_ != nullptr) drafter_->own_model().UsePool(std::move(drafts));
  const std::scoped_lock lock(mutex_);
  status_.has_cache = pool_ != nullptr;
}

absl::Status ServedWeights::AllocateCache() {
  model::KvPool pool;
  model::KvPool drafts;
  const auto allocate = [&]() -> absl::Status {
    kernels::Backend& backend = loader_.served().backend;
    ASSIGN_OR_RETURN(pool, pool_shape_.Allocate(backend));
    if (drafter_ != nullptr) {
      ASSIGN_OR_RETURN(drafts, drafter_->own_model().pool_shape().Allocate(backend));
    }
    return absl::OkStatus();
  };
  absl::Status status;
  take_turn()([&] { status = allocate(); });
  status = peers().AllSucceed(status);
  if (status.ok())
    status = peers().LeaderLast([&] { take_turn()([&] { UseCache(pool, drafts); }); });
  take_turn()([&] { pool = drafts = nullptr; });
  return status;
}

absl::Status ServedWeights::Sleep(int level) {
  if (level >= 2 || loader_.served().device == Device::kCuda) {
    must_wake_same_ = level < 2 && (current_ != nullptr || must_wake_same_);
    DropWeights();
  }
  AwaitVersions(1);
  if (current_ != nullptr && current_->pictures != nullptr) current_->pictures->ClearCache();
  take_turn()([this] { UseCache(nullptr, nullptr); });
  malloc_trim(0);
  return peers().AllSucceed(absl::OkStatus());
}

absl::Status ServedWeights::Wake(bool weights, bool cache) {
  const bool loads = weights && current_ == nullptr;
  if (loads) RETURN_IF_ERROR(Reload(must_wake_same_));
  absl::Status status = cache && pool_ == nullptr ? AllocateCache() : absl::OkStatus();
  if (!status.ok() && loads) DropWeights();
  return status;
}

}  // namespace sardine::engine
