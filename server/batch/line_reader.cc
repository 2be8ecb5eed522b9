#include "server/batch/line_reader.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/status.h"

namespace sardine::batch {

absl::Status LineReader::ReadLine(Line& line) {
  line = {.number = ++lines_, .offset = offset_};
  while (!line.ended && offset_ < file_.size()) {
    if (unread_.empty()) {
      block_.resize(std::min(kBlockBytes, file_.size() - offset_));
      RETURN_IF_ERROR(read_ ? read_(offset_, block_)
                            : file_.Read(offset_, std::ssize(block_), block_.data()));
      unread_ = block_;
    }
    const size_t newline = unread_.find('\n');
    line.ended = newline != std::string_view::npos;
    const std::string_view part = unread_.substr(0, line.ended ? newline + 1 : newline);
    line.cut = line.cut || part.size() > max_bytes_ - line.text.size();
    line.text += part.substr(0, max_bytes_ - line.text.size());
    if (part.find('\0') != std::string_view::npos) line.zeros += std::ranges::count(part, '\0');
    unread_.remove_prefix(part.size());
    offset_ += std::ssize(part);
  }
  line.size = offset_ - line.offset;
  return absl::OkStatus();
}

absl::StatusOr<bool> LineReader::Next(Line& line) {
  while (offset_ < file_.size()) {
    RETURN_IF_ERROR(ReadLine(line));
    const std::string& text = line.text;
    if (line.number == 1 && (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))) {
      return Invalid(file_.path().string(), ": saved as UTF-16; save it as UTF-8");
    }
    // Files that were joined may have one each.
    if (text.starts_with("\xEF\xBB\xBF")) line.text.erase(0, 3);
    absl::StripAsciiWhitespace(&line.text);
    if (!text.empty() || line.cut) return true;
  }
  return false;
}

}  // namespace sardine::batch
