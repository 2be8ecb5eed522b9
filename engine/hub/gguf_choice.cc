#include "engine/hub/gguf_choice.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/file_name.h"
#include "base/gguf_names.h"
#include "base/status.h"

namespace sardine::hub {
namespace {

// The first file of each model. The others hold a vision tower, a draft head or statistics.
std::vector<std::string> GgufModels(const std::set<std::string>& files) {
  std::vector<std::string> models;
  for (const std::string& file : files) {
    const std::string name = absl::AsciiStrToLower(std::filesystem::path(file).filename().string());
    const bool other = name.find("mmproj") != std::string::npos || name.starts_with("mtp-") ||
                       name.starts_with("imatrix") || name.ends_with("imatrix.gguf");
    if (HasGgufName(file) && !other && StaysInFolder(file) && !GgufSplitsOf(file).empty()) {
      models.push_back(file);
    }
  }
  return models;
}

// An underscore may come before a word, and after one goes on with it: Q4_K is not Q4_K_M.
bool HasWord(const std::string& path, const std::string& word) {
  const std::string text = Cat("/", absl::AsciiStrToLower(path), "/");
  const std::string wanted = absl::AsciiStrToLower(word);
  for (size_t at = text.find(wanted, 1); at != std::string::npos; at = text.find(wanted, at + 1)) {
    const char next = text[at + wanted.size()];
    if (!absl::ascii_isalnum(text[at - 1]) && !absl::ascii_isalnum(next) && next != '_')
      return true;
  }
  return false;
}

// The last word of its name, before any number of a part.
std::string TagOf(const std::string& file) {
  const size_t parts = GgufSplitsOf(file).size();
  const std::string split = GgufSplitSuffix(1, static_cast<int64_t>(parts));
  const std::string stem =
      file.substr(0, file.ends_with(split) ? file.size() - split.size() : file.rfind('.'));
  return stem.substr(stem.find_last_of("/-.") + 1);
}

// Of several, the shortest, which has no further qualifier. Empty if there is none.
std::string FindTag(const std::vector<std::string>& models, const std::string& tag) {
  std::string best;
  for (const std::string& model : models) {
    if (HasWord(model, tag) && (best.empty() || model.size() < best.size())) best = model;
  }
  return best;
}

}  // namespace

bool HasGgufModel(const std::set<std::string>& files) { return !GgufModels(files).empty(); }

absl::StatusOr<std::vector<std::string>> ChooseGguf(const std::set<std::string>& files,
                                                    const std::string& tag) {
  constexpr size_t kMostListed = 64;
  const std::vector<std::string> models = GgufModels(files);
  if (models.empty()) return absl::NotFoundError("the model has no GGUF file");
  std::string first = FindTag(models, tag.empty() ? "Q4_K_M" : tag);
  if (first.empty() && tag.empty()) first = FindTag(models, "Q8_0");
  if (first.empty() && tag.empty()) first = models.front();
  if (first.empty()) {
    std::set<std::string> tags;
    for (const std::string& model : models) {
      if (tags.size() < kMostListed) tags.insert(Quote(TagOf(model)));
    }
    return absl::NotFoundError(Cat("the model has no GGUF file with the tag ", Quote(tag),
                                   "; its tags are ", absl::StrJoin(tags, ", ")));
  }
  std::vector<std::string> parts = GgufSplitsOf(first);
  for (const std::string& part : parts) {
    if (!files.contains(part)) return absl::NotFoundError(Cat("the model lacks ", Quote(part)));
  }
  return parts;
}

}  // namespace sardine::hub
