#include "server/bench/workload.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "kernels/philox.h"

namespace sardine::bench {
namespace {

constexpr int64_t kMaxRunTokens = 200'000'000;
constexpr uint32_t kWarmUpRun = UINT32_MAX;
constexpr int32_t kWarmUpTokens = 16;
constexpr int32_t kTagTokens = 4;

// After a space, each is one token in the common tokenizers.
constexpr auto kWords = std::to_array<std::string_view>(
    {"air",     "animal", "answer",  "area",   "back",   "ball",   "bank",   "bed",    "bird",
     "black",   "blue",   "boat",    "body",   "book",   "box",    "bread",  "bridge", "call",
     "car",     "case",   "change",  "child",  "city",   "class",  "close",  "cold",   "corner",
     "country", "day",    "deep",    "door",   "dream",  "early",  "earth",  "east",   "end",
     "face",    "family", "farm",    "field",  "fire",   "fish",   "floor",  "food",   "forest",
     "friend",  "game",   "garden",  "glass",  "gold",   "green",  "ground", "group",  "hand",
     "heart",   "high",   "hill",    "home",   "horse",  "hour",   "house",  "idea",   "island",
     "king",    "lake",   "land",    "large",  "letter", "light",  "line",   "long",   "market",
     "money",   "moon",   "morning", "music",  "name",   "night",  "north",  "number", "ocean",
     "old",     "open",   "paper",   "people", "place",  "plant",  "point",  "power",  "quiet",
     "rain",    "red",    "river",   "road",   "rock",   "room",   "salt",   "school", "sea",
     "ship",    "small",  "snow",    "song",   "sound",  "south",  "star",   "stone",  "story",
     "street",  "summer", "sun",     "table",  "time",   "town",   "train",  "tree",   "voice",
     "wall",    "water",  "west",    "white",  "wind",   "window", "winter", "wood",   "word",
     "world",   "year"});

enum class Purpose : uint32_t {
  kPromptLength,
  kOutputLength,
  kPrompt,
  kPrefix,
  kTag,
  kArrival,
  kQueryLength,
  kQuery
};

// The standard library's distributions differ between its makers, so these are written out.
class Draws {
 public:
  Draws(uint32_t seed, Purpose purpose, uint32_t run = 0, uint32_t index = 0)
      : seed_(seed), counter_{0, static_cast<uint32_t>(purpose), run, index} {}

  // Neither 0 nor 1.
  double Unit() {
    const std::array<uint32_t, 4> bits = kernels::Philox(seed_, counter_);
    ++counter_[0];
    return ((uint64_t{bits[0]} << 20 | bits[1] >> 12) + 0.5) * 0x1p-52;
  }

  int32_t Between(int32_t min, int32_t max) {
    return std::min(max, min + static_cast<int32_t>(Unit() * (max - min + 1)));
  }

  double Normal() {
    const double radius = std::sqrt(-2 * std::log(Unit()));
    return radius * std::cos(2 * std::numbers::pi * Unit());
  }

  // Marsaglia and Tsang's method (2000).
  double Gamma(double shape) {
    if (shape < 1) {
      const double boost = std::pow(Unit(), 1 / shape);
      return boost * Gamma(shape + 1);
    }
    const double d = shape - 1.0 / 3;
    while (true) {
      const double x = Normal();
      const double root = 1 + x / std::sqrt(9 * d);
      const double v = root * root * root;
      if (v > 0 && std::log(Unit()) < x * x / 2 + d - d * v + d * std::log(v)) return d * v;
    }
  }

  int32_t Length(const Lengths& lengths) {
    if (!lengths.lognormal) return Between(lengths.min, lengths.max);
    const double length = lengths.min + std::exp(lengths.mu + lengths.sigma * Normal());
    return static_cast<int32_t>(std::clamp<double>(length, 1, lengths.max));
  }

