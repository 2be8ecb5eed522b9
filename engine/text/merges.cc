#include "engine/text/merges.h"

#include <algorithm>
#include <array>
#include <functional>
#include <string>

#include "absl/container/inlined_vector.h"
#include "base/status.h"
#include "base/utf8.h"

namespace sardine::text {
namespace {

// Orders as the pair does.
uint64_t Pack(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

absl::StatusOr<std::array<std::string, 2>> ReadPair(const Json& json) {
  std::array<std::string, 2> pair;
  if (json.IsArray() && json.size() == 2) {
    size_t index = 0;
    RETURN_IF_ERROR(json.ForEach([&](const Json& part) {
      ASSIGN_OR_RETURN(pair[index++], part.String());
      return absl::OkStatus();
    }));
    return pair;
  }
  if (json.IsString()) {
    ASSIGN_OR_RETURN(const std::string line, json.String());
    const size_t space = line.find(' ');
    if (space != std::string::npos && space == line.rfind(' ')) {
      pair = {line.substr(0, space), line.substr(space + 1)};
      return pair;
    }
  }
  return Invalid(json.Where(), " must be a pair of tokens, not ", json.Brief());
}

constexpr int32_t kNone = -1;

// A symbol in a doubly linked list.
struct Node {
  int32_t id;
  int32_t previous;
  int32_t next;
  int32_t rank = kNone;    // Of the rule that joins it to the next one,
  int32_t merged = kNone;  // and that rule's result.
};

}  // namespace

absl::StatusOr<Merges> Merges::FromJson(const Json& json, const Vocabulary& vocabulary) {
  if (!json.IsArray()) return Invalid(json.Where(), " must be an array");
  Merges merges;
  merges.rules_.reserve(json.size());
  int32_t rank = 0;
  RETURN_IF_ERROR(
      json.ForEach([&](const Json& rule) { return merges.Add(rule, rank++, vocabulary); }));
  return merges;
}

absl::StatusOr<Merges> Merges::FromScores(std::span<const std::optional<float>> scores,
                                          const Vocabulary& vocabulary) {
  constexpr size_t kLongestToken = 256;   // Each of a token's cuts is looked up.
  constexpr size_t kMostRules = 2 << 20;  // Gemma's vocabulary gives about 600,000.
  std::vector<float> ranked;
  for (const std::optional<float>& score : scores) {
    if (score) ranked.push_back(*score);
  }
  std::ranges::sort(ranked, std::greater());
  Merges merges;
  for (int32_t id = 0; id < std::ssize(scores); ++id) {
    const std::optional<float> score = scores[id];
    if (!score) continue;
    const std::string_view token = vocabulary.Token(id);
    if (token.size() > kLongestToken) {
      return Invalid("the token ", Quote(token), " has more than ", kLongestToken, " bytes");
    }
    // Equal scores have one rank, so that the leftmost of those pairs joins first.
    const auto rank = static_cast<int32_t>(
        std::ranges::lower_bound(ranked, *score, std::greater()) - ranked.begin());
    for (size_t cut = 1; cut < token.size(); ++cut) {
      const std::optional<int32_t> left = vocabulary.Find(token.substr(0, cut));
      const std::optional<int32_t> right = left ? vocabulary.Find(token.substr(cut)) : std::nullopt;
      if (!left || !right) continue;
      merges.rules_[Pack(*left, *right)] = {rank, id};
      merges.seams_.insert(Pack(LastChar(token.substr(0, cut)), FirstChar(token.substr(cut))));
    }
    if (merges.rules_.size() > kMostRules) {
      return Exhausted("the tokens can be joined in more than ", kMostRules, " ways");
    }
  }
  return merges;
}

absl::Status Merges::Add(const Json& json, int32_t rank, const Vocabulary& vocabulary) {
  ASSIGN_OR_RETURN(const auto pair, ReadPair(json));
  const std::string joined = pair[0] + pair[1];
  const std::optional<int32_t> left = vocabulary.Find(pair[0]);
  const std::optional<int32_t> right = vocabulary.Find(pair[1]);
  const std::optional<int32_t> merged = vocabulary.Find(joined);
  if (!left || !right || !merged) {
    const std::string& missing = !left ? pair[0] : !right ? pair[1] : joined;
    return Invalid(json.Where(), " needs ", Quote(missing), ", which is not in the vocabulary");
  }
  rules_[Pack(*left, *right)] = {rank, *merged};
  seams_.insert(Pack(LastChar(pair[0]), FirstChar(pair[1])));
  return absl::OkStatus();
}

bool Merges::MayJoin(std::string_view left, std::string_view right) const {
  return seams_.contains(Pack(LastChar(left), FirstChar(right)));
}

const Merges::Rule* Merges::Find(int32_t left, int32_t right) const {
  const auto found = rules_.find(Pack(left, right));
  return found == rules_.end() ? nullptr : &found->second;
}

absl::Status Merges::Apply(std::span<const int32_t> symbols, Encoding& encoding) const {
  constexpr int64_t kCheckEvery = 4096;
  if (symbols.size() > INT32_MAX) return absl::OutOfRangeError("a word is too long to tokenize");
  const auto count = static_cast<int32_t>(symbols.size());
  absl::InlinedVector<Node, 48> nodes;
  nodes.reserve(count);
  for (int32_t i = 0; i < count; ++i) nodes.push_back({symbols[i], i - 1, i + 1});

  // A heap of (rank, position). An entry goes stale when its node's rank changes.
  absl::InlinedVector<uint64_t, 96> heap;
  const auto offer = [&](int32_t at) {
    Node& node = nodes[at];
    const Rule* rule = node.next == count ? nullptr : Find(node.id, nodes[node.next].id);
    node.rank = rule == nullptr || !encoding.Allows(rule->merged) ? kNone : rule->rank;
    if (node.rank == kNone) return;
    node.merged = rule->merged;
    heap.push_back(Pack(rule->rank, at));
    std::ranges::push_heap(heap, std::greater());
  };
  for (int32_t i = 0; i + 1 < count; ++i) offer(i);

  for (int64_t round = 1; !heap.empty(); ++round) {
    if (round % kCheckEvery == 0) RETURN_IF_ERROR(encoding.Check());
    std::ranges::pop_heap(heap, std::greater());
    const auto rank = static_cast<int32_t>(heap.back() >> 32);
    const auto at = static_cast<int32_t>(heap.back());
    heap.pop_back();
    Node& node = nodes[at];
    if (node.rank != rank) continue;
    Node& absorbed = nodes[node.next];
    absorbed.rank = kNone;
    node.id = node.merged;
    node.next = absorbed.next;
    if (node.next != count) nodes[node.next].previous = at;
    offer(at);
    if (node.previous != kNone) offer(node.previous);
  }

  for (int32_t at = 0; at < count; at = nodes[at].next) encoding.ids.push_back(nodes[at].id);
  return encoding.Check();
}

}  // namespace sardine::text
