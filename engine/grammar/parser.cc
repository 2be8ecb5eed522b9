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

// In a note of words, each has a mark before it that tells its kind, and this after it.
constexpr char32_t kWordEnd = 0x100;

std::u32string Marked(GrammarNode::Distinct kind, std::u32string_view word) {
  std::u32string marked(1, kWordEnd + kind);
  return marked += word;
}

bool Holds(std::u32string_view words, std::u32string_view part) {
  return words.find(part) != std::u32string_view::npos;
}

// The item at another node, between lexemes.
Item MovedTo(NodeId node, const Item& item) {
  return {node, item.frame, item.rounds, item.taken, item.words};
}

}  // namespace

int32_t Parser::ItemLists::Intern(const std::vector<Item>& items) {
  if (const auto found = ids_.find(BytesOf(items)); found != ids_.end()) return found->second;
  lists_.push_back(items);
  ids_.emplace(BytesOf(lists_.back()), size() - 1);
  return size() - 1;
}

Parser::Parser(const Grammar& grammar, int64_t work, Memory memory)
    : grammar_(grammar), work_left_(work), memory_(memory), notes_(1) {
  moves_.reserve(64);
  states_.Intern({});
  moves_.emplace_back().fill(kStuck);
  states_.Intern({Item{}});
  moves_.emplace_back().fill(kUnsure);
}

int32_t Parser::Note(std::u32string text) {
  if (text.empty()) return 0;
  Spend(kExpandWork + text.size() / 4);
  const auto [entry, added] = note_ids_.try_emplace(std::move(text), notes_.size());
  if (added) notes_.emplace_back(entry->first);
  return entry->second;
}

Parser::State Parser::Start() {
  open_.push_back({.node = grammar_.start});
  return Close();
}

