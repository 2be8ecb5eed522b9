// A response format is compiled in these stages:
//
//   1. schema.h reads the keywords, and shape.h multiplies out their combinations and negations.
//   2. Each string, pattern and range of numbers becomes a deterministic automaton over code
//      points. A lexeme reads one as bytes, and never enters a state from which it cannot end.
//   3. A grammar joins lexemes into rules that call each other, and the parser follows all their
//      alternatives at once. It remembers the members and the distinct words that are written.
//   4. masks.h walks tries of the vocabulary with the parser. Most tokens need no walk: those that
//      a string treats alike, and words in one style of capitals, have masks ready by length.
//
// The vocabulary is indexed at a model's first constraint.
#include "engine/grammar/compiler.h"

#include <algorithm>
#include <mutex>
#include <string>
#include <utility>

#include "base/counted_heap.h"
#include "engine/grammar/forced.h"
#include "engine/grammar/format_rules.h"
#include "engine/grammar/lru_cache.h"
#include "engine/grammar/masks.h"

namespace sardine::grammar {
namespace {

// A parser's work for one token and the next mask: about 0.1 ms, and about 0.2 s.
constexpr int64_t kQuickWork = 25'000;
constexpr int64_t kMaxWork = 50'000'000;
// A quick start has this fraction of the steps to compile, and of the work for the first mask.
constexpr int64_t kQuickShare = 32;
// The room that there must be for a compilation to begin. Budget bounds what it then takes.
constexpr int64_t kCompileBytes = 8 << 20;
// It grows with the nesting of the output, by two items or more a level.
constexpr size_t kMaxPositionItems = 50'000;

using MaskCache = LruCache<kernels::TokenMask>;
using FormatCache = LruCache<engine::Constraint>;

struct CompiledFormat {
  Grammar grammar;
  uint64_t serial;  // Tells its masks from those of other formats.
  std::shared_ptr<const TokenTable> tokens;
  std::shared_ptr<MaskCache> masks;
};

// Positions that no single token can tell apart have the same key.
std::string MaskKey(const CompiledFormat& format, Position position, Lead lead) {
  for (Item& item : position.items) {
    const GrammarNode& node = format.grammar.nodes[item.node];
    if (node.kind != GrammarNode::kLexeme) continue;
    item.at = format.grammar.lexemes[node.what].Blurred(item.at, format.tokens->longest());
  }
  return Cat(format.serial, ":", lead, ":", position.items.size(), ":", BytesOf(position.items),
             BytesOf(position.notes));
}

class GrammarConstraint final : public engine::Constraint {
 public:
  // The constraint at `state`, with its mask.
  static absl::StatusOr<Ptr> At(std::shared_ptr<const CompiledFormat> format, Parser& parser,
                                Parser::State state, Lead lead, Spacing spacing,
                                MaskCache::Wait wait) {
    const auto too_much = [] {
      return Invalid("the output has too many ways to go on, or nests too deep");
    };
    if (parser.exhausted()) return too_much();
    if (state == Parser::kStuck) return Invalid("the output's format does not allow that token");
    Position position = parser.Save(state);
    if (position.items.size() > kMaxPositionItems) return too_much();
    std::string key = MaskKey(*format, position, lead);
    std::shared_ptr<const kernels::TokenMask> mask = format->masks->Find(key, wait);
    if (mask == nullptr) {
      mask = std::make_shared<kernels::TokenMask>(FindMask(parser, state, *format->tokens, lead));
      if (parser.exhausted()) return too_much();
      if (std::ranges::all_of(*mask, [](uint32_t word) { return word == 0; })) {
        return Unsupported("no token of this model can go on with the output's format");
      }
      format->masks->Insert(std::move(key), mask, mask->size() * sizeof(uint32_t), wait);
    }
    return std::make_shared<GrammarConstraint>(std::move(format), std::move(position), lead,
                                               std::move(spacing), std::move(mask));
  }

