// ResolveModel: which files serving needs, and when to ask the hub for them.
#include "engine/hub/hub.h"

#include <array>
#include <set>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/file_name.h"
#include "base/json.h"
#include "base/status.h"
#include "engine/hub/cache.h"
#include "engine/hub/client.h"
#include "engine/hub/repo_id.h"

namespace sardine::hub {
namespace {

namespace fs = std::filesystem;
using FileSet = std::set<std::string>;

constexpr char kModules[] = "modules.json";
constexpr char kConfig[] = "config.json";
constexpr char kAdapter[] = "adapter_config.json";
constexpr char kTokenizer[] = "tokenizer.json";
// What a tokenizer is built from if there is no tokenizer.json.
constexpr std::array kVocabulary = {"vocab.txt", "vocab.json", "merges.txt"};
constexpr std::array kOptional = {"generation_config.json",
                                  "tokenizer_config.json",
                                  "special_tokens_map.json",
                                  "added_tokens.json",
                                  "chat_template.jinja",
                                  "chat_template.json",
                                  "additional_chat_templates/tool_use.jinja",
                                  "additional_chat_templates/default.jinja",
                                  kAdapter,
                                  kModules,
                                  "sentence_bert_config.json",
                                  "sentence_roberta_config.json",
                                  "sentence_distilbert_config.json",
                                  "sentence_camembert_config.json",
                                  "sentence_albert_config.json",
                                  "sentence_xlm-roberta_config.json",
                                  "sentence_xlnet_config.json",
                                  "config_sentence_transformers.json"};
constexpr char kWeights[] = "model.safetensors";
constexpr char kIndex[] = "model.safetensors.index.json";

using HasFile = absl::FunctionRef<bool(const char* name)>;

bool HasVocabulary(HasFile has) {
  return has("vocab.txt") || (has("vocab.json") && has("merges.txt"));
}

absl::Status RefuseLoneAdapter(HasFile has) {
  if (!has(kAdapter) || has(kWeights) || has(kIndex)) return absl::OkStatus();
  return Unsupported("it is an adapter (", kAdapter,
                     "), which is not supported; merge it into its ",
                     "base model, and serve the result");
}

// Whether a commit with these files can be served, as far as their names tell.
absl::Status CheckFileNames(HasFile has) {
  RETURN_IF_ERROR(RefuseLoneAdapter(has));
  if (!has(kWeights) && !has(kIndex)) {
    return Unsupported("the model has no safetensors weights (", kWeights, " or ", kIndex, ")");
  }
  if (!has(kConfig)) return Unsupported("the model has no ", kConfig);
  if (has(kTokenizer) || HasVocabulary(has)) return absl::OkStatus();
  return Unsupported("the model has no ", kTokenizer, ", vocab.txt, or vocab.json with merges.txt");
}

absl::StatusOr<FileSet> ShardNames(const fs::path& snapshot) {
  ASSIGN_OR_RETURN(const Json index, Json::Load(snapshot / kIndex));
  FileSet names;
  RETURN_IF_ERROR(
      index["weight_map"].ForEachMember([&](const std::string&, const Json& shard) -> absl::Status {
        ASSIGN_OR_RETURN(std::string name, shard.String());
        if (!StaysInFolder(name)) {
          return Invalid(kIndex, " names a shard outside the model's folder: ", Quote(name));
        }
        names.insert(std::move(name));
        return absl::OkStatus();
      }));
  if (names.empty()) return Invalid(kIndex, " names no shards");
  return names;
}

// What the folders of a sentence-transformers model may hold.
struct ModuleFiles {
  FileSet configs;
  FileSet weights;
};

absl::StatusOr<ModuleFiles> ModuleFileNames(const fs::path& snapshot) {
  constexpr int64_t kMaxBytes = 1 << 20;
  constexpr size_t kMaxModules = 64;
  ModuleFiles files;
  if (!IsFile(snapshot / kModules)) return files;
  ASSIGN_OR_RETURN(const std::string text, ReadFile(snapshot / kModules, kMaxBytes));
  ASSIGN_OR_RETURN(const Json modules, Json::Parse(text, kModules));
  if (modules.size() > kMaxModules) {
    return Invalid(kModules, " names more than ", kMaxModules, " modules");
  }
  RETURN_IF_ERROR(modules.ForEach([&](const Json& module) -> absl::Status {
    ASSIGN_OR_RETURN(const std::string folder, module["path"].StringOr(""));
    ASSIGN_OR_RETURN(const std::string type, module["type"].StringOr(""));
    if (folder.empty()) return absl::OkStatus();
    if (!StaysInFolder(folder)) {
      return Invalid(kModules, " names a folder outside the model's folder: ", Quote(folder));
    }
    files.configs.insert(Cat(folder, "/config.json"));
    if (!type.ends_with(".Pooling") && !type.ends_with(".Normalize")) {
      files.weights.insert(Cat(folder, "/", kWeights));
    }
    return absl::OkStatus();
  }));
  return files;
}

// One call's work for a hub id.
class Resolver {
 public:
  Resolver(const RepoId& id, const HubOptions& options)
      : id_(id), options_(options), cache_(options.cache, id), client_(id.name, options) {}

