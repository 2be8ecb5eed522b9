#include "engine/text/vocabulary_files.h"

#include <string>
#include <string_view>

#include "base/file.h"
#include "base/status.h"
#include "base/utf8.h"
#include "engine/text/steps.h"
#include "engine/text/unicode.h"

namespace sardine::text {
namespace {

// Visits each line that is not blank, without the white space at its end. Lines count from 0.
absl::Status ForEachLine(const std::filesystem::path& path,
                         absl::FunctionRef<void(std::string_view line, int number)> visit) {
  constexpr int64_t kMaxBytes = 32 << 20;
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path, kMaxBytes));
  if (const size_t valid = ValidUtf8Prefix(text); valid < text.size()) {
    return Invalid(path.string(), " is not valid UTF-8 at byte ", valid);
  }
  std::string_view rest = text;
  if (rest.starts_with(kByteOrderMark)) rest.remove_prefix(kByteOrderMark.size());
  for (int number = 0; !rest.empty(); ++number) {
    const size_t end = std::min(rest.find('\n'), rest.size() - 1) + 1;
    const std::string_view line = StripTrailingSpace(rest.substr(0, end));
    if (!line.empty()) visit(line, number);
    rest.remove_prefix(end);
  }
  return absl::OkStatus();
}

// A token's id is the number of its line.
absl::StatusOr<Json> ReadWordPieces(const std::filesystem::path& path) {
  std::string members;
  RETURN_IF_ERROR(ForEachLine(path, [&](std::string_view token, int id) {
    members += Cat(members.empty() ? "" : ",", JsonText(token), ":", id);
  }));
  return Json::Parse(Cat(R"({"model": {"type": "WordPiece", "vocab": {)", members, "}}}"),
                     path.string());
}

absl::StatusOr<Json> ReadVocabularyAndMerges(const std::filesystem::path& folder) {
  ASSIGN_OR_RETURN(const Json vocabulary, Json::Load(folder / "vocab.json"));
  std::string merges;
  RETURN_IF_ERROR(ForEachLine(folder / "merges.txt", [&](std::string_view merge, int) {
    if (!merge.starts_with("#version")) merges += Cat(merges.empty() ? "" : ",", JsonText(merge));
  }));
  return Json::Parse(Cat(R"({"model": {"type": "BPE", "vocab": )", vocabulary.Compact(),
                         R"(, "merges": [)", merges, "]}}"),
                     Cat((folder / "vocab.json").string(), " with merges.txt"));
}

}  // namespace

absl::StatusOr<Json> ReadVocabularyFiles(const std::filesystem::path& folder,
                                         const TokenizerClass& chosen) {
  if (chosen.model_type == "WordPiece" && Exists(folder / "vocab.txt")) {
    return ReadWordPieces(folder / "vocab.txt");
  }
  if (chosen.byte_level && Exists(folder / "vocab.json")) return ReadVocabularyAndMerges(folder);
  for (const char* name : {"tokenizer.model", "sentencepiece.bpe.model", "tiktoken.model",
                           "tekken.json", "vocab.txt", "vocab.json"}) {
    if (!Exists(folder / name)) continue;
    return Unsupported((folder / name).string(), " is not supported for this model, which has no ",
                       "tokenizer.json; save its tokenizer again with transformers to make one");
  }
  return Json::Load(folder / "tokenizer.json");  // For its error.
}

}  // namespace sardine::text