  GrammarConstraint(std::shared_ptr<const CompiledFormat> format, Position position, Lead lead,
                    Spacing spacing, std::shared_ptr<const kernels::TokenMask> mask)
      : format_(std::move(format)),
        position_(std::move(position)),
        lead_(lead),
        spacing_(std::move(spacing)),
        mask_(std::move(mask)) {}

  std::shared_ptr<const kernels::TokenMask> allowed() const override { return mask_; }

  absl::StatusOr<Ptr> After(int32_t token) const override {
    return Advance(token, kMaxWork, MaskCache::Wait::kYes);
  }

  Ptr QuicklyAfter(int32_t token) const override {
    return Advance(token, kQuickWork, MaskCache::Wait::kNo).value_or(nullptr);
  }

  std::vector<int32_t> Forced(int32_t most) const override {
    if (lead_ != kWithinText) return {};
    Parser parser(format_->grammar, kQuickWork);
    return FindForced(parser, parser.Load(position_), spacing_, *format_->tokens, most);
  }

  // The point after bytes in which special tokens stand as their text. Null if that takes more
  // than `work`, unless that is kMaxWork.
  absl::StatusOr<Ptr> AfterText(std::string_view text, int64_t work) const {
    constexpr size_t kBytesOfAParser = 1024;  // It has room for only so many states.
    const bool quick = work < kMaxWork;
    Position position = position_;
    for (const MarkerPart& part : format_->tokens->Split(text)) {
      for (size_t begin = 0; begin < part.text.size(); begin += kBytesOfAParser) {
        Parser parser(format_->grammar, work);
        const Parser::State from = parser.Load(position);
        Parser::State state = parser.NextBySpecial(from, part.token);
        if (state == Parser::kStuck) {
          state = parser.Read(from, part.text.substr(begin, kBytesOfAParser));
        }
        if (parser.exhausted() && quick) return nullptr;
        if (parser.exhausted())
          return Invalid("the prefill is too long to check against the format");
        if (state == Parser::kStuck) {
          return Invalid("the prefill cannot be the start of an output in this format");
        }
        position = parser.Save(state);
        work = parser.work_left();
      }
    }
    Parser parser(format_->grammar, work);
    absl::StatusOr<Ptr> point = At(format_, parser, parser.Load(position), lead_,
                                   SpacingAfter(text), MaskCache::Wait::kYes);
    return parser.exhausted() && quick ? nullptr : point;
  }

 private:
  Spacing SpacingAfter(std::string_view bytes) const {
    Spacing spacing = spacing_;
    spacing.Read(bytes);
    return spacing;
  }

  absl::StatusOr<Ptr> Advance(int32_t token, int64_t work, MaskCache::Wait wait) const {
    const TokenTable& tokens = *format_->tokens;
    if (token < 0 || !kernels::Allows(*mask_, token) || tokens.IsEos(token)) {
      return Invalid("the output cannot go on with token ", token);
    }
    Parser parser(format_->grammar, work);
    const Parser::State state = parser.Load(position_);
    if (tokens.IsSpecial(token)) {
      return At(format_, parser, parser.NextBySpecial(state, token), kWithinText, spacing_, wait);
    }
    const TokenTable::Piece piece = tokens.Read(token, lead_);
    return At(format_, parser, parser.Read(state, piece.bytes), piece.next,
              SpacingAfter(piece.bytes), wait);
  }

  std::shared_ptr<const CompiledFormat> format_;
  Position position_;
  Lead lead_;
  Spacing spacing_;
  std::shared_ptr<const kernels::TokenMask> mask_;
};

absl::StatusOr<std::string> StartKey(const ResponseFormat& format, bool starts_text) {
  ASSIGN_OR_RETURN(std::string key, FormatKey(format));
  key += starts_text ? '^' : '+';
  return key;
}

}  // namespace

struct GrammarCompiler::State {
  State(const text::Tokenizer& tokenizer, int32_t vocabulary, std::vector<int32_t> eos_ids,
        GrammarCacheSizes sizes, std::vector<int32_t> marker_tokens)
      : tokenizer(tokenizer),
        vocabulary(vocabulary),
        eos_ids(std::move(eos_ids)),
        marker_tokens(std::move(marker_tokens)),
        starts(sizes.format_bytes),
        masks(std::make_shared<LruCache<kernels::TokenMask>>(sizes.mask_bytes)) {}

