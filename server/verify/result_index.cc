#include "server/verify/result_index.h"

#include "base/json.h"
#include "base/status.h"

namespace sardine::verify {
namespace {

constexpr int64_t kMaxResultBytes = int64_t{1} << 30;
constexpr size_t kLineStartBytes = batch::ResultId::kEnoughOfLine;

}  // namespace

absl::StatusOr<std::string> ResultIndex::Read(const Location& line) const {
  std::string text(line.size, '\0');
  const absl::Status status = file_.file().Read(line.offset, line.size, text.data());
  if (!status.ok()) return absl::DataLossError(status.message());
  return text;
}

absl::StatusOr<batch::ResultId> ResultIndex::IdOf(const batch::Line& line) const {
  if (line.size > kMaxResultBytes) return Invalid("it has more than ", kMaxResultBytes, " bytes");
  if (const auto id = batch::ResultId::AtStartOf(line.text)) return *id;
  if (!line.text.starts_with('{')) return Invalid("it is not a JSON object");
  ASSIGN_OR_RETURN(const std::string text, Read({line.number, line.offset, line.size}));
  const absl::StatusOr<Json> json = Json::Parse(text, "the line");
  if (!json.ok()) return Invalid(json.status().message());
  if (const auto id = batch::ResultId::Parse((*json)["id"].String().value_or(""))) return *id;
  return Invalid("it has no id of sardine batch");
}

// One message says more than one for each line would.
absl::Status ResultIndex::RefuseOtherFile() const {
  batch::LineReader reader(file_.file(), kLineStartBytes);
  bool any_line = false;
  for (batch::Line line;; any_line = true) {
    ASSIGN_OR_RETURN(const bool more, reader.Next(line));
    if (!more) break;
    if (const absl::Status id = IdOf(line).status(); !absl::IsInvalidArgument(id)) return id;
  }
  if (!any_line) return absl::OkStatus();
  return Invalid(file_.path().string(), " holds no result of sardine batch; give the requests ",
                 "first, and then their results");
}

absl::Status ResultIndex::Build(int64_t requests, const Stray& stray) {
  RETURN_IF_ERROR(RefuseOtherFile());
  locations_.resize(requests + 1);
  int64_t count = 0;
  int64_t first_early = 0;  // A line's number.
  batch::LineReader reader = file_.Lines(kLineStartBytes);
  for (batch::Line line;;) {
    ASSIGN_OR_RETURN(const bool more, reader.Next(line));
    if (!more) break;
    const absl::StatusOr<batch::ResultId> id = IdOf(line);
    if (!id.ok() && !absl::IsInvalidArgument(id.status())) return id.status();
    if (!id.ok()) {
      stray(line.number, Cat("no result: ", id.status().message()));
    } else if (id->place > requests) {
      stray(line.number, Cat("a result for request ", id->place, ", and there are ", requests));
    } else if (locations_[id->place]) {
      stray(line.number, Cat("a second result for request ", id->place));
    } else {
      locations_[id->place] = {line.number, line.offset, line.size};
      if (id->place != ++count && first_early == 0) first_early = line.number;
    }
  }
  // Whoever pairs the two files' lines would be misled. An unfinished output is never in order.
  if (count == requests && first_early > 0) {
    stray(first_early, "from here on the results are not in the order of the requests");
  }
  return absl::OkStatus();
}

}  // namespace sardine::verify
