#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "server/service/changes.h"
#include "server/service/client_info.h"
#include "server/service/job.h"
#include "server/service/model_registry.h"

namespace sardine::service {

// Of the model with that name, or of all. It does not wait for a change.
absl::StatusOr<std::vector<ModelState>> StatesOf(const ModelRegistry& models,
                                                 std::string_view name);

// Makes the changes that an operator asks for, one at a time and in order, on a thread of its own.
// One that is accepted is made even if its client leaves. One that aborts requests also ends an
// earlier one's wait for them. Thread-safe.
class Admin {
 public:
  static constexpr size_t kMaxWaiting = 64;

  // Gets a line for the log as each change ends, and when a load in place begins.
  using Report = std::function<void(bool ok, const std::string& line)>;

  // `models` and their services must outlive it.
  Admin(const ModelRegistry& models, Report report);
  // Waits for the change that is being made.
  ~Admin();

  // The models must be loaded. `done` gets the state of each model that the change was for.
  void Submit(Change change, const ClientInfo& client, Callback<std::vector<ModelState>> done);

  // From now on changes fail as Unavailable, and so do those that have not begun.
  void StopAccepting();

 private:
  struct Pending {
    Change change;
    std::string key_name;
    Callback<std::vector<ModelState>> done;
    std::vector<Service*> aborts;  // Those whose running requests it will abort.
  };

  void Work();
  bool AbortIsQueued(const Service* service) const;
  absl::StatusOr<std::vector<Service*>> TargetsOf(const Change& change) const;
  absl::StatusOr<std::vector<ModelState>> Make(const Change& change) const;

  const ModelRegistry& models_;
  const Report report_;
  mutable std::mutex mutex_;  // Guards the next two.
  std::deque<Pending> waiting_;
  bool accepting_ = true;
  std::condition_variable changed_;
  std::thread thread_;
};

}  // namespace sardine::service
