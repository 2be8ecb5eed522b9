#include "server/verify/json_difference.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/ascii.h"
#include "base/json_writer.h"
#include "base/status.h"

namespace sardine::verify {
namespace {

bool SameScalar(const Json& a, const Json& b) {
  if (a.IsString() && b.IsString()) return *a.String() == *b.String();
  if (a.IsBool() && b.IsBool()) return *a.Bool() == *b.Bool();
  if (a.IsInteger() && b.IsInteger()) return a.Compact() == b.Compact();  // A double would round.
  if (!a.IsNumber() || !b.IsNumber()) return a.IsNull() && b.IsNull();
  const double x = *a.Number();
  const double y = *b.Number();
  // Written as an integer, zero has no sign.
  return x == y && (a.IsInteger() || b.IsInteger() || std::signbit(x) == std::signbit(y));
}

std::vector<Json> ElementsOf(const Json& array) {
  std::vector<Json> elements;
  elements.reserve(array.size());
  const auto add = [&](const Json& element) {
    elements.push_back(element);
    return absl::OkStatus();
  };
  array.ForEach(add).IgnoreError();
  return elements;
}

// A key may be anybody's text.
std::string StepTo(const std::string& key) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  const bool is_name = !key.empty() && key.size() <= 64 && std::ranges::all_of(key, plain);
  return is_name ? Cat(".", key) : Cat("[", Quote(key), "]");
}

class Comparison {
 public:
  explicit Comparison(Excuse excuse) : excuse_(excuse) {}

  // The path is made on the way back, and only for a difference.
  std::optional<Difference> Of(const Json& claimed, const Json& actual) {
    if (claimed.IsObject() && actual.IsObject()) return OfObjects(claimed, actual);
    if (claimed.IsArray() && actual.IsArray()) return OfArrays(claimed, actual);
    if (SameScalar(claimed, actual)) return std::nullopt;
    return Difference{"", claimed, actual};
  }

 private:
  std::optional<Difference> OfArrays(const Json& claimed, const Json& actual) {
    const std::vector<Json> elements = ElementsOf(actual);
    std::optional<Difference> found;
    size_t index = 0;
    const auto compare = [&](const Json& element) {
      found = index < elements.size() ? Of(element, elements[index]) : Difference{"", element, {}};
      if (found) return absl::CancelledError();
      ++index;
      return absl::OkStatus();
    };
    claimed.ForEach(compare).IgnoreError();
    if (!found && index < elements.size()) found = {"", {}, elements[index]};
    if (found) found->path.insert(0, Cat("[", index, "]"));
    return found;
  }

  std::optional<Difference> OfObjects(const Json& claimed, const Json& actual) {
    std::optional<Difference> found;
    const auto compare = [&](const std::string& key, const Json& /*value*/) {
      found = OfMember(key, claimed, actual);
      return found ? absl::CancelledError() : absl::OkStatus();
    };
    const auto compare_if_extra = [&](const std::string& key, const Json& value) {
      return actual.Has(key) ? absl::OkStatus() : compare(key, value);
    };
    if (actual.ForEachMember(compare).ok()) claimed.ForEachMember(compare_if_extra).IgnoreError();
    return found;
  }

  std::optional<Difference> OfMember(const std::string& key, const Json& claimed,
                                     const Json& actual) {
    const size_t length = pattern_.size();
    const std::string step = StepTo(key);
    pattern_ += step;
    std::optional<Difference> found;
    if (!excuse_(std::string_view(pattern_).substr(1), claimed[key], actual[key])) {
      if (!claimed.Has(key)) {
        found = {"", {}, actual[key]};
      } else {
        found = actual.Has(key) ? Of(claimed[key], actual[key]) : Difference{"", claimed[key], {}};
      }
    }
    pattern_.resize(length);
    if (found) found->path.insert(0, step);
    return found;
  }

  const Excuse excuse_;
  std::string pattern_;  // With a point before it.
};

}  // namespace

size_t Difference::CommonBytes() const {
  if (!claimed || !actual || !claimed->IsString() || !actual->IsString()) return 0;
  const std::string a = *claimed->String();
  const std::string b = *actual->String();
  size_t common = std::ranges::mismatch(a, b).in1 - a.begin();
  while (common > 0 && (a[common] & 0xC0) == 0x80) --common;
  return common;
}

std::string Difference::Describe() const {
  const size_t common = CommonBytes();
  const auto shown = [&](const Json& value) {
    if (value.IsNumber() && !value.IsInteger()) return JsonWriter().Number(*value.Number()).Take();
    return common == 0 ? value.Brief() : Quote(value.String()->substr(common, 40));
  };
  return Cat(path, common > 0 ? Cat(" after ", common, " bytes") : "", " is ",
             claimed ? shown(*claimed) : "missing", ", and the model gives ",
             actual ? shown(*actual) : "none");
}

std::optional<Difference> FirstDifference(const Json& claimed, const Json& actual, Excuse excuse) {
  std::optional<Difference> found = Comparison(excuse).Of(claimed, actual);
  if (found && found->path.starts_with('.')) found->path.erase(0, 1);
  return found;
}

}  // namespace sardine::verify
