#include "engine/served_weights.h"

#include <malloc.h>

#include <future>
#include <utility>

#include "base/counted_heap.h"
#include "base/status.h"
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
std::shared_ptr<T> ServedWeights::FreedLater(T* object, std::function<void()> free) {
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
  Publish(version, path, "");
  RETURN_IF_ERROR(AllocateCache());
  return version.get();
}

// Only a batch that names its weights keeps them loaded until its step has ended.
bool ServedWeights::RunsAhead(const kernels::Batch& batch) const {
  return loader_.served().backend.RunsAhead() && drafter_ == nullptr &&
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
              .conditioning = {.variant = uint64_t{serial_} << 32, .weights = current_},
              .pictures = current_->pictures.get()});
  if (adapter.empty()) return variant;
  const LoadedAdapter& own = found->second;
  variant->fingerprint = own.info.fingerprint;
  variant->identity = own.info.identity;
  variant->conditioning.variant |= own.serial;
  variant->conditioning.adapter = own.adapter;
  return variant;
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

absl::Status ServedWeights::LoadAdapter(const std::string& name,
                                        const std::filesystem::path& folder, bool replace) {
  if (const std::scoped_lock lock(mutex_); !replace && adapters_.contains(name)) {
    return absl::AlreadyExistsError(Cat("an adapter ", Quote(name), " is loaded already"));
  }
  ASSIGN_OR_RETURN(const auto files, adapters::AdapterFiles::Open(folder, loader_.base()));
  RETURN_IF_ERROR(
      Annotate(loader_.CheckTemplates(text::TemplateSources::Read(folder)), folder.string()));
  if (!adapter_memory_.Take(files.most_bytes())) {
    return NoRoom("the adapter needs", files.most_bytes(), adapter_memory_.Left(),
                  "lora-memory-mib");
  }
  LoadedAdapter loaded = {.info = {.name = name, .folder = folder, .rank = files.rank()},
                          .serial = ++last_serial_};
  absl::StatusOr<kernels::Owned<kernels::Adapter>> handle;
  const absl::Status status = [&]() -> absl::Status {
    ASSIGN_OR_RETURN(kernels::AdapterSource source, files.Read());
    ASSIGN_OR_RETURN(loaded.digest, files.Digest());
    source.quantization = loader_.served().info.side_weights;
    take_turn()([&] { handle = loader_.served().backend.LoadAdapter(source); });
    return handle.status();
  }();
  malloc_trim(0);
  const int64_t bytes = loaded.info.bytes = status.ok() ? (*handle)->bytes : 0;
  adapter_memory_.Give(files.most_bytes() - bytes);
  RETURN_IF_ERROR(status);
  const auto owner = std::make_shared<kernels::Owned<kernels::Adapter>>(*std::move(handle));
  loaded.adapter = FreedLater(owner->get(), [this, owner, bytes] {
    take_turn()([&] { *owner = {}; });
    adapter_memory_.Give(bytes);
  });
  const std::scoped_lock lock(mutex_);
  DescribeLocked(loaded);
  adapters_.insert_or_assign(name, std::move(loaded));
  return absl::OkStatus();
}

absl::Status ServedWeights::UnloadAdapter(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  return adapters_.erase(name) > 0 ? absl::OkStatus() : NoSuchAdapter(name);
}

absl::StatusOr<std::shared_ptr<Version>> ServedWeights::Load(
    Candidate candidate, std::function<void(int64_t)> on_bytes) {
  const int64_t bytes = loader_.BytesOf(candidate);
  if (!version_memory_.Take(bytes)) {
    return NoRoom("the weights need", bytes, version_memory_.Left(), "kv-cache-tokens");
  }
  auto loaded = loader_.Load(std::move(candidate), std::move(on_bytes));
  malloc_trim(0);
  if (!loaded.ok()) {
    version_memory_.Give(bytes);
    return loaded.status();
  }
  const auto owner = std::make_shared<std::unique_ptr<Version>>(*std::move(loaded));
  const std::scoped_lock lock(mutex_);
  ++versions_;
  return FreedLater(owner->get(), [this, owner, bytes] {
    owner->reset();
    version_memory_.Give(bytes);
    const std::scoped_lock own_lock(mutex_);
    --versions_;
    freed_.notify_all();
  });
}

void ServedWeights::Publish(std::shared_ptr<Version> version, const std::filesystem::path& path,
                            std::string label) {
  version->model->UsePool(pool_);
  const std::scoped_lock lock(mutex_);
  serial_ = ++last_serial_;
  identity_ = version->identity;
  status_.fingerprint = version->fingerprint;
  status_.weight_version = std::move(label);
  status_.path = path;
  status_.has_weights = true;
  current_ = std::move(version);
  for (auto& [name, adapter] : adapters_) DescribeLocked(adapter);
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

// From the files that they came from. A trainer may have written others there since.
absl::Status ServedWeights::Reload(bool same) {
  const WeightsStatus before = Status();
  ASSIGN_OR_RETURN(Candidate candidate, loader_.Open(before.path));
  if (!same) RETURN_IF_ERROR(VersionLoader::ReadThrough(candidate));
  ASSIGN_OR_RETURN(std::shared_ptr<Version> version, Load(std::move(candidate)));
  const bool changed = version->fingerprint != before.fingerprint;
  if (changed && same) {
    version.reset();
    AwaitVersions(0);
    return absl::FailedPreconditionError(
        Cat(before.path.string(), " no longer has the weights that were served; replace them"));
  }
  Publish(std::move(version), before.path, changed ? "" : before.weight_version);
  return absl::OkStatus();
}

absl::Status ServedWeights::Replace(const std::filesystem::path& path, std::string weight_version,
                                    const std::function<void()>& drain) {
  ASSIGN_OR_RETURN(Candidate candidate, loader_.Open(path));
  const int64_t bytes = loader_.BytesOf(candidate);
  if (bytes > version_memory_.Most()) {
    return NoRoom("the weights need", bytes, version_memory_.Most(), "kv-cache-tokens");
  }
  RETURN_IF_ERROR(VersionLoader::ReadThrough(candidate));
  const bool in_place = current_ != nullptr && bytes > version_memory_.Left();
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
  Publish(*std::move(version), path, std::move(weight_version));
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
  const auto allocate = [this]() -> absl::Status {
    kernels::Backend& backend = loader_.served().backend;
    ASSIGN_OR_RETURN(model::KvPool pool, pool_shape_.Allocate(backend));
    model::KvPool drafts;
    if (drafter_ != nullptr) {
      ASSIGN_OR_RETURN(drafts, drafter_->own_model().pool_shape().Allocate(backend));
    }
    UseCache(std::move(pool), std::move(drafts));
    return absl::OkStatus();
  };
  absl::Status status;
  take_turn()([&] { status = allocate(); });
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
  return absl::OkStatus();
}

absl::Status ServedWeights::Wake(bool weights, bool cache) {
  const bool loads = weights && current_ == nullptr;
  if (loads) RETURN_IF_ERROR(Reload(must_wake_same_));
  absl::Status status = cache && pool_ == nullptr ? AllocateCache() : absl::OkStatus();
  if (!status.ok() && loads) DropWeights();
  return status;
}

}  // namespace sardine::engine
