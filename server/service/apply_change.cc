#include "server/service/apply_change.h"

#include <algorithm>
#include <climits>

#include "absl/strings/ascii.h"
#include "base/error_details.h"
#include "server/service/adapter_name.h"
#include "server/service/checks.h"
#include "server/service/service.h"

namespace sardine::service {
namespace {

constexpr int64_t kMaxVersionBytes = 256;

absl::Status CheckText(const Field& field, const std::string& text, int64_t max_bytes) {
  RETURN_IF_ERROR(CheckCount(field, text.size(), max_bytes, "bytes"));
  if (std::ranges::none_of(text, absl::ascii_iscntrl)) return absl::OkStatus();
  return InvalidField(field, " must be one line of text, not ", Quote(text));
}

// Files that are missing or damaged are the request's fault. As NotFound they would read as if the
// route or the model were missing.
absl::Status InPath(const absl::Status& status) {
  if (status.ok() || absl::IsUnavailable(status) || absl::IsInternal(status)) return status;
  const bool stays = absl::IsResourceExhausted(status) || absl::IsUnimplemented(status);
  return InField(Field("path"), stays ? status : Invalid(status.message()));
}

// Makes new requests wait from Shut until it is destroyed.
class Closure {
 public:
  Closure(Service& service, const ChangeHooks& hooks) : service_(service), hooks_(hooks) {}
  Closure(const Closure&) = delete;
  Closure& operator=(const Closure&) = delete;
  ~Closure() { service_.gate().SetShut(false); }

  // Returns once no request holds the weights.
  void Shut(InFlight mode) {
    service_.gate().SetShut(true);
    if (mode == InFlight::kAbort || hooks_.abort_is_queued()) service_.AbortRunning();
    service_.gate().AwaitNoneHeld();
  }

