#include "base/json_tree.h"

#include <array>
#include <bit>
#include <span>
#include <vector>

#include <nlohmann/json.hpp>

#include "absl/hash/hash.h"
#include "base/json.h"
#include "base/status.h"

namespace sardine {
namespace {

constexpr size_t kMaxTextBytes = size_t{1} << 30;  // So that every offset fits in 32 bits.
constexpr size_t kMaxSearchedMembers = 8;          // Larger objects get a hash table.
constexpr uint32_t kEmpty = UINT32_MAX;

size_t TableSize(size_t members) { return std::bit_ceil(members + members / 2); }

// Seeded anew in each process, so that a request cannot choose keys that collide.
size_t Hash(std::string_view key) { return absl::Hash<std::string_view>()(key); }

// Where the nesting passes the limit. Looking first spares building what comes before.
std::optional<size_t> TooDeep(std::string_view text) {
  int depth = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (in_string) {
      if (c == '\\') ++i;
      in_string = c != '"';
    } else if (c == '"') {
      in_string = true;
    } else if (c == '[' || c == '{') {
      if (++depth > Json::kMaxDepth) return i;
    } else if (c == ']' || c == '}') {
      --depth;
    }
  }
  return std::nullopt;
}

constexpr std::array<std::string_view, 4> kWords = {"null", "NaN", "Infinity", "-Infinity"};

// The parser knows only the first of kWords, so it gets a text with that in place of the others.
struct Nulled {
  std::string text;            // Empty if nothing had to change.
  std::vector<uint8_t> words;  // What each of its nulls stands for.
};

Nulled WithNulls(std::string_view text) {
  Nulled nulled;
  size_t copied = 0;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (in_string && text[i] == '\\') {
      ++i;
      continue;
    }
    if (text[i] == '"') in_string = !in_string;
    for (size_t word = 0; !in_string && word < kWords.size(); ++word) {
      if (text[i] != kWords[word][0] || !text.substr(i).starts_with(kWords[word])) continue;
      nulled.words.push_back(static_cast<uint8_t>(word));
      if (word > 0) {
        nulled.text.append(text.substr(copied, i - copied)).append(kWords[0]);
        copied = i + kWords[word].size();
      }
      i += kWords[word].size() - 1;
      break;
    }
  }
  if (copied > 0) nulled.text.append(text.substr(copied));
  return nulled;
}

void DumpString(std::string_view text, size_t limit, std::string& out) {
  out += nlohmann::json(text.substr(0, limit + 4))
             .dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

}  // namespace

// Takes the parser's events. It fixes their names.
class JsonTree::Builder {
 public:
  // `words` is as in Nulled, or empty.
  Builder(std::string_view text, std::span<const uint8_t> words, JsonTree& tree)
      : text_(text), words_(words), tree_(tree) {}

  const std::string& error() const { return error_; }

  bool null() {
    const uint8_t word = nulls_ < words_.size() ? words_[nulls_++] : 0;
    return Add({.kind = word == 0 ? Kind::kNull : Kind::kNotFinite, .natural = word});
  }
  bool boolean(bool value) { return Add({.kind = Kind::kBool, .natural = value}); }
  bool number_unsigned(uint64_t value) { return Add({.kind = Kind::kUnsigned, .natural = value}); }
  bool number_integer(int64_t value) {
    return Add({.kind = value < 0 ? Kind::kNegative : Kind::kUnsigned,
                .natural = static_cast<uint64_t>(value)});
  }
  bool number_float(double value, const std::string&) {
    return Add({.kind = Kind::kFloat, .real = value});
  }
  bool string(std::string_view value) {
    const auto start = static_cast<uint32_t>(tree_.bytes_.size());
    tree_.bytes_ += value;
    return Add(
        {.kind = Kind::kString, .size = static_cast<uint32_t>(value.size()), .extent = {start}});
  }
  bool binary(const nlohmann::json::binary_t&) { return false; }

