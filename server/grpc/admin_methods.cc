#include "server/grpc/admin_methods.h"

#include "base/status.h"
#include "base/utf8.h"

namespace sardine::rpc {
namespace {

constexpr std::string_view kAdminPrefix = "/sardine.v1.Admin/";

using ChangeOr = absl::StatusOr<service::Change>;

absl::StatusOr<service::InFlight> InFlightOf(v1::InFlight mode) {
  if (mode == v1::IN_FLIGHT_UNSPECIFIED) return service::InFlight::kWait;
  if (mode == v1::IN_FLIGHT_ABORT) return service::InFlight::kAbort;
  if (mode == v1::IN_FLIGHT_KEEP) return service::InFlight::kKeep;
  return Invalid("mode ", static_cast<int>(mode), " is no InFlight");
}

ChangeOr ChangeOf(const v1::LoadAdapterRequest& in) {
  return service::Change{service::LoadAdapter{in.name(), in.path(), in.replace()}, in.model()};
}

ChangeOr ChangeOf(const v1::UnloadAdapterRequest& in) {
  return service::Change{service::UnloadAdapter{in.name()}};
}

ChangeOr ChangeOf(const v1::ReplaceWeightsRequest& in) {
  return service::Change{
      service::ReplaceWeights{in.path(), in.weight_version(), in.abort_requests()}, in.model()};
}

ChangeOr ChangeOf(const v1::SleepRequest& in) {
  ASSIGN_OR_RETURN(const service::InFlight mode, InFlightOf(in.mode()));
  return service::Change{service::Sleep{in.has_level() ? in.level() : 1, mode}, in.model()};
}

ChangeOr ChangeOf(const v1::WakeRequest& in) {
  return service::Change{
      service::Wake{in.weights() || !in.kv_cache(), in.kv_cache() || !in.weights()}, in.model()};
}

ChangeOr ChangeOf(const v1::PauseRequest& in) {
  ASSIGN_OR_RETURN(const service::InFlight mode, InFlightOf(in.mode()));
  return service::Change{service::Pause{mode}, in.model()};
}

ChangeOr ChangeOf(const v1::ResumeRequest& in) {
  return service::Change{service::Resume(), in.model()};
}

ChangeOr ChangeOf(const v1::ResetCachesRequest& in) {
  return service::Change{service::ResetCaches(), in.model()};
}

template <typename Request>
ChangeOr ReadAs(ParseRequest parse) {
  Request request;
  RETURN_IF_ERROR(parse(request));
  return ChangeOf(request);
}

// A path from the command line may be any bytes, and a client rejects a string that is not UTF-8.
std::string AsText(const std::filesystem::path& path) {
  return IsValidUtf8(path.native()) ? path.string() : Quote(path.native());
}

}  // namespace

bool IsAdminMethod(std::string_view path) { return path.starts_with(kAdminPrefix); }

absl::StatusOr<service::Change> ReadChange(std::string_view path, ParseRequest parse) {
  const std::string_view method = path.substr(kAdminPrefix.size());
  if (method == "LoadAdapter") return ReadAs<v1::LoadAdapterRequest>(parse);
  if (method == "UnloadAdapter") return ReadAs<v1::UnloadAdapterRequest>(parse);
  if (method == "ReplaceWeights") return ReadAs<v1::ReplaceWeightsRequest>(parse);
  if (method == "Sleep") return ReadAs<v1::SleepRequest>(parse);
  if (method == "Wake") return ReadAs<v1::WakeRequest>(parse);
  if (method == "Pause") return ReadAs<v1::PauseRequest>(parse);
  if (method == "Resume") return ReadAs<v1::ResumeRequest>(parse);
  if (method == "ResetCaches") return ReadAs<v1::ResetCachesRequest>(parse);
  return Unsupported("there is no method ", Quote(path));
}

v1::AdminResponse StatesToProto(const std::vector<service::ModelState>& states) {
  v1::AdminResponse out;
  for (const service::ModelState& state : states) {
    v1::AdminResponse::Model& model = *out.add_models();
    model.set_name(state.name);
    model.set_path(AsText(state.weights.path));
    model.set_system_fingerprint(state.weights.fingerprint);
    model.set_weight_version(state.weights.weight_version);
    model.set_replacements(state.weights.replacements);
    model.set_sleeping(state.asleep);
    model.set_paused(state.paused);
    for (const engine::AdapterInfo& info : state.weights.adapters) {
      v1::AdminResponse::Adapter& adapter = *model.add_adapters();
      adapter.set_name(info.name);
      adapter.set_path(AsText(info.folder));
      adapter.set_system_fingerprint(info.fingerprint);
      adapter.set_rank(info.rank);
      adapter.set_bytes(info.bytes);
    }
  }
  return out;
}

}  // namespace sardine::rpc
