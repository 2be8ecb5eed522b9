#include "server/api/query_reader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/error_details.h"
#include "base/url.h"

namespace sardine::api {

QueryReader::QueryReader(std::string_view target) {
  const size_t mark = target.find('?');
  if (mark == std::string_view::npos) return;
  const auto decoded = [](const std::string& text) {
    return PercentDecoded(absl::StrReplaceAll(text, {{"+", " "}}));
  };
  for (const auto part :
       absl::StrSplit(std::string(target.substr(mark + 1)), '&', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> pair = absl::StrSplit(part, absl::MaxSplits('=', 1));
    left_[decoded(pair.first)].push_back(decoded(pair.second));
  }
}

std::vector<std::string> QueryReader::Take(std::string_view name) {
  const auto found = left_.find(name);
  return found == left_.end() ? std::vector<std::string>()
                              : std::move(left_.extract(found).mapped());
}

std::optional<std::string> QueryReader::Text(std::string_view name) {
  const std::vector<std::string> values = Take(name);
  if (values.size() > 1) Check(InvalidField(Field::AsSent(Cat(name)), " is given more than once"));
  return values.empty() ? std::nullopt : std::optional(values[0]);
}

std::optional<bool> QueryReader::Bool(std::string_view name) {
  const std::optional<std::string> text = Text(name);
  if (!text) return std::nullopt;
  bool value = false;
  if (absl::SimpleAtob(*text, &value)) return value;
  Check(InvalidField(Field::AsSent(Cat(name)), " must be true or false, not ", Quote(*text)));
  return std::nullopt;
}

void QueryReader::CheckWord(std::string_view name, const std::string& value,
                            std::initializer_list<std::string_view> words) {
  if (std::ranges::count(words, value) > 0) return;
  std::string listed;
  for (const std::string_view word : words) listed += Cat(listed.empty() ? "" : " or ", word);
  Check(InvalidField(Field::AsSent(Cat(name)), " must be ", listed, ", not ", Quote(value)));
}

std::optional<std::string> QueryReader::OneOf(std::string_view name,
                                              std::initializer_list<std::string_view> words) {
  std::optional<std::string> value = Text(name);
  if (value) CheckWord(name, *value, words);
  return value;
}

std::vector<std::string> QueryReader::SomeOf(std::string_view name,
                                             std::initializer_list<std::string_view> words) {
  std::vector<std::string> values = Take(name);
  for (const std::string& value : values) CheckWord(name, value, words);
  return values;
}

absl::Status QueryReader::Finish() {
  if (!left_.empty()) {
    Check(UnsupportedField(Field::AsSent(QuoteIfOdd(left_.begin()->first)),
                           " is not supported in the query"));
  }
  return status_;
}

}  // namespace sardine::api