Parser::State Parser::Load(const Position& position) {
  if (!Spend(2 * kExpandWork * position.items.size())) return kStuck;
  for (size_t i = 0; i < position.notes.size(); i += 1 + position.notes[i]) {
    Note(position.notes.substr(i + 1, position.notes[i]));
  }
  std::vector<Item> items;
  for (const Item& item : position.items) {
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
  std::vector<int32_t> note_numbers(notes_.size());
  int32_t notes = 0;
  const auto keep = [&](int32_t& note) {
    if (note != 0 && note_numbers[note] == 0) {
      note_numbers[note] = ++notes;
      position.notes += static_cast<char32_t>(notes_[note].size());
      position.notes += notes_[note];
    }
    note = note_numbers[note];
  };
  const auto append = [&](std::span<const Item> items) {
    for (Item item : items) {
      if (item.frame != Item::kNoFrame) item.frame = numbers[item.frame];
      for (int32_t* note : {&item.taken, &item.words, &item.word}) keep(*note);
      position.items.push_back(item);
    }
  };
  for (int32_t frame = 0, kept = 0; frame < frames_.size(); ++frame) {
    if (numbers[frame] == Item::kNoFrame) continue;
    numbers[frame] = kept++;
    append(frames_[frame]);
    position.items.emplace_back();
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
    if (grammar_.lexemes[node.what].Read(item.at, byte, same) &&
        (node.distinct == GrammarNode::kNo || ReadDistinct(node, item, byte, same))) {
      open_.push_back(item);
    }
  }
  const State next = Close();
  std::fill_n(&moves_[state][same.first], same.last - same.first + 1, next);
  return next;
}

bool Parser::NearsUsedWord(const Item& item) const {
  const GrammarNode::Distinct kind = grammar_.nodes[item.node].distinct;
  return kind != GrammarNode::kNo && Holds(notes_[item.words], Marked(kind, notes_[item.word]));
}

bool Parser::ReadDistinct(const GrammarNode& node, Item& item, uint8_t byte, ByteRange& same) {
  if (item.word == Item::kForgotten) return true;
  const std::u32string_view words = notes_[item.words];
  std::u32string word = Marked(node.distinct, notes_[item.word]);
  same.Narrow(byte, byte);
  word += byte;
  if (!CanDiffer(grammar_.lexemes[node.what], item.at, word, words)) return false;
  const bool forget = memory_ == Memory::kForgetful && !Holds(words, word);
  item.word = forget ? Item::kForgotten : Note(word.substr(1));
  return true;
}

bool Parser::CanDiffer(const Lexeme& lexeme, const Cursor& at, std::u32string word,
                       std::u32string_view words) {
  // Depth first, and with no recursion, since a word may be long.
  struct Fork {
    Cursor at;
    char32_t byte = 0;  // The next to try.
  };
  for (std::vector<Fork> path = {{at}}; Spend(kReadWork);) {
    Fork& fork = path.back();
    if (fork.byte == 0) {
      Spend(words.size() / 8);
      if (!Holds(words, word) || (lexeme.MayEnd(fork.at) && !Holds(words, word + kWordEnd)))
        return true;
    }
    if (fork.byte > 0xFF) {
      path.pop_back();
      if (path.empty()) break;
      word.pop_back();
      continue;
    }
    Cursor next = fork.at;
    ByteRange same;
    if (lexeme.Read(next, fork.byte, same)) {
      word += fork.byte++;
      path.push_back({next});
    } else {
      fork.byte = same.last + 1;
    }
  }
  return false;
}

Parser::State Parser::NextBySpecial(State state, int32_t token) {
  for (const Item& item : states_[state]) {
    const GrammarNode& node = grammar_.nodes[item.node];
    if (node.kind != GrammarNode::kToken || node.what != token) continue;
    open_.push_back(MovedTo(node.next[0], item));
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
  if (std::exchange(unsure_, false)) return kUnsure;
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
  const auto go = [&](NodeId next) { open_.push_back(MovedTo(next, item)); };
  const auto unseen = [&] {
    return seen_.insert({item.node, item.frame, item.rounds, item.taken, item.words}).second;
  };
  switch (node.kind) {
    case GrammarNode::kLexeme:
      ExpandLexeme(node, item);
      break;
    case GrammarNode::kToken:
      closed_.push_back(item);
      break;
    case GrammarNode::kFork:
      if (unseen()) std::ranges::for_each(node.next, go);
      break;
    case GrammarNode::kCall:
      calls_.emplace_back(node.what, MovedTo(node.next[0], item));
      break;
    case GrammarNode::kLoop:
      if (item.rounds < node.times.max) {
        go(node.what);
        open_.back().rounds = node.times.Next(item.rounds);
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
    case GrammarNode::kFresh:
      if (item.words == Item::kForgotten) {
        unsure_ = true;
      } else if (CanDiffer(grammar_.lexemes[node.what], {}, Marked(node.distinct, {}),
                           notes_[item.words])) {
        go(node.next[0]);
      }
      break;
    default:
      ExpandMember(node, item);
  }
}

void Parser::ExpandLexeme(const GrammarNode& node, const Item& item) {
  const Lexeme& lexeme = grammar_.lexemes[node.what];
  if (lexeme.MayGoOn(item.at)) closed_.push_back(item);
  if (!lexeme.MayEnd(item.at)) return;
  Item after = MovedTo(node.next[0], item);
  if (node.distinct != GrammarNode::kNo && item.word == Item::kForgotten) {
    after.words = Item::kForgotten;
  } else if (node.distinct != GrammarNode::kNo) {
    const std::u32string word = Marked(node.distinct, notes_[item.word]);
    std::u32string words(notes_[item.words]);
    if (Holds(words, word + kWordEnd)) return;
    words += word + kWordEnd;
    if (node.distinct == GrammarNode::kBare) {
      words += (word.ends_with(U".0") ? word.substr(0, word.size() - 2) : word + U".0") + kWordEnd;
    }
    after.words = Note(std::move(words));
  }
  open_.push_back(after);
}

void Parser::ExpandMember(const GrammarNode& node, Item item) {
  const MemberTable& table = grammar_.tables[node.what];
  const MemberTable::Taken taken = notes_[item.taken];
  item.node = node.next[0];
  Spend(taken.size() / 2 +
        (node.kind == GrammarNode::kOffer ? (node.times.max - node.times.min) / 8 : 0));
  if (node.kind == GrammarNode::kClose) {
    if (!table.MayClose(taken, item.rounds)) return;
    item = {item.node, item.frame};
  } else if (node.kind != GrammarNode::kOpen && !table.Offers(node.times, taken, item.rounds)) {
    return;
  } else if (node.kind == GrammarNode::kTake) {
    item.taken = Note(table.With(node.times.min, taken));
    item.rounds = table.size.Next(item.rounds);
  }
  open_.push_back(item);
}

}  // namespace sardine::grammar
