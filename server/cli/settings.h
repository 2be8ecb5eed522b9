// The settings of the server. Each is declared once, and is a flag, a SARDINE_* variable and a key
// of the config file, in that order of precedence.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/runtime.h"
#include "server/images/policy.h"
#include "server/net/api_keys.h"
#include "server/net/site_policy.h"
#include "server/net/tls.h"

namespace sardine::cli {

using Environment = std::map<std::string, std::string>;

struct AdapterSetting {
  std::string name;
  std::string source;  // A folder, or an id on the hub.
};

// What may differ from one model of a server to the next.
struct ModelSettings {
  std::string model;
  std::string served_model_name;
  std::string draft_model;
  std::vector<AdapterSetting> adapters;
  std::optional<int32_t> adapter_room_mib;
  int32_t image_cache_mib = 0;
  images::Policy images;
  engine::RuntimeOptions runtime;  // But for what the members above it decide.
  int32_t max_queue = 0;
};

// How one model is divided among processes, and which of them this is.
struct GroupSettings {
  int32_t shards = 1;
  int32_t stages = 1;
  int32_t nodes = 1;
  int32_t node = 0;
  std::string master_address;
  int32_t master_port = 0;
  int32_t rank_timeout = 0;  // Seconds.
  int32_t worker = 0;        // Its rank within its node. 0 is the process that starts the others.

  int RanksPerNode() const { return shards * stages / nodes; }
  kernels::GroupPlace Place() const {
    const int rank = node * RanksPerNode() + worker;
    return {rank % shards, shards, rank / shards, stages};
  }
};

// What makes a command that worker of the process that runs it, as NAME=VALUE.
std::string WorkerVariable(int worker, Device device);

// Its own ModelSettings are those that every model starts from.
struct Settings : ModelSettings {
  std::vector<ModelSettings> models;  // To be served, each with a name of its own.
  bool no_model = false;
  GroupSettings group;
  std::string host;
  int32_t grpc_port = 0;
  int32_t http_port = 0;
  net::ApiKeyOptions keys;
  std::string admin_key_file;
  net::SitePolicy sites;
  net::TlsFiles tls;
  net::TlsFiles client_tls;  // What commands show to a server that asks. By default, its own.
  std::optional<int32_t> threads;
  int32_t mask_cache_size = 0;
  int32_t max_connections = 0;
  // These five are in seconds.
  int32_t queue_timeout = 0;
  int32_t idle_timeout = 0;
  int32_t drain_delay = 0;
  int32_t drain_timeout = 0;
  int32_t step_timeout = 0;
  std::string log_level;
  bool json_log = false;

  bool has_tls() const { return !tls.certificate.empty(); }
  // Whether clients need a key or a certificate.
  bool guarded() const { return !(keys.key.empty() && keys.file.empty() && tls.client_ca.empty()); }
};

struct SettingSpec {
  std::string name;      // As a flag, without the dashes in front.
  std::string value;     // What help calls its value. Empty for a switch. JSON is an object.
  std::string fallback;  // The default, as it would be typed. Empty for none.
  std::string help;
  // The error goes on from the setting's name, as in "must be f16 or f32".
  std::function<absl::Status(const std::string& text, Settings& settings)> parse;
  // What separates its values, if it takes several. It may then be a repeated flag, or an array in
  // a file.
  char separator = '\0';
};

std::vector<SettingSpec> SettingSpecs();

// `flags` are those given on the command line, by name, and `models` its MODELs. `config_path` may
// be empty. Errors name the flag, the variable or the file's key.
absl::StatusOr<Settings> ReadSettings(const std::map<std::string, std::string>& flags,
                                      const Environment& environment,
                                      const std::string& config_path,
                                      const std::vector<std::string>& models = {});

// Refuses a group that cannot be. ReadSettings does so where there are models.
absl::Status CheckGroup(const Settings& settings);

// An empty variable counts as one that is not set. But that is what a missing secret leaves, so for
// keys and TLS a server must refuse it, unless a flag takes its place.
absl::Status RefuseEmptySecrets(const std::map<std::string, std::string>& flags,
                                const Environment& environment);

}  // namespace sardine::cli
