// grammar_bench FOLDER
//
// With the tokenizer in FOLDER, on one thread: the processor time to compile a format, to find each
// mask along an output, and to refuse what is past a limit. Each figure is a median of 15 rounds.
#include <algorithm>
#include <cstdio>
#include <ctime>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"
#include "engine/grammar/compiler.h"

namespace sardine {
namespace {

constexpr int kRounds = 15;

struct Case {
  const char* name;
  grammar::ResponseFormat format;
  std::string output;
};

grammar::ResponseFormat Schema(std::string_view text) {
  return grammar::ResponseFormat::Schema(Json::Parse(text, "schema").value(), "schema");
}

std::string Times(std::string_view text, int count) {
  std::string all;
  for (int i = 0; i < count; ++i) all += text;
  return all;
}

Case Order() {
  return {"an order, from Pydantic", Schema(R"({
    "$defs": {
      "Item": {"type": "object", "title": "Item", "required": ["name", "quantity", "price"],
        "properties": {"name": {"type": "string", "maxLength": 60},
          "quantity": {"type": "integer", "minimum": 1, "maximum": 99},
          "price": {"type": "number", "exclusiveMinimum": 0}}},
      "Status": {"type": "string", "enum": ["open", "paid", "shipped", "cancelled"]}},
    "type": "object", "title": "Order", "required": ["customer", "status", "items", "gift"],
    "properties": {"customer": {"type": "string"}, "status": {"$ref": "#/$defs/Status"},
      "items": {"type": "array", "items": {"$ref": "#/$defs/Item"}, "minItems": 1, "maxItems": 10},
      "gift": {"type": "boolean"},
      "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": null}}})"),
          R"({"customer": "Ada Lovelace", "status": "paid", "items": [)"
          R"({"name": "Sardines in olive oil, large tin", "quantity": 12, "price": 3.49}, )"
          R"({"name": "Rye bread with caraway seeds", "quantity": 2, "price": 4.1}], )"
          R"("gift": false, "note": "Please leave the parcel with the neighbour at number 12."})"};
}

Case Contact() {
  return {"formats and patterns", Schema(R"({
    "type": "object", "required": ["id", "user", "email", "site", "joined"],
    "properties": {"id": {"type": "string", "format": "uuid"},
      "user": {"type": "string", "pattern": "^[a-z0-9_]{3,20}$"},
      "email": {"type": "string", "format": "email"}, "site": {"type": "string", "format": "uri"},
      "joined": {"type": "string", "format": "date-time"}}})"),
          R"({"id": "9f1c2b3a-0d4e-4f5a-8b6c-7d8e9f0a1b2c", "user": "ada_lovelace", )"
          R"("email": "ada.lovelace@mail.example.com", "site": "https://example.com/people/ada", )"
          R"("joined": "2024-02-29T12:30:00Z"})"};
}