  absl::StatusOr<fs::path> Resolve() {
    const std::string commit = cache_.ReadRef();
    const absl::StatusOr<FileSet> doubts = Inspect(commit);
    if (!doubts.ok()) {
      if (options_.offline) return Annotate(doubts.status(), "offline (HF_HUB_OFFLINE)");
      ASSIGN_OR_RETURN(const Listing listing, client_.List(id_.revision));
      return FetchSnapshot(listing);
    }
    if (doubts->empty()) return cache_.Snapshot(commit);

    // We ask about the cached commit, not the branch, so that a doubt over a small file never
    // brings in new weights.
    const absl::StatusOr<Listing> listing = options_.offline
                                                ? absl::UnavailableError("HF_HUB_OFFLINE is set")
                                                : client_.ListQuickly(commit);
    if (listing.ok()) return FetchSnapshot(*listing);
    for (const std::string& file : *doubts) {
      // Shards serve as well as the single file.
      if (file == kWeights || !cache_.KnownPresent(commit, file)) continue;
      return absl::NotFoundError(Cat("the model has ", file, ", but it is not in the cache at ",
                                     CachePath(), " (", listing.status().message(), ")"));
    }
    Notice(Cat(id_.name, ": using the cached files without ", absl::StrJoin(*doubts, ", "),
               ", which the model may have (", listing.status().message(), ")"));
    return cache_.Snapshot(commit);
  }

 private:
  // Fails unless the cached snapshot can be served. Gives the files that it lacks, and that we
  // would use if the commit had them, as it may.
  absl::StatusOr<FileSet> Inspect(const std::string& commit) const {
    if (commit.empty()) {
      return absl::NotFoundError(Cat("not in the cache at ", CachePath(), ", and no such folder"));
    }
    const auto has = [&](const char* file) { return cache_.Has(commit, file); };
    RETURN_IF_ERROR(RefuseLoneAdapter(has));
    std::vector<std::string> needed = {kConfig};
    std::vector<std::string> wanted(kOptional.begin(), kOptional.end());
    if (has(kTokenizer) || !HasVocabulary(has)) {
      needed.emplace_back(kTokenizer);
    } else {
      wanted.emplace_back(kTokenizer);
      wanted.insert(wanted.end(), kVocabulary.begin(), kVocabulary.end());
    }
    if (has(kWeights) || !has(kIndex)) {
      needed.emplace_back(kWeights);
    } else {
      ASSIGN_OR_RETURN(const FileSet shards, ShardNames(cache_.Snapshot(commit)));
      needed.insert(needed.end(), shards.begin(), shards.end());
      wanted.emplace_back(kWeights);
    }
    for (const std::string& file : needed) {
      if (cache_.Has(commit, file)) continue;
      return absl::NotFoundError(Cat(file, " is not in the cache at ", CachePath()));
    }
    ASSIGN_OR_RETURN(const ModuleFiles modules, ModuleFileNames(cache_.Snapshot(commit)));
    wanted.insert(wanted.end(), modules.configs.begin(), modules.configs.end());
    wanted.insert(wanted.end(), modules.weights.begin(), modules.weights.end());
    FileSet doubts;
    for (const std::string& file : wanted) {
      if (!cache_.Has(commit, file) && !cache_.KnownAbsent(commit, file)) doubts.insert(file);
    }
    return doubts;
  }