 private:
  Service& service_;
  const ChangeHooks& hooks_;
};

absl::Status Apply(const LoadAdapter& load, Service& service, engine::LiveWeights& weights,
                   const ChangeHooks& /*hooks*/) {
  if (!IsFitForAdapterName(load.name)) {
    return InvalidField(Field("name"), " must be ", kAdapterNameRule, ", not ", Quote(load.name));
  }
  if (load.path.empty()) return InvalidField(Field("path"), " must name a folder");
  RETURN_IF_ERROR(CheckText(Field("path"), load.path, PATH_MAX));
  const absl::Status status = weights.LoadAdapter(load.name, load.path, load.replace);
  if (!absl::IsAlreadyExists(status)) return InPath(status);
  return ErrorDetails::Of(Field("name"), " ", Quote(load.name), " is an adapter of ",
                          Quote(service.model().name), " already; set ", Field("replace"),
                          " to replace it")
      .ToStatus(status.code());
}

absl::Status Apply(const UnloadAdapter& unload, Service& service, engine::LiveWeights& weights,
                   const ChangeHooks& /*hooks*/) {
  if (!unload.name.empty() && unload.name == service.model().default_adapter) {
    return InvalidField(Field("name"), " ", Quote(unload.name),
                        " is the adapter that the server was started with as its model; it can be "
                        "replaced, but not unloaded");
  }
  absl::Status status = weights.UnloadAdapter(unload.name);
  if (!absl::IsNotFound(status)) return status;
  return ErrorDetails::Of(Field("name"), " ", Quote(unload.name), " is no adapter of ",
                          Quote(service.model().name))
      .ToStatus(status.code());
}

absl::Status Apply(const ReplaceWeights& replace, Service& service, engine::LiveWeights& weights,
                   const ChangeHooks& hooks) {
  RETURN_IF_ERROR(CheckText(Field("path"), replace.path, PATH_MAX));
  RETURN_IF_ERROR(CheckText(Field("weight_version"), replace.weight_version, kMaxVersionBytes));
  const InFlight mode = replace.abort_requests ? InFlight::kAbort : InFlight::kWait;
  Closure closure(service, hooks);
  bool drained = false;
  const auto drain = [&] {
    service.gate().SetShut(true);
    hooks.on_drain();
    closure.Shut(mode);
    drained = true;
  };
  const absl::Status status =
      weights.Replace(replace.path.empty() ? weights.Status().path.string() : replace.path,
                      replace.weight_version, drain);
  if (!status.ok() && !drained) return InPath(status);
  // Only now, so that bad files cost no request, and only those that have the old weights.
  if (replace.abort_requests && !drained) service.AbortRunning(/*outdated_only=*/true);
  service.ClearCaches();
  return InPath(status);
}

absl::Status Apply(const Sleep& sleep, Service& service, engine::LiveWeights& weights,
                   const ChangeHooks& hooks) {
  int32_t level = 0;
  RETURN_IF_ERROR(SetInt(Field("level"), sleep.level, 1, 2, level));
  if (sleep.mode == InFlight::kKeep) {
    return UnsupportedField(Field("mode"), " keep is not supported for sleep, which frees the KV ",
                            "cache; use wait or abort");
  }
  Closure closure(service, hooks);
  closure.Shut(sleep.mode);
  service.ClearCaches();
  return weights.Sleep(level);
}

absl::Status Apply(const Wake& wake, Service& service, engine::LiveWeights& weights,
                   const ChangeHooks& hooks) {
  if (weights.Status().awake()) return absl::OkStatus();
  Closure closure(service, hooks);
  closure.Shut(InFlight::kWait);
  absl::Status status = weights.Wake(wake.weights, wake.cache);
  service.ClearCaches();
  if (status.ok() || absl::IsResourceExhausted(status)) return status;
  return absl::UnavailableError(Cat("the model cannot wake: ", status.message()));
}

absl::Status Apply(const Pause& pause, Service& service, engine::LiveWeights& /*weights*/,
                   const ChangeHooks& hooks) {
  service.gate().SetPaused(true);
  if (pause.mode == InFlight::kKeep) return absl::OkStatus();
  Closure closure(service, hooks);
  closure.Shut(pause.mode);
  if (pause.clear_cache) service.ClearCaches();
  return absl::OkStatus();
}

absl::Status Apply(Resume /*resume*/, Service& service, engine::LiveWeights& /*weights*/,
                   const ChangeHooks& /*hooks*/) {
  service.gate().SetPaused(false);
  return absl::OkStatus();
}

absl::Status Apply(ResetCaches /*reset*/, Service& service, engine::LiveWeights& /*weights*/,
                   const ChangeHooks& /*hooks*/) {
  service.ClearCaches();
  return absl::OkStatus();
}

struct Describer {
  std::string operator()(const LoadAdapter& load) const {
    return Cat("load the adapter ", Quote(load.name), " from ", Quote(load.path));
  }
  std::string operator()(const UnloadAdapter& unload) const {
    return Cat("unload the adapter ", Quote(unload.name));
  }
  std::string operator()(const ReplaceWeights& replace) const {
    return Cat(
        "load the weights ", replace.path.empty() ? "again" : "of " + Quote(replace.path),
        replace.weight_version.empty() ? "" : " as version " + Quote(replace.weight_version));
  }
  std::string operator()(const Sleep& sleep) const { return Cat("sleep at level ", sleep.level); }
  std::string operator()(const Wake& /*wake*/) const { return "wake"; }
  std::string operator()(const Pause& /*pause*/) const { return "pause"; }
  std::string operator()(Resume /*resume*/) const { return "resume"; }
  std::string operator()(ResetCaches /*reset*/) const { return "clear the caches"; }
};

}  // namespace

absl::Status ApplyChange(const Change::Action& action, Service& service, const ChangeHooks& hooks) {
  engine::LiveWeights* const weights = service.model().weights;
  if (weights == nullptr) return absl::FailedPreconditionError("the model's weights cannot change");
  return std::visit([&](const auto& one) { return Apply(one, service, *weights, hooks); }, action);
}

bool AbortsRequests(const Change::Action& action) {
  if (const auto* pause = std::get_if<Pause>(&action)) return pause->mode == InFlight::kAbort;
  const auto* sleep = std::get_if<Sleep>(&action);
  return sleep != nullptr && sleep->mode == InFlight::kAbort &&
         (sleep->level == 1 || sleep->level == 2);
}

std::string Describe(const Change::Action& action) { return std::visit(Describer(), action); }

}  // namespace sardine::service
