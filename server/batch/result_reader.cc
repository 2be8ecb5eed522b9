#include "server/batch/result_reader.h"

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "base/json.h"
#include "base/status.h"
#include "server/net/api_keys.h"

namespace sardine::batch {
namespace {

constexpr std::string_view kLineStart = R"({"id":"batch_req_)";
constexpr std::string_view kEndOfSuccess = R"(,"error":null})";
// Longer lines are successes, which are known by their end.
constexpr size_t kMaxParsedBytes = 64 << 20;

}  // namespace

std::optional<ResultId> ResultId::Parse(std::string_view text) {
  constexpr std::string_view kStart = "batch_req_";
  if (!text.starts_with(kStart)) return std::nullopt;
  ResultId id;
  const char* end = text.data() + text.size();
  const char* next = std::from_chars(text.data() + kStart.size(), end, id.place).ptr;
  const auto take = [&](uint64_t& part) {
    if (next == end || *next != '_') return false;
    next = std::from_chars(next + 1, end, part, 16).ptr;
    return true;
  };
  take(id.digest);
  if (engine::ModelIdentity model; take(model.files) && take(model.settings)) id.identity = model;
  return id.place > 0 && id.ToString() == text ? std::optional(id) : std::nullopt;
}

std::optional<ResultId> ResultId::AtStartOf(std::string_view line) {
  if (!line.starts_with(kLineStart)) return std::nullopt;
  line.remove_prefix(kLineStart.rfind('"') + 1);
  const size_t end = line.find('"');
  return end == std::string_view::npos ? std::nullopt : Parse(line.substr(0, end));
}

ResultId ResultId::Of(int64_t place, std::string_view model, std::string_view text) {
  ResultId id = {place};
  for (const char byte : net::Sha256(Cat(place, "\n", model, "\n", text)).substr(0, 8)) {
    id.digest = id.digest << 8 | static_cast<unsigned char>(byte);
  }
  return id;
}

std::string ResultId::ToString() const {
  const auto part = [](uint64_t value) { return Cat("_", absl::Hex(value, absl::kZeroPad16)); };
  return Cat("batch_req_", place, part(digest),
             identity ? part(identity->files) + part(identity->settings) : "");
}

ResultReader::ResultReader(const File& file) : file_(file), lines_(file, ResultId::kEnoughOfLine) {}

absl::StatusOr<bool> ResultReader::Next(StoredResult& result) {
  for (Line line;;) {
    ASSIGN_OR_RETURN(const bool more, lines_.Next(line));
    if (!more) break;
    const std::string start = line.text.substr(0, line.text.find('\0'));
    const bool ours = start.starts_with(kLineStart);
    if (!ours && (!kLineStart.starts_with(start) || (line.ended && line.zeros == 0))) {
      return NoResult(line.number);
    }
    if (!ours && line.zeros > 0 && std::ssize(start) + line.zeros < line.size) {
      doubtful_line_ = line.number;
    }
    if (line.zeros > 0 || !line.ended) continue;
    ASSIGN_OR_RETURN(const std::optional<bool> failed, Failed(line));
    if (!failed) continue;
    const std::optional<ResultId> id = ResultId::AtStartOf(line.text);
    if (!id) return NoResult(line.number);
    result = {*id, *failed, line.number, line.offset, line.size};
    any_result_ = true;
    return true;
  }
  if (doubtful_line_ > 0 && !any_result_) return NoResult(doubtful_line_);
  return false;
}

absl::StatusOr<std::optional<bool>> ResultReader::Failed(const Line& line) const {
  std::string text(std::min<int64_t>(line.size, 2 * kEndOfSuccess.size()), '\0');
  RETURN_IF_ERROR(
      file_.Read(line.offset + line.size - std::ssize(text), std::ssize(text), text.data()));
  absl::StripTrailingAsciiWhitespace(&text);
  if (text.ends_with(kEndOfSuccess)) return std::optional(false);
  if (line.size > kMaxParsedBytes) return std::optional<bool>();
  text.resize(line.size);
  RETURN_IF_ERROR(file_.Read(line.offset, line.size, text.data()));
  const absl::StatusOr<Json> json = Json::Parse(text, "");
  return json.ok() ? std::optional(!(*json)["error"].IsNull()) : std::nullopt;
}

absl::Status ResultReader::NoResult(int64_t number) const {
  return Invalid(file_.path().string(), ": line ", number,
                 " is no result of sardine batch; remove that line, or name another file");
}

}  // namespace sardine::batch
