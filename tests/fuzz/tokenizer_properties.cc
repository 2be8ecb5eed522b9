#include "tests/fuzz/tokenizer_properties.h"

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "base/utf8.h"
#include "engine/text/detokenizer.h"
#include "engine/text/stop_strings.h"
#include "tests/fuzz/fuzz.h"

namespace sardine {
namespace {

using Ids = std::vector<int32_t>;

// A place in valid UTF-8 that is not within a character.
size_t AnyBoundary(std::string_view text, std::minstd_rand& random) {
  return ValidUtf8Prefix(text.substr(0, random() % (text.size() + 1)));
}

void CheckInRange(const text::Tokenizer& tokenizer, const Ids& ids) {
  for (const int32_t id : ids) FUZZ_CHECK(id >= 0 && id < tokenizer.size(), id);
}

// Stopping early at a limit changes neither the verdict nor the ids that are kept.
void CheckLimits(const text::Tokenizer& tokenizer, std::string_view text, const Ids& ids,
                 std::minstd_rand& random) {
  text::EncodeOptions options = {.add_special_tokens = false, .max_tokens = std::ssize(ids)};
  SARDINE_CHECK(tokenizer.Encode(text, options).value() == ids);
  if (ids.empty()) return;
  options.max_tokens = random() % ids.size();
  FUZZ_CHECK(absl::IsOutOfRange(tokenizer.Encode(text, options).status()), options.max_tokens);
  options.truncate = true;
  const Ids kept = tokenizer.Encode(text, options).value();
  FUZZ_CHECK(kept == Ids(ids.begin(), ids.begin() + options.max_tokens) ||
                 kept == Ids(ids.end() - options.max_tokens, ids.end()),
             options.max_tokens);
}

void CheckPair(const text::Tokenizer& tokenizer, std::string_view text, std::minstd_rand& random) {
  const size_t cut = AnyBoundary(text, random);
  const auto encode = [&](const text::EncodeOptions& options) {
    return tokenizer.EncodePair(text.substr(0, cut), text.substr(cut), options);
  };
  const absl::StatusOr<text::TokenPair> whole = encode({});
  if (!whole.ok()) return CheckRefusal(whole.status());
  CheckInRange(tokenizer, whole->ids);
  const int64_t limit = random() % (whole->ids.size() + 1);
  FUZZ_CHECK(encode({.max_tokens = limit}).ok() == (limit == std::ssize(whole->ids)), limit);
  const absl::StatusOr<text::TokenPair> kept = encode({.max_tokens = limit, .truncate = true});
  if (!kept.ok()) return FUZZ_CHECK(absl::IsOutOfRange(kept.status()), kept.status().message());
  FUZZ_CHECK(std::ssize(kept->ids) == limit && kept->second_segment <= limit, limit);
}

void CheckPlain(const text::Tokenizer& tokenizer, std::string_view text, std::minstd_rand& random) {
  std::vector<size_t> cuts(4);
  for (size_t& cut : cuts) cut = AnyBoundary(text, random);
  std::ranges::sort(cuts);
  const text::ByteRange plain[] = {{cuts[0], cuts[1]}, {cuts[2], cuts[3]}};
  const absl::StatusOr<Ids> ids = tokenizer.Encode(text, {.plain = plain});
  ids.ok() ? CheckInRange(tokenizer, *ids) : CheckRefusal(ids.status());
}

std::string Streamed(const text::Tokenizer& tokenizer, const Ids& ids, bool skip_special_tokens,
                     std::shared_ptr<const text::StopStrings> stops) {
  text::Detokenizer stream(tokenizer, {}, skip_special_tokens);
  text::StopCutter cutter(std::move(stops));
  std::string text;
  for (size_t i = 0; i <= ids.size(); ++i) {
    const std::string delta = cutter.Push(i < ids.size() ? stream.Push(ids[i]) : stream.Finish());
    FUZZ_CHECK(IsValidUtf8(delta), Quote(delta));
    text += delta;
  }
  return text + cutter.Finish();
}

void CheckIds(const text::Tokenizer& tokenizer, const Ids& ids, std::minstd_rand& random) {
  const bool skip = random() % 2 == 0;
  const std::string whole = tokenizer.Decode(ids, skip);
  FUZZ_CHECK(IsValidUtf8(whole), Quote(whole));
  const std::string streamed = Streamed(tokenizer, ids, skip, nullptr);
  // They may differ on a run of fallback bytes that has an invalid one.
  FUZZ_CHECK(streamed == whole || whole.find(kReplacementChar) != std::string::npos ||
                 tokenizer.cleans_up_spaces(),
             Quote(whole));

  std::string stop = streamed.substr(AnyBoundary(streamed, random), 1 + random() % 12);
  stop.resize(ValidUtf8Prefix(stop));
  if (random() % 2 == 0) stop += 'e';  // Most often a near miss.
  if (stop.empty()) return;
  const auto stops = std::make_shared<text::StopStrings>(std::span(&stop, 1));
  FUZZ_CHECK(Streamed(tokenizer, ids, skip, stops) == streamed.substr(0, streamed.find(stop)),
             Quote(stop));
}

}  // namespace

void CheckEncoding(const text::Tokenizer& tokenizer, std::string_view text,
                   std::minstd_rand& random) {
  if (!IsValidUtf8(text)) {
    SARDINE_CHECK(absl::IsInvalidArgument(tokenizer.Encode(text).status()));
    text = text.substr(0, ValidUtf8Prefix(text));
  }
  const absl::StatusOr<Ids> ids = tokenizer.Encode(text, {.add_special_tokens = false});
  if (!ids.ok()) return CheckRefusal(ids.status());
  CheckInRange(tokenizer, *ids);
  CheckLimits(tokenizer, text, *ids, random);
  CheckPair(tokenizer, text, random);
  CheckPlain(tokenizer, text, random);
  CheckIds(tokenizer, *ids, random);
}

void CheckDecoding(const text::Tokenizer& tokenizer, std::string_view bytes,
                   std::minstd_rand& random) {
  Ids ids;
  // An id is a byte, or one time in four any other, from one below the first to one past the last.
  for (const char byte : bytes.substr(0, 64)) {
    const int64_t id = random() % 4 == 0 ? random() : static_cast<uint8_t>(byte) + 1;
    ids.push_back(static_cast<int32_t>(id % (tokenizer.size() + 2) - 1));
  }
  CheckIds(tokenizer, ids, random);
}

}  // namespace sardine