 private:
  uint32_t seed_;
  std::array<uint32_t, 4> counter_;
};

// Puts `count` random tokens in front of the prompt, or of a chat's first message.
void Prepend(Draws draws, int32_t count, int32_t vocab, Prompt& prompt) {
  if (auto* ids = std::get_if<TokenIds>(&prompt)) {
    ids->insert(ids->begin(), count, 0);
    std::generate_n(ids->begin(), count, [&] { return draws.Between(vocab / 10, vocab - 1); });
    return;
  }
  auto* chat = std::get_if<Chat>(&prompt);
  std::string& text = chat != nullptr ? chat->front().content : std::get<std::string>(prompt);
  std::string words;
  for (int32_t i = 0; i < count; ++i) {
    words += kWords[draws.Between(0, kWords.size() - 1)];
    if (i + 1 < count || !text.empty()) words += ' ';
  }
  text.insert(0, words);
}

int32_t PromptLength(const Workload& workload, uint32_t index) {
  return Draws(workload.seed, Purpose::kPromptLength, 0, index).Length(workload.prompt_tokens);
}

FileRequest NthPrompt(const Workload& workload, uint32_t run, uint32_t index) {
  const uint32_t seed = workload.seed;
  FileRequest made;
  if (!workload.file.empty()) {
    made = workload.file[index % workload.file.size()];
    const uint32_t pass = index / workload.file.size();
    if (run > 0 || pass > 0) {
      Prepend({seed, Purpose::kTag, run, pass}, kTagTokens, workload.vocab, made.prompt);
    }
    return made;
  }
  if (workload.api == Api::kChat) {
    made.prompt = Chat{{.role = "user"}};
  } else if (!workload.words) {
    made.prompt = TokenIds();
  }
  Prepend({seed, Purpose::kPrompt, run, index}, PromptLength(workload, index), workload.vocab,
          made.prompt);
  Prepend({seed, Purpose::kPrefix, run}, workload.shared_prefix, workload.vocab, made.prompt);
  return made;
}

int32_t QueryLength(const Workload& workload, uint32_t index) {
  return Draws(workload.seed, Purpose::kQueryLength, 0, index).Length(workload.query_tokens);
}

// It has the prompts from `first` to `end`, which for a file's rankings are whole lines.
Request RequestOf(const Workload& workload, uint32_t run, int64_t first, int64_t end) {
  Request request = {.api = workload.api};
  for (int64_t index = first; index < end; ++index) {
    FileRequest made = NthPrompt(workload, run, index);
    if (!made.documents.empty()) {
      request.query = std::get<std::string>(std::move(made.prompt));
      request.prompts.assign(made.documents.begin(), made.documents.end());
      return request;
    }
    if (std::holds_alternative<Chat>(made.prompt)) request.api = Api::kChat;
    request.prompts.push_back(std::move(made.prompt));
    request.max_tokens = made.max_tokens;
  }
  if (request.api == Api::kRerank) {
    Prompt query;
    Prepend(Draws(workload.seed, Purpose::kQuery, run, first), QueryLength(workload, first),
            workload.vocab, query);
    request.query = std::get<std::string>(std::move(query));
  } else if (request.max_tokens == 0 && Generates(request.api)) {
    request.max_tokens =
        Draws(workload.seed, Purpose::kOutputLength, 0, first).Length(workload.output_tokens);
  }
  return request;
}

absl::Status CheckRunSize(const Workload& workload, int64_t prompts) {
  int64_t tokens = prompts * (workload.shared_prefix + 1);
  if (workload.file.empty()) {
    for (int64_t i = 0; i < prompts && tokens <= kMaxRunTokens; ++i) {
      tokens += PromptLength(workload, i) - 1;
      if (workload.api == Api::kRerank && i % workload.batch == 0)
        tokens += QueryLength(workload, i);
    }
  }
  if (tokens <= kMaxRunTokens) return absl::OkStatus();
  return Exhausted("a run's prompts may have ", kMaxRunTokens, " tokens; ask for fewer --requests");
}

}  // namespace

absl::StatusOr<Lengths> Lengths::Parse(std::string_view text) {
  const size_t colon = text.find(':');
  const bool fixed = colon == std::string_view::npos;
  const std::string list(fixed ? text : text.substr(colon + 1));
  std::vector<double> numbers;
  for (const absl::string_view piece : absl::StrSplit(list, ',')) {
    double number = 0;
    numbers.push_back(absl::SimpleAtod(piece, &number) ? number : NAN);
  }
  const auto whole = [&](size_t i, double min) {
    return numbers[i] >= min && numbers[i] <= kMaxTokens && numbers[i] == std::floor(numbers[i]);
  };
  const auto at = [&](size_t i) { return static_cast<int32_t>(numbers[i]); };
  const size_t count = numbers.size();
  if (fixed && count == 1 && whole(0, 1)) return Lengths{at(0), at(0)};
  if (text.starts_with("uniform:") && count == 2 && whole(0, 1) && whole(1, numbers[0])) {
    return Lengths{at(0), at(1)};
  }
  if (text.starts_with("lognormal:") && count >= 2 && count <= 4) {
    if (count < 3) numbers.push_back(0);
    if (count < 4) numbers.push_back(kMaxTokens);
    if (std::isfinite(numbers[0]) && std::isfinite(numbers[1]) && numbers[1] >= 0 && whole(2, 0) &&
        whole(3, numbers[2] + 1)) {
      return Lengths{at(2), at(3), true, numbers[0], numbers[1]};
    }
  }
  return Invalid("must be N, uniform:MIN,MAX or lognormal:MU,SIGMA[,OFFSET[,MAX]], with lengths ",
                 "from 1 to ", kMaxTokens, ", not ", Quote(text));
}

absl::Status MakeRequests(const Workload& workload, uint32_t run, int32_t count,
                          absl::FunctionRef<absl::Status(const Request&)> take) {
  int64_t prompts = int64_t{count} * workload.batch;
  // The last batch of a single pass over a file is left short.
  const auto lines = std::ssize(workload.file);
  if (prompts > lines && prompts - workload.batch < lines) prompts = lines;
  RETURN_IF_ERROR(CheckRunSize(workload, prompts));
  for (int64_t first = 0; first < prompts; first += workload.batch) {
    RETURN_IF_ERROR(
        take(RequestOf(workload, run, first, std::min(prompts, first + workload.batch))));
  }
  return absl::OkStatus();
}

Request NthRequest(const Workload& workload, uint32_t run, int32_t index) {
  const int64_t first = int64_t{index} * workload.batch;
  return RequestOf(workload, run, first, first + workload.batch);
}

absl::Status MakeWarmUp(const Workload& workload, int32_t count,
                        absl::FunctionRef<absl::Status(const Request&)> take) {
  return MakeRequests(workload, kWarmUpRun, count, [&](const Request& request) {
    Request brief = request;
    brief.max_tokens = std::min(brief.max_tokens, kWarmUpTokens);
    return take(brief);
  });
}

std::vector<double> MakeArrivals(uint32_t seed, int32_t count, double rate, double burstiness) {
  Draws draws(seed, Purpose::kArrival);
  std::vector<double> times(count);
  double total = 0;
  for (double& time : times) {
    time = total;
    total += draws.Gamma(burstiness);
  }
  if (total == 0) return times;
  for (double& time : times) time = time / total * count / rate;
  return times;
}

}  // namespace sardine::bench