  const text::Tokenizer& tokenizer;
  const int32_t vocabulary;
  const std::vector<int32_t> eos_ids;
  const std::vector<int32_t> marker_tokens;

  std::once_flag once;
  absl::StatusOr<std::shared_ptr<const TokenTable>> tokens;  // Set once.

  std::atomic<uint64_t> serial = 0;
  LruCache<engine::Constraint> starts;
  const std::shared_ptr<LruCache<kernels::TokenMask>> masks;
};

GrammarCompiler::GrammarCompiler(const text::Tokenizer& tokenizer, int32_t vocabulary,
                                 std::vector<int32_t> eos_ids, GrammarCacheSizes sizes,
                                 std::vector<int32_t> marker_tokens)
    : state_(std::make_unique<State>(tokenizer, vocabulary, std::move(eos_ids), sizes,
                                     std::move(marker_tokens))) {}

GrammarCompiler::~GrammarCompiler() = default;

absl::StatusOr<engine::Constraint::Ptr> GrammarCompiler::Start(const ResponseFormat& format,
                                                               bool starts_text,
                                                               const std::atomic<bool>* cancelled) {
  return Compile(format, starts_text, /*quick=*/false, cancelled);
}

absl::StatusOr<engine::Constraint::Ptr> GrammarCompiler::StartIfQuick(const ResponseFormat& format,
                                                                      bool starts_text) {
  return Compile(format, starts_text, /*quick=*/true, nullptr);
}

absl::StatusOr<engine::Constraint::Ptr> GrammarCompiler::Compile(
    const ResponseFormat& format, bool starts_text, bool quick,
    const std::atomic<bool>* cancelled) {
  const int64_t share = quick ? kQuickShare : 1;
  if (format.kind == ResponseFormat::Kind::kAfter) {
    ASSIGN_OR_RETURN(const engine::Constraint::Ptr start,
                     Compile(format.parts[0], starts_text, quick, cancelled));
    if (start == nullptr) return nullptr;
    return static_cast<const GrammarConstraint&>(*start).AfterText(format.text, kMaxWork / share);
  }
  State& state = *state_;
  ASSIGN_OR_RETURN(std::string key, StartKey(format, starts_text));
  if (engine::Constraint::Ptr start = state.starts.Find(key, FormatCache::Wait::kYes)) return start;

  const Reservation reservation(kCompileBytes / share);
  std::call_once(state.once, [&] {
    state.tokens =
        TokenTable::Build(state.tokenizer, state.vocabulary, state.eos_ids, state.marker_tokens);
  });
  ASSIGN_OR_RETURN(const std::shared_ptr<const TokenTable> tokens, state.tokens);
  Budget budget(cancelled, Budget::kSteps / share);
  absl::StatusOr<Grammar> rules = CompileFormat(format, *tokens, budget);
  if (quick && !budget.status().ok()) return nullptr;
  RETURN_IF_ERROR(rules.status());
  const auto compiled = std::make_shared<const CompiledFormat>(
      CompiledFormat{*std::move(rules), state.serial++, tokens, state.masks});

  Parser parser(compiled->grammar, kMaxWork / share);
  absl::StatusOr<engine::Constraint::Ptr> start = GrammarConstraint::At(
      compiled, parser, parser.Start(), tokens->FirstLead(starts_text), {}, MaskCache::Wait::kYes);
  if (quick && parser.exhausted()) return nullptr;
  RETURN_IF_ERROR(start.status());
  const int64_t bytes = compiled->grammar.Bytes() + (*start)->allowed()->size() * sizeof(uint32_t);
  state.starts.Insert(std::move(key), *start, bytes, FormatCache::Wait::kYes);
  return start;
}

}  // namespace sardine::grammar
