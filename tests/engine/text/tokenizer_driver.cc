// Answers each line of JSON on standard input with one on standard output:
//
//   {"load": folder}                   {"size": n, "eos": id or null, "types": bool, "names": {}}
//   {"encode": text, "special": bool}  {"ids": [...]}
//   {"decode": [...], "skip": bool}    {"text": whole, "streamed": joined deltas}
//
// or with {"error": message}. To encode, "max", "truncate" and "plain": [{"begin": n, "end": n}]
// are options, and "second" makes a pair, whose answer says how many "zeros" its token types start
// with.
#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "base/json.h"
#include "base/status.h"
#include "engine/model/formats/gguf_file.h"
#include "engine/text/detokenizer.h"
#include "engine/text/gguf_tokenizer.h"
#include "engine/text/tokenizer.h"

namespace sardine::text {
namespace {

std::string JsonString(std::string_view text) {
  std::string out = "\"";
  for (const char c : text) {
    if (static_cast<unsigned char>(c) < 0x20 || c == '"' || c == '\\') {
      out += Cat("\\u", absl::Hex(c, absl::kZeroPad4));
    } else {
      out += c;
    }
  }
  return out + '"';
}

absl::StatusOr<std::string> Encode(const Tokenizer& tokenizer, const Json& request) {
  ASSIGN_OR_RETURN(const std::string text, request["encode"].String());
  std::vector<ByteRange> plain;
  RETURN_IF_ERROR(request["plain"].ForEach([&](const Json& range) {
    ASSIGN_OR_RETURN(plain.emplace_back().begin, range["begin"].Int(0, INT32_MAX));
    ASSIGN_OR_RETURN(plain.back().end, range["end"].Int(0, INT32_MAX));
    return absl::OkStatus();
  }));
  EncodeOptions options = {.plain = plain};
  ASSIGN_OR_RETURN(options.add_special_tokens, request["special"].Bool());
  ASSIGN_OR_RETURN(options.max_tokens, request["max"].IntOr(INT64_MAX, 0, INT32_MAX));
  ASSIGN_OR_RETURN(options.truncate, request["truncate"].BoolOr(false));
  if (!request.Has("second")) {
    ASSIGN_OR_RETURN(const auto ids, tokenizer.Encode(text, options));
    return Cat(R"({"ids":[)", absl::StrJoin(ids, ","), "]}");
  }
  ASSIGN_OR_RETURN(const std::string second, request["second"].String());
  ASSIGN_OR_RETURN(const TokenPair pair, tokenizer.EncodePair(text, second, options));
  return Cat(R"({"ids":[)", absl::StrJoin(pair.ids, ","), R"(],"zeros":)", pair.second_segment,
             "}");
}

std::string Describe(const Tokenizer& tokenizer) {
  const std::optional<int32_t> eos = tokenizer.eos_id();
  const std::string names =
      absl::StrJoin(tokenizer.named_tokens(), ",", [](std::string* out, const auto& name) {
        *out += Cat(JsonString(name.first), ":", JsonString(name.second));
      });
  return Cat(R"({"size":)", tokenizer.size(), R"(,"eos":)", eos ? Cat(*eos) : "null",
             R"(,"types":)", tokenizer.gives_token_types() ? "true" : "false", R"(,"names":{)",
             names, "}}");
}

absl::StatusOr<std::string> Decode(const Tokenizer& tokenizer, const Json& request) {
  ASSIGN_OR_RETURN(const bool skip, request["skip"].Bool());
  std::vector<int32_t> ids;
  RETURN_IF_ERROR(request["decode"].ForEach([&](const Json& id) {
    ASSIGN_OR_RETURN(ids.emplace_back(), id.Int(INT32_MIN, INT32_MAX));
    return absl::OkStatus();
  }));
  Detokenizer detokenizer(tokenizer, {}, skip);
  std::string streamed;
  for (const int32_t id : ids) streamed += detokenizer.Push(id);
  streamed += detokenizer.Finish();
  return Cat(R"({"text":)", JsonString(tokenizer.Decode(ids, skip)), R"(,"streamed":)",
             JsonString(streamed), "}");
}

absl::StatusOr<std::unique_ptr<Tokenizer>> FromGguf(const std::string& path) {
  ASSIGN_OR_RETURN(const model::GgufFile file, model::GgufFile::Open(path));
  ASSIGN_OR_RETURN(GgufTokenizer read, GgufTokenizer::Read(file.metadata, /*strip_right=*/false));
  return std::move(read.tokenizer);
}

absl::StatusOr<std::string> Answer(const std::string& line, std::unique_ptr<Tokenizer>& tokenizer) {
  ASSIGN_OR_RETURN(const Json request, Json::Parse(line, "request"));
  if (request.Has("load")) {
    tokenizer.reset();
    ASSIGN_OR_RETURN(const std::string path, request["load"].String());
    ASSIGN_OR_RETURN(tokenizer, path.ends_with(".gguf") ? FromGguf(path) : Tokenizer::Load(path));
    return Describe(*tokenizer);
  }
  if (tokenizer == nullptr) return Invalid("no tokenizer is loaded");
  return request.Has("encode") ? Encode(*tokenizer, request) : Decode(*tokenizer, request);
}

}  // namespace
}  // namespace sardine::text

int main() {
  std::ios::sync_with_stdio(false);
  std::unique_ptr<sardine::text::Tokenizer> tokenizer;
  for (std::string line; std::getline(std::cin, line);) {
    const absl::StatusOr<std::string> answer = sardine::text::Answer(line, tokenizer);
    if (answer.ok()) {
      std::cout << *answer << '\n';
    } else {
      const std::string message(answer.status().message());
      std::cout << R"({"error":)" << sardine::text::JsonString(message) << "}\n";
    }
  }
}
