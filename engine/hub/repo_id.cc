#include "engine/hub/repo_id.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/file_name.h"
#include "base/gguf_names.h"
#include "base/status.h"

namespace sardine::hub {
namespace {

bool IsHex(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// The hub's rule for either half of an id. "--" would be ambiguous in the cache's folder names.
bool IsNamePart(std::string_view part) {
  constexpr size_t kMaxLength = 96;
  const auto is_word = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  return !part.empty() && part.size() <= kMaxLength && is_word(part.front()) &&
         is_word(part.back()) && part.find("--") == std::string_view::npos &&
         part.find("..") == std::string_view::npos &&
         std::ranges::all_of(part, [&](char c) { return is_word(c) || c == '-' || c == '.'; });
}

}  // namespace

absl::StatusOr<RepoId> ParseRepoId(std::string_view model) {
  const size_t at = model.find('@');
  const size_t colon = model.substr(0, at).find(':');
  const std::string_view name = model.substr(0, std::min(at, colon));
  if (colon == std::string_view::npos && HasGgufName(model))
    return absl::NotFoundError("no such file");
  if (name.empty() || std::ranges::count(name, '/') > 1 || name.find_first_of("/.~") == 0 ||
      name.ends_with('/')) {
    return absl::NotFoundError("no such folder (a hub id has the form org/name)");
  }
  // With no organisation, both parts are the whole name.
  const size_t slash = name.find('/');
  if (!IsNamePart(name.substr(0, slash)) || !IsNamePart(name.substr(slash + 1))) {
    return Invalid(
        "no such folder, and not a valid hub id: org and name take up to 96 letters, digits, "
        "'_', '-' and '.', with no \"--\" or \"..\", and no '-' or '.' at either end");
  }
  const std::string_view revision = at == std::string_view::npos ? "main" : model.substr(at + 1);
  if (!StaysInFolder(revision)) return Invalid("not a valid revision: ", Quote(revision));
  const std::string_view tag =
      colon == std::string_view::npos ? "" : model.substr(0, at).substr(colon + 1);
  if (colon != std::string_view::npos && tag.empty())
    return Invalid("there is no tag after the colon");
  if (revision.find(':') != std::string_view::npos) {
    return Invalid("a tag goes before the revision, as in org/name:Q4_K_M@main");
  }
  return RepoId{std::string(name), std::string(revision), std::string(tag)};
}

bool IsSha1(std::string_view text) { return text.size() == 40 && IsHex(text); }
bool IsSha256(std::string_view text) { return text.size() == 64 && IsHex(text); }

}  // namespace sardine::hub