  // The weights come after the small files, and the ref last, so that whenever we are killed, a
  // snapshot that we began cannot pass for one that can be served.
  absl::StatusOr<fs::path> FetchSnapshot(const Listing& listing) {
    RETURN_IF_ERROR(CheckFileNames([&](const char* file) { return listing.files.contains(file); }));
    const bool sharded = !listing.files.contains(kWeights);
    for (const char* file : {kConfig, kTokenizer}) RETURN_IF_ERROR(FetchIfListed(listing, file));
    if (!listing.files.contains(kTokenizer)) {
      for (const char* file : kVocabulary) RETURN_IF_ERROR(FetchIfListed(listing, file));
    }
    for (const char* file : kOptional) RETURN_IF_ERROR(FetchIfListed(listing, file));

    fs::path snapshot = cache_.Snapshot(listing.commit);
    ASSIGN_OR_RETURN(const ModuleFiles modules, ModuleFileNames(snapshot));
    for (const std::string& file : modules.configs) RETURN_IF_ERROR(FetchIfListed(listing, file));
    FileSet shards;
    if (sharded) {
      RETURN_IF_ERROR(FetchIfListed(listing, kIndex));
      ASSIGN_OR_RETURN(shards, ShardNames(snapshot));
    }
    for (const std::string& shard : shards) {
      if (listing.files.contains(shard)) continue;
      return Invalid(kIndex, " names ", Quote(shard), ", which the model does not have");
    }
    if (options_.check_before_weights) RETURN_IF_ERROR(options_.check_before_weights(snapshot));
    for (const std::string& file : modules.weights) RETURN_IF_ERROR(FetchIfListed(listing, file));
    RETURN_IF_ERROR(FetchIfListed(listing, kWeights));
    for (const std::string& shard : shards) RETURN_IF_ERROR(FetchIfListed(listing, shard));
    RETURN_IF_ERROR(cache_.WriteRef(listing.commit));
    return snapshot;
  }

  absl::Status FetchIfListed(const Listing& listing, const std::string& file) {
    if (listing.files.contains(file)) return Annotate(Fetch(listing.commit, file), file);
    // The marker only saves a request next time, and a read-only cache must work without it.
    cache_.MarkAbsent(listing.commit, file).IgnoreError();
    return absl::OkStatus();
  }

  absl::Status Fetch(const std::string& commit, const std::string& file) {
    if (cache_.Has(commit, file)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const BlobInfo info, client_.Describe(commit, file));
    const auto on_wait = [&] { Notice(Cat(file, ": waiting for another process to download it")); };
    return cache_.WithLock(info.hash, on_wait, [&]() -> absl::Status {
      const fs::path blob = cache_.Blob(info.hash);
      if (!IsFile(blob)) RETURN_IF_ERROR(client_.Download(commit, file, info, blob));
      return cache_.Link(commit, file, info.hash);
    });
  }

  void Notice(const std::string& line) const {
    if (options_.notice) options_.notice(line);
  }

  std::string CachePath() const { return options_.cache.string(); }

  const RepoId id_;
  const HubOptions& options_;
  const RepoCache cache_;
  Client client_;
};

absl::StatusOr<fs::path> Resolve(std::string_view model, const HubOptions& options) {
  std::error_code error;
  const fs::file_status local = fs::status(model, error);
  if (fs::is_directory(local)) return fs::path(model);
  if (fs::exists(local)) return Invalid("not a folder; name the folder that holds config.json");
  const absl::StatusOr<RepoId> id = ParseRepoId(model);
  if (!id.ok()) {
    if (error == std::errc::permission_denied) return absl::PermissionDeniedError(error.message());
    return id.status();
  }
  if (options.cache.empty()) {
    return absl::FailedPreconditionError("there is no folder for the cache; set HF_HOME");
  }
  return Resolver(*id, options).Resolve();
}

}  // namespace

absl::StatusOr<std::filesystem::path> ResolveModel(std::string_view model,
                                                   const HubOptions& options) {
  absl::StatusOr<std::filesystem::path> folder = Resolve(model, options);
  if (!folder.ok()) return Annotate(folder.status(), Cat("model ", Quote(model)));
  return folder;
}

}  // namespace sardine::hub