Case Wide() {
  std::string properties;
  std::string output;
  for (int i = 0; i < 200; ++i) {
    const char* type = i % 2 == 0 ? "string" : "integer";
    properties += Cat(i > 0 ? "," : "", "\"field_", i, R"(": {"type": ")", type, "\"}");
    if (i % 10 == 0) output += Cat(i > 0 ? ", " : "", "\"field_", i, R"(": "some words")");
  }
  return {"200 optional fields", Schema(Cat(R"({"properties": {)", properties, "}}")),
          Cat("{", output, "}")};
}

std::vector<Case> Cases() {
  const Case order = Order();
  const grammar::ResponseFormat call =
      grammar::ResponseFormat::Sequence({grammar::ResponseFormat::Marker("<tool_call>"),
                                         grammar::ResponseFormat::Space(), order.format});
  return {order,
          Contact(),
          Wide(),
          {"any object", grammar::ResponseFormat::AnyObject(), order.output},
          {"text, then a call",
           grammar::ResponseFormat::Sequence(
               {grammar::ResponseFormat::TextWithout({"<tool_call>"}), call}),
           Cat("I will place that order for you now.\n<tool_call>\n", order.output)},
          {"words by a pattern",
           grammar::ResponseFormat::Regex("[A-Z][a-z]+( [a-z]+){3,15}\\.", "regex"),
           "Sardines swim in large schools along the coast at night."}};
}

std::vector<Case> Excesses() {
  const std::string either = R"({"anyOf": [{"minimum": 1}, {"maximum": 0}]},)";
  return {{"a schema of 1 MB", Schema(Cat(R"({"enum": [)", Times("123456789,", 100'000), "0]}"))},
          {"groups 4,000 deep", grammar::ResponseFormat::Regex(Times("(", 4000), "regex")},
          {"2^30 states", grammar::ResponseFormat::Regex("[ab]*a[ab]{30}", "regex")},
          {"10^9 repetitions", grammar::ResponseFormat::Regex("((a{1000}){1000}){1000}", "regex")},
          {"2^40 branches", Schema(Cat(R"({"allOf": [)", Times(either, 40), "{}]}"))}};
}

// Of this thread's processor time, which other work on the machine hardly changes.
double Microseconds() {
  timespec now;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

double MicrosecondsSince(double start) { return Microseconds() - start; }

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

struct Pass {
  double mean = 0;  // Microseconds a token.
  double most = 0;
  int slow = 0;  // Tokens that the engine would hand to another thread.
};

// As the engine does it.
absl::StatusOr<Pass> Follow(engine::Constraint::Ptr point, const std::vector<int32_t>& ids) {
  Pass pass;
  for (const int32_t id : ids) {
    const double start = Microseconds();
    engine::Constraint::Ptr next = point->QuicklyAfter(id);
    if (next == nullptr) {
      ++pass.slow;
      ASSIGN_OR_RETURN(next, point->After(id));
    }
    point = std::move(next);
    const double took = MicrosecondsSince(start);
    pass.mean += took / ids.size();
    pass.most = std::max(pass.most, took);
  }
  return pass;
}

// Each round puts a text of its own after the format, so that no cache knows it.
absl::Status Measure(const Case& each, const text::Tokenizer& tokenizer,
                     grammar::GrammarCompiler& compiler) {
  ASSIGN_OR_RETURN(const std::vector<int32_t> ids,
                   tokenizer.Encode(each.output, {.add_special_tokens = false}));
  std::vector<double> compile, first, most, again;
  int slow = 0;
  for (int round = 0; round < kRounds; ++round) {
    const grammar::ResponseFormat format = grammar::ResponseFormat::Sequence(
        {each.format, grammar::ResponseFormat::Text(Cat("#", round))});
    const double start = Microseconds();
    ASSIGN_OR_RETURN(const engine::Constraint::Ptr point, compiler.Start(format, true, nullptr));
    compile.push_back(MicrosecondsSince(start) / 1000);
    ASSIGN_OR_RETURN(const Pass cold, Follow(point, ids));
    ASSIGN_OR_RETURN(const Pass warm, Follow(point, ids));
    first.push_back(cold.mean);
    most.push_back(cold.most);
    again.push_back(warm.mean);
    slow = cold.slow;
  }
  std::printf("| %s | %.2f | %.1f | %.0f | %d of %zu | %.1f |\n", each.name, Median(compile),
              Median(first), Median(most), slow, ids.size(), Median(again));
  return absl::OkStatus();
}

absl::Status Run(const char* folder) {
  ASSIGN_OR_RETURN(const std::unique_ptr<text::Tokenizer> tokenizer, text::Tokenizer::Load(folder));
  if (!tokenizer->eos_id()) return Invalid(folder, " has no tokenizer_config.json with an EOS");
  grammar::GrammarCompiler compiler(*tokenizer, tokenizer->size(), {*tokenizer->eos_id()});
  const double start = Microseconds();
  RETURN_IF_ERROR(compiler.Start(grammar::ResponseFormat::Text(""), true, nullptr).status());
  std::printf("%d tokens, indexed once in %.0f ms. Medians of %d rounds.\n\n", tokenizer->size(),
              MicrosecondsSince(start) / 1000, kRounds);

  std::puts(
      "| Form | Compile, ms | First output, µs a token | Its slowest, µs | Handed off | "
      "Again, µs a token |\n|---|--:|--:|--:|--:|--:|");
  for (const Case& each : Cases()) {
    RETURN_IF_ERROR(Annotate(Measure(each, *tokenizer, compiler), each.name));
  }

  std::puts("\n| Past a limit | Refused in, ms |\n|---|--:|");
  for (const Case& each : Excesses()) {
    const double asked = Microseconds();
    if (compiler.Start(each.format, true, nullptr).ok()) return Invalid(each.name, " was accepted");
    std::printf("| %s | %.2f |\n", each.name, MicrosecondsSince(asked) / 1000);
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace sardine

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? sardine::Run(argv[1]) : sardine::Invalid("usage: grammar_bench FOLDER");
  if (!status.ok()) std::fprintf(stderr, "%s\n", std::string(status.message()).c_str());
  return status.ok() ? 0 : 1;
}
