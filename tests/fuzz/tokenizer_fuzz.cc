// An input that starts with a brace is a tokenizer.json, then a text, and then perhaps a
// tokenizer_config.json and the other files that TryFiles lists. With `{}` there is no
// tokenizer.json. Any other input is a byte that picks a family of tokenizers, and then a text.
//
// Ids must be in range, and a limit must change no id that it keeps. Streaming must equal decoding,
// and end at the first stop string. Plain text must give no special token.
#include <string>
#include <vector>

#include "base/utf8.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/tokenizer_families.h"
#include "tests/fuzz/tokenizer_properties.h"
#include "tests/support/temp_dir.h"

namespace sardine {
namespace {

void TryFiles(std::string_view input, std::minstd_rand& random) {
  static const TempDir folder;
  const std::string_view first = TakePart(input);
  PutFile(folder.path() / "tokenizer.json", first == "{}" ? "" : first);
  const std::string_view text = TakePart(input);
  for (const char* name : {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
                           "config.json", "vocab.txt", "vocab.json", "merges.txt"}) {
    PutFile(folder.path() / name, TakePart(input));
  }

  const auto loaded = text::Tokenizer::Load(folder.path());
  if (!loaded.ok()) return CheckRefusal(loaded.status());
  const text::Tokenizer& tokenizer = **loaded;
  SARDINE_CHECK(tokenizer.eos_id().value_or(-1) < tokenizer.size());
  CheckEncoding(tokenizer, text, random);
  CheckDecoding(tokenizer, text, random);
}

// Plain text gives no special token.
void CheckNothingIsForged(const TokenizerFamily& family, std::string_view text) {
  const text::ByteRange all = {0, text.size()};
  const std::vector<int32_t> ids =
      family.tokenizer->Encode(text, {.add_special_tokens = false, .plain = {&all, 1}}).value();
  const std::string decoded = family.tokenizer->Decode(ids, /*skip_special_tokens=*/true);
  FUZZ_CHECK(decoded == family.tokenizer->Decode(ids, false), Quote(decoded));
  FUZZ_CHECK(!family.lossless || decoded == text, Quote(decoded));
}

void TryText(std::string_view input, std::minstd_rand& random) {
  static const std::vector<TokenizerFamily> families = TokenizerFamilies();
  if (input.empty()) return;
  const TokenizerFamily& family = families[static_cast<uint8_t>(input[0]) % families.size()];
  const std::string_view text = input.substr(1);
  CheckEncoding(*family.tokenizer, text, random);
  CheckDecoding(*family.tokenizer, text, random);
  CheckNothingIsForged(family, text.substr(0, ValidUtf8Prefix(text)));
}

}  // namespace

void FuzzOne(std::string_view input) {
  std::minstd_rand random = RandomFrom(input);
  input.starts_with('{') ? TryFiles(input, random) : TryText(input, random);
}

}  // namespace sardine
