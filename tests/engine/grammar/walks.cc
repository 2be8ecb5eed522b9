#include "tests/engine/grammar/walks.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "base/status.h"

namespace sardine::grammar {
namespace {

// One of the tokens in both sets, each as likely as another.
std::optional<int32_t> DrawCommon(const kernels::TokenMask& a, const kernels::TokenMask& b,
                                  std::mt19937& random) {
  const size_t words = std::min(a.size(), b.size());
  int count = 0;
  for (size_t i = 0; i < words; ++i) {
    if (const uint32_t word = a[i] & b[i]; word != 0) count += std::popcount(word);
  }
  if (count == 0) return std::nullopt;
  int skip = random() % count;
  for (size_t i = 0;; ++i) {
    for (uint32_t word = a[i] & b[i]; word != 0; word &= word - 1) {
      if (skip-- == 0) return i * 32 + std::countr_zero(word);
    }
  }
}

}  // namespace

Walker::Walker(const text::Tokenizer& tokenizer, int32_t eos)
    : eos_(eos),
      single_bytes_((tokenizer.size() + 31) / 32),
      punctuated_(single_bytes_),
      closers_(single_bytes_) {
  for (int32_t id = 0; id < tokenizer.size(); ++id) {
    const std::string_view bytes = tokenizer.TokenBytes(id);
    if (id == eos || bytes.empty() || tokenizer.IsSpecial(id)) continue;
    by_bytes_[std::string(bytes)].push_back(id);
    longest_ = std::max(longest_, bytes.size());
    const uint32_t bit = uint32_t{1} << (id % 32);
    if (bytes.size() == 1) single_bytes_[id / 32] |= bit;
    if (bytes.find_first_of("\"\\{}[],:") != std::string_view::npos) punctuated_[id / 32] |= bit;
    if (bytes == "\"" || bytes == "]" || bytes == "}") closers_[id / 32] |= bit;
  }
}

int32_t Walker::SamplingRequest(const kernels::TokenMask& mask, double haste,
                                std::mt19937& random) const {
  if (random() < haste * std::mt19937::max()) {
    if (kernels::Allows(mask, eos_)) return eos_;
    if (const std::optional<int32_t> closer = DrawCommon(mask, closers_, random)) return *closer;
  }
  const std::array<const kernels::TokenMask*, 3> pools = {&single_bytes_, &punctuated_, &mask};
  if (const auto token = DrawCommon(mask, *pools[random() % 3], random)) return *token;
  return DrawCommon(mask, mask, random).value_or(-1);
}

absl::StatusOr<Walker::Walk> Walker::Wander(engine::Constraint::Ptr start, int max_tokens,
                                            std::mt19937& random) const {
  Walk walk;
  for (engine::Constraint::Ptr point = std::move(start); std::ssize(walk.ids) < max_tokens;) {
    const double haste = std::min(1.0, 0.05 + 2.0 * walk.ids.size() / max_tokens);
    const int32_t token = SamplingRequest(*point->allowed(), haste, random);
    if (token < 0) return absl::InternalError("a mask is empty");
    walk.finished = token == eos_;
    if (walk.finished) break;
    walk.ids.push_back(token);
    ASSIGN_OR_RETURN(point, point->After(token));
  }
  return walk;
}

absl::StatusOr<Walker::Verdict> Walker::Judge(const engine::Constraint::Ptr& start,
                                              std::string_view text) const {
  std::vector<engine::Constraint::Ptr> points(text.size() + 1);  // By the bytes read.
  points[0] = start;
  bool blocked = false;
  for (size_t begin = 0; begin < text.size(); ++begin) {
    if (points[begin] == nullptr) continue;
    for (size_t end = begin + 1; end <= std::min(text.size(), begin + longest_); ++end) {
      const auto found = by_bytes_.find(absl::string_view(&text[begin], end - begin));
      if (found == by_bytes_.end()) continue;
      for (const int32_t token : found->second) {
        if (!kernels::Allows(*points[begin]->allowed(), token)) {
          blocked = true;
          continue;
        }
        ASSIGN_OR_RETURN(engine::Constraint::Ptr next, points[begin]->After(token));
        if (points[end] != nullptr && *points[end]->allowed() != *next->allowed()) {
          return absl::InternalError(Cat("the mask at byte ", end, " depends on the way there"));
        }
        points[end] = std::move(next);
      }
    }
  }
  if (points.back() == nullptr || !kernels::Allows(*points.back()->allowed(), eos_))
    return Verdict::kNever;
  return blocked ? Verdict::kSometimes : Verdict::kAlways;
}

}  // namespace sardine::grammar
