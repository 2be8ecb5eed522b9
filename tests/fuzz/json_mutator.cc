// Mutations that keep the JSON in an input well formed. Most of libFuzzer's own break its syntax,
// and so never get past the parser to the code that reads the values. They stay in the mix.
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace sardine {
namespace {

// A member of an object or an element of an array, by its places in the text.
struct Item {
  size_t begin;  // Of its key, or of its value if it has none.
  size_t value;
  size_t end;

  bool has_key() const { return begin != value; }
};

// The place of the quote that closes the string that opens at `at`.
size_t ClosingQuote(std::string_view text, size_t at) {
  for (++at; at < text.size() && text[at] != '"';) at += text[at] == '\\' ? 2 : 1;
  return at;
}

// It takes any bytes, and passes over those outside brackets.
std::vector<Item> FindItems(std::string_view text) {
  std::vector<Item> items;
  std::vector<Item> open;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    const Item next = {at + 1, at + 1, at + 1};
    if (c == '{' || c == '[') open.push_back(next);
    if (open.empty()) continue;
    if (c == '"') at = ClosingQuote(text, at);
    if (c == ':') open.back().value = at + 1;
    if (c != ',' && c != '}' && c != ']') continue;
    if (open.back().value < at) items.push_back({open.back().begin, open.back().value, at});
    open.back() = next;
    if (c != ',') open.pop_back();
  }
  return items;
}

template <typename List>
const auto& Pick(const List& list, std::minstd_rand& random) {
  return list[random() % std::size(list)];
}

std::string EdgeValue(std::minstd_rand& random) {
  constexpr std::string_view kValues[] = {
      "null", "true",  "false", "[]",     "{}",          "[[]]",    "[null]", "0.5",     "1e-45",
      "1e38", "1e308", R"("")", R"(" ")", R"("\u0000")", R"("\n")", R"("é")", R"("🐟")", R"([""])"};
  const std::string sign = random() % 4 == 0 ? "-" : "";
  switch (random() % 4) {
    case 0:
      return sign + std::to_string(random() % 20);
    case 1:
      return sign + std::to_string((uint64_t{1} << random() % 64) + random() % 3 - 1);
    default:
      return std::string(Pick(kValues, random));
  }
}

// Lets libFuzzer change a value, but for the quotes or brackets around it.
std::string MutateInside(std::string value) {
  constexpr size_t kRoom = 48;
  value.erase(0, value.find_first_not_of(" \n"));
  const bool wrapped = value.size() >= 2 && value.find_first_of("\"[{") == 0;
  std::string inside = wrapped ? value.substr(1, value.size() - 2) : value;
  if (inside.empty()) inside = "a";
  const size_t size = inside.size();
  inside.resize(size + kRoom);
  inside.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(inside.data()), size, inside.size()));
  return wrapped ? value.front() + inside + value.back() : inside;
}

// Puts an item of `donor` before one of `text`, or its value in the place of that one's.
void Graft(std::string& text, const Item& item, const std::string& donor,
           std::minstd_rand& random) {
  const std::vector<Item> items = FindItems(donor);
  if (items.empty()) return;
  const Item& gift = Pick(items, random);
  if (gift.has_key() == item.has_key() && random() % 3 != 0) {
    text.insert(item.begin, donor.substr(gift.begin, gift.end - gift.begin) + ",");
  } else {
    text.replace(item.value, item.end - item.value, donor, gift.value, gift.end - gift.value);
  }
}

void Mutate(std::string& text, const Item& item, std::minstd_rand& random) {
  const size_t size = item.end - item.value;
  switch (random() % 6) {
    case 0:
      return Graft(text, item, std::string(text), random);
    case 1: {  // It goes with one of the commas beside it.
      const bool last = text[item.end] != ',';
      const size_t begin = item.begin - (last && text[item.begin - 1] == ',' ? 1 : 0);
      text.erase(begin, item.end + (last ? 0 : 1) - begin);
      return;
    }
    case 2:
    case 3:
      text.replace(item.value, size, EdgeValue(random));
      return;
    default:
      text.replace(item.value, size, MutateInside(text.substr(item.value, size)));
  }
}

std::string AsText(const uint8_t* data, size_t size) { return {data, data + size}; }

size_t CopyOut(std::string_view text, uint8_t* out, size_t max_size) {
  return text.copy(reinterpret_cast<char*>(out), max_size);
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  std::string text = AsText(data, size);
  const std::vector<Item> items = FindItems(text);
  if (items.empty() || random() % 4 == 0) return LLVMFuzzerMutate(data, size, max_size);
  Mutate(text, Pick(items, random), random);
  return CopyOut(text, data, max_size);
}

extern "C" size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* other,
                                            size_t other_size, uint8_t* out, size_t max_size,
                                            unsigned seed) {
  std::minstd_rand random(seed);
  std::string text = AsText(data, size);
  const std::vector<Item> items = FindItems(text);
  if (items.empty()) return 0;
  Graft(text, Pick(items, random), AsText(other, other_size), random);
  return CopyOut(text, out, max_size);
}

}  // namespace sardine
