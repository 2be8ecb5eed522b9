// ResolveModel: which files serving needs, and when to ask the hub for them.
#include "engine/hub/hub.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/file_name.h"
#include "base/gguf_names.h"
#include "base/json.h"
#include "base/status.h"
#include "engine/hub/cache.h"
#include "engine/hub/client.h"
#include "engine/hub/gguf_choice.h"
#include "engine/hub/repo_id.h"

namespace sardine::hub {
namespace {

namespace fs = std::filesystem;
using FileSet = std::set<std::string>;

constexpr char kModules[] = "modules.json";
constexpr char kConfig[] = "config.json";
constexpr char kAdapter[] = "adapter_config.json";
constexpr char kAdapterWeights[] = "adapter_model.safetensors";
constexpr char kTokenizer[] = "tokenizer.json";
// What a tokenizer is built from if there is no tokenizer.json.
constexpr std::array kVocabulary = {"vocab.txt", "vocab.json", "merges.txt"};
// A model or an adapter may have these.
constexpr std::array kTextFiles = {"generation_config.json",
                                   "tokenizer_config.json",
                                   "special_tokens_map.json",
                                   "added_tokens.json",
                                   "chat_template.jinja",
                                   "chat_template.json",
                                   "additional_chat_templates/tool_use.jinja",
                                   "additional_chat_templates/default.jinja"};
// Without these, a model that sees pictures can still serve text.
constexpr std::array kProcessorFiles = {"preprocessor_config.json", "processor_config.json"};
constexpr std::array kOptional = {"hf_quant_config.json",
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

bool IsLoneAdapter(HasFile has) { return has(kAdapter) && !has(kWeights) && !has(kIndex); }

bool IsProcessorFile(const std::string& file) {
  return std::ranges::find(kProcessorFiles, file) != kProcessorFiles.end();
}

// What is wrong with a config is for its reader to say.
bool SeesPictures(const fs::path& snapshot) {
  const absl::StatusOr<Json> config = Json::Load(snapshot / kConfig);
  return config.ok() && !(*config)["vision_config"].IsNull();
}

// Whether a commit with these files can be served, as far as their names tell.
absl::Status CheckFileNames(HasFile has) {
  if (!has(kWeights) && !has(kIndex)) {
    return Unsupported("the model has no safetensors weights (", kWeights, " or ", kIndex,
                       "), and no GGUF file");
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
    const absl::StatusOr<FileSet> doubts =
        id_.tag.empty() ? Inspect(commit)
                        : absl::NotFoundError(
                              Cat("no GGUF file with that tag is in the cache at ", CachePath()));
    if (!doubts.ok()) {
      if (absl::StatusOr<fs::path> gguf = GgufAt(commit); !absl::IsNotFound(gguf.status())) {
        return gguf;
      }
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
    absl::StatusOr<fs::path> fetched = listing.ok() ? FetchSnapshot(*listing) : listing.status();
    if (fetched.ok()) return fetched;
    for (const std::string& file : *doubts) {
      if (IsProcessorFile(file)) continue;
      if (listing.ok()) return fetched;
      // Shards serve as well as the single file.
      if (file == kWeights || !cache_.KnownPresent(commit, file)) continue;
      return absl::NotFoundError(Cat("the model has ", file, ", but it is not in the cache at ",
                                     CachePath(), " (", listing.status().message(), ")"));
    }
    Notice(Cat(id_.name, ": using the cached files without ", absl::StrJoin(*doubts, ", "),
               ", which the model may have (", fetched.status().message(), ")"));
    return cache_.Snapshot(commit);
  }

 private:
  bool WantsGguf(const FileSet& files) const {
    if (!id_.tag.empty()) return true;
    return !files.contains(kWeights) && !files.contains(kIndex) && HasGgufModel(files);
  }

  // From the commit that the cache stands at, so that one tag never hides another. The choice is
  // among all the commit's files, since a cached one may be only the second best.
  absl::StatusOr<fs::path> GgufAt(const std::string& commit) {
    if (commit.empty()) return absl::NotFoundError("");
    const FileSet cached = cache_.Files(commit);
    if (!WantsGguf(cached)) return absl::NotFoundError("");
    absl::StatusOr<Listing> listing = absl::UnavailableError("HF_HUB_OFFLINE is set");
    if (const std::optional<FileSet> known = cache_.Listed(commit)) {
      listing = Listing{commit, *known};
    } else if (!options_.offline) {
      listing = client_.ListQuickly(commit);
      if (listing.ok()) cache_.KeepListed(commit, listing->files).IgnoreError();
    }
    const FileSet& all = listing.ok() ? listing->files : cached;
    if (!WantsGguf(all)) return absl::NotFoundError("");
    ASSIGN_OR_RETURN(const std::vector<std::string> files, ChooseGguf(all, id_.tag));
    if (!std::ranges::includes(cached, files)) {
      return options_.offline ? absl::NotFoundError("") : FetchGguf(*listing);
    }
    if (!listing.ok()) {
      Notice(Cat(id_.name, ": using the cached ", Quote(files.front()),
                 ", though the model may have a closer match (", listing.status().message(), ")"));
    }
    return cache_.Snapshot(commit) / files.front();
  }

  // Fails unless the cached snapshot can be served. Gives the files that it lacks, and that we
  // would use if the commit had them, as it may.
  absl::StatusOr<FileSet> Inspect(const std::string& commit) const {
    if (commit.empty()) {
      return absl::NotFoundError(Cat("not in the cache at ", CachePath(), ", and no such folder"));
    }
    const auto has = [&](const char* file) { return cache_.Has(commit, file); };
    if (IsLoneAdapter(has) && !WantsGguf(cache_.Files(commit))) return InspectAdapter(commit);
    std::vector<std::string> needed = {kConfig};
    std::vector<std::string> wanted(kOptional.begin(), kOptional.end());
    wanted.insert(wanted.end(), kTextFiles.begin(), kTextFiles.end());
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
    for (const std::string& file : needed) RETURN_IF_ERROR(CheckCached(commit, file));
    if (SeesPictures(cache_.Snapshot(commit))) {
      wanted.insert(wanted.end(), kProcessorFiles.begin(), kProcessorFiles.end());
    }
    ASSIGN_OR_RETURN(const ModuleFiles modules, ModuleFileNames(cache_.Snapshot(commit)));
    wanted.insert(wanted.end(), modules.configs.begin(), modules.configs.end());
    wanted.insert(wanted.end(), modules.weights.begin(), modules.weights.end());
    return Doubts(commit, wanted);
  }

  absl::StatusOr<FileSet> InspectAdapter(const std::string& commit) const {
    RETURN_IF_ERROR(CheckCached(commit, kAdapterWeights));
    // With whole weights beside it, it would be a model.
    std::vector<std::string> wanted = {kWeights, kIndex, kTokenizer};
    wanted.insert(wanted.end(), kTextFiles.begin(), kTextFiles.end());
    if (!cache_.Has(commit, kTokenizer)) {
      wanted.insert(wanted.end(), kVocabulary.begin(), kVocabulary.end());
    }
    return Doubts(commit, wanted);
  }

  absl::Status CheckCached(const std::string& commit, const std::string& file) const {
    if (cache_.Has(commit, file)) return absl::OkStatus();
    return absl::NotFoundError(Cat(file, " is not in the cache at ", CachePath()));
  }

  FileSet Doubts(const std::string& commit, const std::vector<std::string>& wanted) const {
    FileSet doubts;
    for (const std::string& file : wanted) {
      if (!cache_.Has(commit, file) && !cache_.KnownAbsent(commit, file)) doubts.insert(file);
    }
    return doubts;
  }

  // The weights come after the small files, and the ref last, so that whenever we are killed, a
  // snapshot that we began cannot pass for one that can be served.
  absl::StatusOr<fs::path> FetchSnapshot(const Listing& listing) {
    if (WantsGguf(listing.files)) return FetchGguf(listing);
    const auto has = [&](const char* file) { return listing.files.contains(file); };
    if (IsLoneAdapter(has)) return FetchAdapter(listing);
    RETURN_IF_ERROR(CheckFileNames(has));
    const bool sharded = !has(kWeights);
    RETURN_IF_ERROR(FetchIfListed(listing, kConfig));
    RETURN_IF_ERROR(FetchTextFiles(listing));
    for (const char* file : kOptional) RETURN_IF_ERROR(FetchIfListed(listing, file));

    fs::path snapshot = cache_.Snapshot(listing.commit);
    if (SeesPictures(snapshot)) {
      for (const char* file : kProcessorFiles) RETURN_IF_ERROR(FetchIfListed(listing, file));
    }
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
    RETURN_IF_ERROR(
        CheckBeforeWeights(listing.commit, snapshot, sharded ? shards : FileSet{kWeights}));
    for (const std::string& file : modules.weights) RETURN_IF_ERROR(FetchIfListed(listing, file));
    RETURN_IF_ERROR(FetchIfListed(listing, kWeights));
    for (const std::string& shard : shards) RETURN_IF_ERROR(FetchIfListed(listing, shard));
    RETURN_IF_ERROR(cache_.WriteRef(listing.commit));
    return snapshot;
  }

  absl::StatusOr<fs::path> FetchAdapter(const Listing& listing) {
    if (!listing.files.contains(kAdapterWeights)) {
      return Unsupported("the adapter has no safetensors weights (", kAdapterWeights, ")");
    }
    RETURN_IF_ERROR(FetchTextFiles(listing));
    // The first two are only marked as absent.
    for (const char* file : {kWeights, kIndex, kAdapter, kAdapterWeights}) {
      RETURN_IF_ERROR(FetchIfListed(listing, file));
    }
    RETURN_IF_ERROR(cache_.WriteRef(listing.commit));
    return cache_.Snapshot(listing.commit);
  }

  absl::Status FetchTextFiles(const Listing& listing) {
    RETURN_IF_ERROR(FetchIfListed(listing, kTokenizer));
    if (!listing.files.contains(kTokenizer)) {
      for (const char* file : kVocabulary) RETURN_IF_ERROR(FetchIfListed(listing, file));
    }
    for (const char* file : kTextFiles) RETURN_IF_ERROR(FetchIfListed(listing, file));
    return absl::OkStatus();
  }

  absl::StatusOr<fs::path> FetchGguf(const Listing& listing) {
    ASSIGN_OR_RETURN(const std::vector<std::string> files, ChooseGguf(listing.files, id_.tag));
    fs::path first = cache_.Snapshot(listing.commit) / files.front();
    RETURN_IF_ERROR(CheckBeforeWeights(listing.commit, first, {files.begin(), files.end()}));
    for (const std::string& file : files) RETURN_IF_ERROR(FetchIfListed(listing, file));
    // The list only saves a request next time.
    cache_.KeepListed(listing.commit, listing.files).IgnoreError();
    RETURN_IF_ERROR(cache_.WriteRef(listing.commit));
    return first;
  }

  absl::Status CheckBeforeWeights(const std::string& commit, const fs::path& model,
                                  const FileSet& weights) {
    std::map<fs::path, std::string> missing;
    for (const std::string& file : weights) {
      if (!cache_.Has(commit, file)) missing[cache_.Snapshot(commit) / file] = file;
    }
    if (!options_.check_before_weights || missing.empty()) return absl::OkStatus();
    return options_.check_before_weights(model, [&](const fs::path& path) {
      return missing.contains(path) ? OpenRemote(commit, missing.at(path)) : File::Open(path);
    });
  }

  // Only headers are read, so it keeps the start of the file, and doubles that as need be.
  absl::StatusOr<File> OpenRemote(const std::string& commit, const std::string& file) {
    constexpr int64_t kLeastBytes = 64 << 10;
    const absl::StatusOr<BlobInfo> info = Describe(commit, file);
    RETURN_IF_ERROR(Annotate(info.status(), file));
    if (IsFile(cache_.Blob(info->hash))) {
      RETURN_IF_ERROR(Annotate(Fetch(commit, file), file));
      return File::Open(cache_.Snapshot(commit) / file);
    }
    const auto fetch = [=, this, all = info->size, start = std::make_shared<std::string>()](
                           int64_t offset, int64_t size, void* out) -> absl::Status {
      if (offset + size > std::ssize(*start)) {
        const int64_t wanted = std::max({offset + size, 2 * std::ssize(*start), kLeastBytes});
        RETURN_IF_ERROR(
            Annotate(client_.ReadStart(commit, file, std::min(wanted, all), *start), file));
      }
      start->copy(static_cast<char*>(out), size, offset);
      return absl::OkStatus();
    };
    return File::Remote(cache_.Snapshot(commit) / file, info->size, fetch);
  }

  absl::StatusOr<BlobInfo> Describe(const std::string& commit, const std::string& file) {
    if (const auto known = described_.find(file); known != described_.end()) return known->second;
    ASSIGN_OR_RETURN(const BlobInfo info, client_.Describe(commit, file));
    return described_[file] = info;
  }

  absl::Status FetchIfListed(const Listing& listing, const std::string& file) {
    if (listing.files.contains(file)) return Annotate(Fetch(listing.commit, file), file);
    // The marker only saves a request next time, and a read-only cache must work without it.
    cache_.MarkAbsent(listing.commit, file).IgnoreError();
    return absl::OkStatus();
  }

  absl::Status Fetch(const std::string& commit, const std::string& file) {
    if (cache_.Has(commit, file)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const BlobInfo info, Describe(commit, file));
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
  std::map<std::string, BlobInfo> described_;  // Of the one commit that it fetches from.
};

// Some tools store one under its hash.
bool IsGguf(const fs::path& path) {
  std::string magic(kGgufMagic.size(), '\0');
  const absl::StatusOr<File> file = File::Open(path);
  return HasGgufName(path.string()) ||
         (file.ok() && file->Read(0, std::ssize(magic), magic.data()).ok() && magic == kGgufMagic);
}

absl::StatusOr<fs::path> Resolve(std::string_view model, const HubOptions& options) {
  std::error_code error;
  const fs::file_status local = fs::status(model, error);
  if (fs::is_directory(local)) return fs::path(model);
  if (fs::exists(local)) {
    if (IsGguf(model)) return fs::path(model);
    return Invalid("not a folder or a GGUF file; name the folder that holds config.json");
  }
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