  bool start_array(size_t) { return Open(Kind::kArray); }
  bool end_array() {
    open_.back()->extent.end = tree_.nodes_.size();
    open_.pop_back();
    return true;
  }

  bool start_object(size_t) { return Open(Kind::kObject); }
  bool key(const std::string& key) {
    members_.push_back(
        {static_cast<uint32_t>(tree_.keys_.size()), static_cast<uint32_t>(tree_.nodes_.size())});
    tree_.keys_.push_back(key);
    tree_.key_bytes_ += key.size();
    return true;
  }
  bool end_object() {
    Node& object = *open_.back();
    const size_t first = members_.size() - object.size;
    const size_t listed = object.size;
    object.size = MergeRepeats(members_.data() + first, listed);
    // The table's size must follow from the number of members that are left.
    if (object.size != listed) MergeRepeats(members_.data() + first, object.size);
    object.extent.start = tree_.links_.size();
    for (size_t i = first; i < first + object.size; ++i) {
      tree_.links_.push_back(members_[i].key);
      tree_.links_.push_back(members_[i].value);
    }
    tree_.links_.insert(tree_.links_.end(), table_.begin(), table_.end());
    members_.resize(first);
    return end_array();
  }

  // Keeps the parser's message without its error number and the raw bytes that it read last.
  bool parse_error(size_t position, const std::string&, const nlohmann::json::exception& error) {
    std::string_view message = error.what();
    message.remove_prefix(message.find("] ") + 2);
    error_ = message.substr(0, std::min<size_t>(message.find("; last read"), 200));
    if (error_.ends_with("invalid literal") && position - 1 < text_.size() &&
        (text_[position - 1] & 0x80) != 0) {
      error_ += " (invalid UTF-8, or a character that belongs in quotes)";
    }
    return false;
  }

  // Takes the events that parsing a value of another tree would give.
  void Copy(const JsonTree& from, uint32_t node) {
    const Node& value = from[node];
    if (value.kind == Kind::kString) {
      string(from.String(node));
    } else if (value.kind == Kind::kArray) {
      Open(Kind::kArray);
      for (uint32_t child = node + 1; child < from.End(node); child = from.End(child)) {
        Copy(from, child);
      }
      end_array();
    } else if (value.kind == Kind::kObject) {
      Open(Kind::kObject);
      for (size_t i = 0; i < value.size; ++i) {
        key(from.MemberKey(node, i));
        Copy(from, from.MemberValue(node, i));
      }
      end_object();
    } else {
      Add(value);
    }
  }

 private:
  struct Member {
    uint32_t key;
    uint32_t value;
  };

  bool Add(const Node& node) {
    if (!open_.empty()) ++open_.back()->size;
    tree_.nodes_.push_back(node);
    return true;
  }

  bool Open(Kind kind) {
    Add({.kind = kind, .extent = {}});
    open_.push_back(&tree_.nodes_.back());
    return true;
  }

  // Moves the distinct members to the front and counts them. Leaves their places in `table_`.
  uint32_t MergeRepeats(Member* members, size_t count) {
    table_.assign(count > kMaxSearchedMembers ? TableSize(count) : 0, kEmpty);
    uint32_t distinct = 0;
    for (size_t i = 0; i < count; ++i) {
      const std::string& key = tree_.keys_[members[i].key];
      const auto differs = [&](uint32_t place) { return tree_.keys_[members[place].key] != key; };
      uint32_t place = 0;
      if (table_.empty()) {
        while (place < distinct && differs(place)) ++place;
      } else {
        const size_t mask = table_.size() - 1;
        size_t slot = Hash(key) & mask;
        while (table_[slot] != kEmpty && differs(table_[slot])) slot = (slot + 1) & mask;
        if (table_[slot] == kEmpty) table_[slot] = distinct;
        place = table_[slot];
      }
      members[place] = members[i];
      if (place == distinct) ++distinct;
    }
    return distinct;
  }

  std::string_view text_;
  std::span<const uint8_t> words_;
  size_t nulls_ = 0;
  JsonTree& tree_;
  std::vector<Node*> open_;
  std::vector<Member> members_;  // Of the objects that are open.
  std::vector<uint32_t> table_;
  std::string error_;
};

