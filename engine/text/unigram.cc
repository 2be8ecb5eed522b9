#include "engine/text/unigram.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "base/status.h"
#include "base/utf8.h"
#include "engine/text/token_trie.h"

namespace sardine::text {
namespace {

constexpr int32_t kNoPiece = -1;
constexpr int32_t kUnknownChar = -2;

// The best way to cut the text up to some byte.
struct Path {
  double score = 0;
  int32_t last = kNoPiece;  // An id or kUnknownChar, or kNoPiece if no way ends here yet.
  int32_t known = 0;        // How many of its tokens are not unknown.
};

class Unigram final : public WordModel {
 public:
  Unigram(Vocabulary vocabulary, std::vector<double> scores, int32_t unk, bool byte_fallback)
      : vocabulary_(std::move(vocabulary)),
        trie_(vocabulary_),
        scores_(std::move(scores)),
        unk_(unk),
        unk_score_(std::ranges::min(scores_) - kUnkPenalty) {
    byte_ids_.fill(kNoPiece);
    if (byte_fallback) byte_ids_ = vocabulary_.FallbackBytes();
  }

  const Vocabulary& vocabulary() const override { return vocabulary_; }

  // Viterbi's search. Wherever no token reaches across, all before is settled and is given out, so
  // a long word needs little memory and can be refused or truncated early.
  absl::Status Encode(std::string_view word, Encoding& encoding) const override {
    Paths paths(1);                                // By bytes after `settled`.
    std::string_view unknown = word.substr(0, 0);  // A run that is not yet given out.
    for (size_t settled = 0, pos = 0, round = 1; pos < word.size(); ++round) {
      const std::string_view rest = word.substr(pos);
      RETURN_IF_ERROR(Extend(rest, pos - settled, encoding, paths));
      pos += CharSize(FirstChar(rest));
      if (pos - settled == paths.size() - 1) {
        RETURN_IF_ERROR(GiveOut(word.substr(settled, pos - settled), paths, unknown, encoding));
        paths = {{.score = paths.back().score}};
        settled = pos;
      } else if (round % kCheckEvery == 0) {
        RETURN_IF_ERROR(encoding.Check(FewestKnown(paths, pos - settled)));
      }
    }
    return GiveOutUnknown(unknown, encoding);
  }

 private:
  static constexpr double kUnkPenalty = 10;
  static constexpr size_t kCheckEvery = 1024;
  using Paths = absl::InlinedVector<Path, 64>;

  // Continues paths[from] with each token that `text` starts with.
  absl::Status Extend(std::string_view text, size_t from, const Encoding& encoding,
                      Paths& paths) const {
    const Path start = paths[from];
    const auto offer = [&](int32_t id, size_t size, double score) {
      if (from + size >= paths.size()) paths.resize(from + size + 1);
      Path& path = paths[from + size];
      if (path.last != kNoPiece && start.score + score <= path.score) return false;
      path = {start.score + score, id, start.known + (id == kUnknownChar || id == unk_ ? 0 : 1)};
      return true;
    };
    const size_t char_size = CharSize(FirstChar(text));
    bool char_is_token = false;
    trie_.ForEachPrefix(text, [&](int32_t id, size_t size) {
      if (!encoding.Allows(id)) return;
      offer(id, size, scores_[id]);
      char_is_token |= size == char_size;
    });
    if (!char_is_token && offer(kUnknownChar, char_size, unk_score_) && unk_ == kNoPiece) {
      return Invalid("the tokenizer has no token for ", Quote(text.substr(0, char_size)));
    }
    return absl::OkStatus();
  }

  // The final path goes on from one of those that end at `from` or later.
  static size_t FewestKnown(const Paths& paths, size_t from) {
    int32_t fewest = INT32_MAX;
    for (size_t end = from; end < paths.size(); ++end) {
      if (paths[end].last != kNoPiece) fewest = std::min(fewest, paths[end].known);
    }
    return fewest;
  }

