#include "engine/grammar/parser.h"

#include <algorithm>
#include <type_traits>

namespace sardine::grammar {
namespace {

static_assert(std::has_unique_object_representations_v<Item>, "items are hashed as bytes");

// The work of each thing that a parser does.
constexpr int64_t kReadWork = 4;
constexpr int64_t kExpandWork = 8;
constexpr int64_t kNewStateWork = 50;

template <typename T>
void SortUnique(std::vector<T>& values) {
  std::sort(values.begin(), values.end());
  values.erase(std::unique(values.begin(), values.end()), values.end());
}

}  // namespace

int32_t Parser::ItemLists::Intern(const std::vector<Item>& items) {
  if (const auto found = ids_.find(BytesOf(items)); found != ids_.end()) return found->second;
  lists_.push_back(items);
  ids_.emplace(BytesOf(lists_.back()), size() - 1);
  return size() - 1;
}

Parser::Parser(const Grammar& grammar, int64_t work) : grammar_(grammar), work_left_(work) {
  moves_.reserve(64);
  states_.Intern({});
  moves_.emplace_back().fill(kStuck);
}

Parser::State Parser::Start() {
  open_.push_back({.node = grammar_.start});
  return Close();
}

Parser::State Parser::Load(const Position& position) {
  if (!Spend(2 * kExpandWork * position.size())) return kStuck;
  std::vector<Item> items;
  for (const Item& item : position) {
    if (item.node != kDeadEnd) {
      items.push_back(item);
    } else {
      frames_.Intern(items);
      items.clear();
    }
  }
  return StateOf(items);
}

Position Parser::Save(State state) const {
  // A frame refers only to earlier ones. Those in use keep their order, so items keep theirs.
  std::vector<int32_t> numbers(frames_.size(), Item::kNoFrame);
  const auto mark = [&](std::span<const Item> items) {
    for (const Item& item : items) {
      if (item.frame != Item::kNoFrame) numbers[item.frame] = 0;
    }
  };
  mark(states_[state]);
  for (int32_t frame = frames_.size(); frame-- > 0;) {
    if (numbers[frame] != Item::kNoFrame) mark(frames_[frame]);
  }
  Position position;
  const auto append = [&](std::span<const Item> items) {
    for (Item item : items) {
      if (item.frame != Item::kNoFrame) item.frame = numbers[item.frame];
      position.push_back(item);
    }
  };
  for (int32_t frame = 0, kept = 0; frame < frames_.size(); ++frame) {
    if (numbers[frame] == Item::kNoFrame) continue;
    numbers[frame] = kept++;
    append(frames_[frame]);
    position.emplace_back();
  }
  append(states_[state]);
  return position;
}

Parser::State Parser::StateOf(const std::vector<Item>& items) {
  if (states_.size() == kUnknown) work_left_ = -1;
  if (exhausted()) return kStuck;
  const int32_t state = states_.Intern(items);
  if (state == moves_.size()) {
    Spend(kNewStateWork + kExpandWork * items.size());
    moves_.emplace_back().fill(kUnknown);
  }
  return state;
}

Parser::State Parser::FindNext(State state, uint8_t byte) {
  if (!Spend(kReadWork * (1 + states_[state].size()))) return kStuck;
  ByteRange same;
  for (Item item : states_[state]) {
    const GrammarNode& node = grammar_.nodes[item.node];
    if (node.kind != GrammarNode::kLexeme) continue;
    if (grammar_.lexemes[node.what].Read(item.at, byte, same)) open_.push_back(item);
  }
  const State next = Close();
  std::fill_n(&moves_[state][same.first], same.last - same.first + 1, next);
  return next;
}

Parser::State Parser::NextBySpecial(State state, int32_t token) {
  for (const Item& item : states_[state]) {
    const GrammarNode& node = grammar_.nodes[item.node];
    if (node.kind != GrammarNode::kToken || node.what != token) continue;
    open_.push_back({node.next[0], item.frame, item.rounds});
  }
  return Close();
}

Parser::State Parser::Close() {
  if (open_.empty()) return kStuck;
  closed_.clear();
  calls_.clear();
  seen_.clear();
  Drain();
  // A rule reads before it calls or returns, so by now all callers are known.
  SortUnique(calls_);
  for (size_t i = 0; i < calls_.size();) {
    const NodeId rule = calls_[i].first;
    callers_.clear();
    for (; i < calls_.size() && calls_[i].first == rule; ++i) callers_.push_back(calls_[i].second);
    Spend(kExpandWork * (2 + callers_.size()));
    open_.push_back({.node = rule, .frame = frames_.Intern(callers_)});
  }
  Drain();
  SortUnique(closed_);
  return StateOf(closed_);
}

void Parser::Drain() {
  while (!open_.empty()) {
    const Item item = open_.back();
    open_.pop_back();
    if (Spend(kExpandWork)) Expand(item);
  }
}

void Parser::Expand(const Item& item) {
  const GrammarNode& node = grammar_.nodes[item.node];
  const auto go = [&](NodeId next) { open_.push_back({next, item.frame, item.rounds}); };
  const auto unseen = [&] { return seen_.emplace(item.node, item.frame, item.rounds).second; };
  switch (node.kind) {
    case GrammarNode::kLexeme:
      if (grammar_.lexemes[node.what].MayGoOn(item.at)) closed_.push_back(item);
      if (grammar_.lexemes[node.what].MayEnd(item.at)) go(node.next[0]);
      break;
    case GrammarNode::kToken:
      closed_.push_back(item);
      break;
    case GrammarNode::kFork:
      if (unseen()) std::ranges::for_each(node.next, go);
      break;
    case GrammarNode::kCall:
      calls_.emplace_back(node.what, Item{node.next[0], item.frame, item.rounds});
      break;
    case GrammarNode::kLoop:
      if (item.rounds < node.times.max) {
        open_.push_back({node.what, item.frame, node.times.Next(item.rounds)});
      }
      if (item.rounds >= node.times.min) open_.push_back({node.next[0], item.frame});
      break;
    case GrammarNode::kReturn:
      if (item.frame == Item::kNoFrame) {
        closed_.push_back(item);
      } else if (unseen()) {
        open_.insert(open_.end(), frames_[item.frame].begin(), frames_[item.frame].end());
      }
      break;
  }
}

}  // namespace sardine::grammar