absl::StatusOr<std::shared_ptr<const JsonTree>> JsonTree::Parse(std::string_view text,
                                                                std::string name, Dialect dialect) {
  if (text.size() > kMaxTextBytes) return Invalid(name, ": more than ", kMaxTextBytes, " bytes");
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return Invalid(name, ": saved as UTF-16; save it as UTF-8");
  }
  if (const std::optional<size_t> at = TooDeep(text)) {
    return Invalid(name, ": nested more than ", Json::kMaxDepth, " deep at byte ", *at);
  }
  // The parser would take it for the end of the text.
  if (const size_t at = text.find('\0'); at != std::string_view::npos) {
    return Invalid(name, ": not valid JSON: a zero byte at byte ", at);
  }
  const Nulled nulled = dialect == Dialect::kPython ? WithNulls(text) : Nulled();
  if (!nulled.text.empty()) text = nulled.text;
  auto tree = std::make_shared<JsonTree>();
  Builder builder(text, nulled.words, *tree);
  if (!nlohmann::json::sax_parse(text, &builder)) {
    return Invalid(name, ": not valid JSON: ", builder.error());
  }
  tree->name_ = std::move(name);
  return tree;
}

std::shared_ptr<const JsonTree> JsonTree::Copy(uint32_t node) const {
  auto tree = std::make_shared<JsonTree>();
  Builder(/*text=*/{}, /*words=*/{}, *tree).Copy(*this, node);
  tree->name_ = name_;
  return tree;
}

int64_t JsonTree::Bytes() const {
  // Even an empty deque has a block, and a table of its blocks.
  constexpr size_t kDequeBytes = 512 + 64;
  return static_cast<int64_t>(sizeof(JsonTree) + 3 * kDequeBytes + nodes_.size() * sizeof(Node) +
                              bytes_.capacity() + keys_.size() * sizeof(std::string) + key_bytes_ +
                              links_.size() * sizeof(uint32_t));
}

std::optional<uint32_t> JsonTree::Find(uint32_t object, std::string_view key) const {
  const size_t count = nodes_[object].size;
  if (count <= kMaxSearchedMembers) {
    for (size_t i = 0; i < count; ++i) {
      if (MemberKey(object, i) == key) return MemberValue(object, i);
    }
    return std::nullopt;
  }
  const size_t table = nodes_[object].extent.start + 2 * count;
  const size_t mask = TableSize(count) - 1;
  for (size_t slot = Hash(key) & mask;; slot = (slot + 1) & mask) {
    const uint32_t place = links_[table + slot];
    if (place == kEmpty) return std::nullopt;
    if (MemberKey(object, place) == key) return MemberValue(object, place);
  }
}

void JsonTree::Dump(uint32_t node, size_t limit, std::string& out) const {
  const Node& value = nodes_[node];
  if (value.kind == Kind::kNull || value.kind == Kind::kNotFinite) out += kWords[value.natural];
  if (value.kind == Kind::kBool) out += value.natural != 0 ? "true" : "false";
  if (value.kind == Kind::kNegative) out += Cat(static_cast<int64_t>(value.natural));
  if (value.kind == Kind::kUnsigned) out += Cat(value.natural);
  if (value.kind == Kind::kFloat) out += nlohmann::json(value.real).dump();
  if (value.kind == Kind::kString) DumpString(String(node), limit, out);
  if (value.kind < Kind::kArray) return;

  const bool array = value.kind == Kind::kArray;
  out += array ? '[' : '{';
  uint32_t child = node + 1;
  for (size_t i = 0; i < value.size && out.size() <= limit; ++i, child = End(child)) {
    if (i > 0) out += ',';
    if (!array) {
      DumpString(MemberKey(node, i), limit, out);
      out += ':';
      child = MemberValue(node, i);
    }
    Dump(child, limit, out);
  }
  out += array ? ']' : '}';
}

}  // namespace sardine