  absl::Status GiveOut(std::string_view text, const Paths& paths, std::string_view& unknown,
                       Encoding& encoding) const {
    const auto size_of_last = [&](size_t end) {
      const int32_t id = paths[end].last;
      return id == kUnknownChar ? CharSize(LastChar(text.substr(0, end)))
                                : vocabulary_.Token(id).size();
    };
    absl::InlinedVector<size_t, 32> ends;
    for (size_t end = text.size(); end > 0; end -= size_of_last(end)) ends.push_back(end);
    for (size_t begin = 0; !ends.empty(); ends.pop_back()) {
      const size_t end = ends.back();
      if (const int32_t id = paths[end].last; id == kUnknownChar || id == unk_) {
        unknown = {unknown.empty() ? &text[begin] : unknown.data(), unknown.size() + end - begin};
      } else {
        RETURN_IF_ERROR(GiveOutUnknown(std::exchange(unknown, {}), encoding));
        RETURN_IF_ERROR(encoding.Add(id));
      }
      begin = end;
    }
    return absl::OkStatus();
  }

  absl::Status GiveOutUnknown(std::string_view run, Encoding& encoding) const {
    if (run.empty()) return absl::OkStatus();
    if (const auto id = vocabulary_.Find(run); id && encoding.Allows(*id)) return encoding.Add(*id);
    const auto byte_id = [&](char byte) { return byte_ids_[static_cast<uint8_t>(byte)]; };
    if (std::ranges::any_of(run, [&](char byte) { return byte_id(byte) == kNoPiece; })) {
      return encoding.Add(unk_);
    }
    for (const char byte : run) RETURN_IF_ERROR(encoding.Add(byte_id(byte)));
    return absl::OkStatus();
  }

  Vocabulary vocabulary_;
  TokenTrie trie_;
  std::vector<double> scores_;
  int32_t unk_;
  double unk_score_;
  std::array<int32_t, 256> byte_ids_;
};

// What comes of reading the number's digits as an integer, and dividing that by a power of ten.
double RoundedTwice(double number) {
  if (std::abs(number) < 1e-5 || std::abs(number) > 1e15) return number;
  char text[32];
  const char* end = std::to_chars(text, std::end(text), number, std::chars_format::fixed).ptr;
  uint64_t digits = 0;
  double scale = 1;
  bool in_fraction = false;
  for (const char c : std::string_view(text, end)) {
    in_fraction |= c == '.';
    if (c == '.' || c == '-') continue;
    digits = digits * 10 + (c - '0');
    if (in_fraction) scale *= 10;
  }
  return std::copysign(static_cast<double>(digits) / scale, number);
}

absl::Status ReadEntry(const Json& entry, StringTable& tokens, std::vector<double>& scores) {
  if (!entry.IsArray() || entry.size() != 2) {
    return Invalid(entry.Where(), " must be a token and its score, not ", entry.Brief());
  }
  return entry.ForEach([&](const Json& part) {
    if (tokens.size() > std::ssize(scores)) {
      ASSIGN_OR_RETURN(scores.emplace_back(), part.Number());
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const std::string token, part.String());
    if (token.size() > TokenTrie::kMaxTokenBytes) {
      return Invalid(part.Where(), " has more than ", TokenTrie::kMaxTokenBytes, " bytes");
    }
    tokens.Add(token);
    return absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<WordModel>> LoadUnigram(const Json& model, const Json& settings,
                                                       bool exact_scores) {
  StringTable tokens;
  std::vector<double> scores;
  RETURN_IF_ERROR(
      model["vocab"].ForEach([&](const Json& entry) { return ReadEntry(entry, tokens, scores); }));
  if (scores.empty()) return Invalid(model["vocab"].Where(), " has no tokens");
  if (!exact_scores) std::ranges::transform(scores, scores.begin(), RoundedTwice);
  ASSIGN_OR_RETURN(const int32_t unk, settings["unk_id"].IntOr(kNoPiece, 0, tokens.size() - 1));
  ASSIGN_OR_RETURN(const bool byte_fallback, settings["byte_fallback"].BoolOr(false));
  const int32_t count = tokens.size();
  return std::make_unique<Unigram>(Vocabulary(std::move(tokens), count), std::move(scores), unk,
                                   byte_fallback);
}

}  // namespace sardine::text
