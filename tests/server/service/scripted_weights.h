#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/status.h"
#include "engine/live_weights.h"

namespace sardine {

// A stand-in for a runtime's weights, which reads no file and checks that its callers keep to
// LiveWeights' contract. A fingerprint is the weights' path, and then any adapter's after a plus.
// The path "missing" is NotFound, and one that starts with "large" is loaded in place.
class ScriptedWeights final : public engine::LiveWeights {
 public:
  absl::StatusOr<std::shared_ptr<const engine::Variant>> Current(
      std::string_view adapter) const override {
    const std::scoped_lock lock(mutex_);
    SARDINE_CHECK(!in_place_);
    if (!status_.awake()) return absl::UnavailableError("the model is asleep");
    const auto found = adapters_.find(Cat(adapter));
    if (!adapter.empty() && found == adapters_.end()) return absl::NotFoundError("no such adapter");
    const std::string fingerprint = FingerprintWith(adapter.empty() ? "" : found->second);
    return std::make_shared<const engine::Variant>(
        engine::Variant{.fingerprint = fingerprint, .conditioning = {.weights = loaded_}});
  }

  engine::WeightsStatus Status() const override {
    const std::scoped_lock lock(mutex_);
    engine::WeightsStatus status = status_;
    status.fingerprint = FingerprintWith("");
    for (const auto& [name, folder] : adapters_) {
      status.adapters.push_back({name, folder, FingerprintWith(folder)});
    }
    return status;
  }

  absl::Status LoadAdapter(const std::string& name, const std::filesystem::path& folder,
                           bool replace) override {
    const std::unique_lock lock = AwaitTurn();
    if (folder == "missing") return absl::NotFoundError("there is no such folder");
    if (adapters_.contains(name) && !replace) return absl::AlreadyExistsError("it is there");
    adapters_[name] = folder;
    return absl::OkStatus();
  }

  absl::Status UnloadAdapter(const std::string& name) override {
    const std::scoped_lock lock(mutex_);
    return adapters_.erase(name) > 0 ? absl::OkStatus() : absl::NotFoundError("no such adapter");
  }

  absl::Status Replace(const std::filesystem::path& path, std::string weight_version,
                       const std::function<void()>& drain) override {
    if (path == "missing") return absl::NotFoundError("there is no such folder");
    if (path.string().starts_with("large")) {
      drain();
      const std::scoped_lock lock(mutex_);
      SARDINE_CHECK(loaded_.use_count() == 1);
      in_place_ = true;
      status_.has_weights = false;
    }
    const std::unique_lock lock = AwaitTurn();
    in_place_ = false;
    loaded_ = std::make_shared<int>();
    status_.path = path;
    status_.weight_version = std::move(weight_version);
    status_.has_weights = true;
    ++status_.replacements;
    return absl::OkStatus();
  }

  absl::Status Sleep(int level) override {
    const std::scoped_lock lock(mutex_);
    SARDINE_CHECK(loaded_.use_count() == 1);
    status_.has_cache = false;
    status_.has_weights = status_.has_weights && level == 1;
    return absl::OkStatus();
  }

  absl::Status Wake(bool weights, bool cache) override {
    const std::scoped_lock lock(mutex_);
    status_.has_weights = status_.has_weights || weights;
    status_.has_cache = status_.has_cache || cache;
    return absl::OkStatus();
  }

  // While it is set, a load waits in its middle.
  void HoldLoads(bool hold) {
    const std::scoped_lock lock(mutex_);
    holds_loads_ = hold;
    changed_.notify_all();
  }
  // Of those that have got so far.
  int loads() const {
    const std::scoped_lock lock(mutex_);
    return loads_;
  }
  // Of the current weights, besides this.
  int64_t holders() const {
    const std::scoped_lock lock(mutex_);
    return loaded_.use_count() - 1;
  }

 private:
  std::string FingerprintWith(const std::string& adapter) const {
    // It goes into a header.
    return Cat(QuoteIfOdd(status_.path.string()), adapter.empty() ? "" : "+" + QuoteIfOdd(adapter));
  }

  std::unique_lock<std::mutex> AwaitTurn() {
    std::unique_lock lock(mutex_);
    ++loads_;
    changed_.wait(lock, [&] { return !holds_loads_; });
    return lock;
  }

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  engine::WeightsStatus status_ = {.path = "first"};
  std::map<std::string, std::string> adapters_;
  std::shared_ptr<void> loaded_ = std::make_shared<int>();
  bool in_place_ = false;
  bool holds_loads_ = false;
  int loads_ = 0;
};

}  // namespace sardine
