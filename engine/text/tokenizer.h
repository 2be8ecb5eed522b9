// Text to ids and back, as a Hugging Face tokenizer.json describes. See docs/tokenizers.md.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "engine/text/encoding.h"

namespace sardine::text {

class DecodeTable;
struct TemplateSources;
struct TokenizerConfig;

struct TokenPair {
  std::vector<int32_t> ids;
  int32_t second_segment = 0;  // Tokens from here on have token type 1. `ids.size()` if none has.
};

// Immutable and thread-safe.
class Tokenizer {
 public:
  // Reads the folder's tokenizer files as AutoTokenizer does. A step or a setting that we do not
  // implement is an error.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> Load(const std::filesystem::path& folder);

  // The same, from what has been read. `templates` gives the model's chat templates, if the config
  // needs them.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> Build(
      const TokenizerConfig& config, absl::FunctionRef<TemplateSources()> templates);

  ~Tokenizer();

  // OutOfRange as soon as it is certain that there are more than `max_tokens`, Cancelled when the
  // flag is set, InvalidArgument for invalid UTF-8 or a text that the tokenizer cannot take.
  absl::StatusOr<std::vector<int32_t>> Encode(std::string_view text,
                                              const EncodeOptions& options = {}) const;

  // Two texts as one input, as a cross-encoder takes them. Truncation takes from the longer one
  // first. `options.plain` must be empty.
  absl::StatusOr<TokenPair> EncodePair(std::string_view first, std::string_view second,
                                       const EncodeOptions& options = {}) const;

  // Always valid UTF-8. An unknown id gives nothing.
  std::string Decode(std::span<const int32_t> ids, bool skip_special_tokens) const;
  // Whether Decode then takes out the spaces before punctuation, which a stream does not.
  bool cleans_up_spaces() const;

  // Whether a model is meant to get the token types of a pair. If not, all are 0.
  bool gives_token_types() const;

  // The highest id plus one, added tokens included.
  int32_t size() const;

  // The tokenizer's own EOS. A model's generation config may name others.
  std::optional<int32_t> eos_id() const;

  // Such as {"bos_token", "<s>"}: those that are set, by name, as chat templates get them.
  const std::vector<std::pair<std::string, std::string>>& named_tokens() const;

  // The bytes that a token stands for within a text, which need not be valid UTF-8. Empty for an
  // unknown id. They last as long as the tokenizer.
  std::string_view TokenBytes(int32_t id) const;
  // The same, as the first token of a text.
  std::string_view FirstTokenBytes(int32_t id) const;
  // A character that decoding takes off the start of a text, and up to how many times.
  std::pair<std::string_view, int64_t> StrippedStart() const;
  // Whether `skip_special_tokens` leaves it out.
  bool IsSpecial(int32_t id) const;

 private:
  friend class Detokenizer;
  struct Stages;

  explicit Tokenizer(std::unique_ptr<const Stages> stages);

  const DecodeTable& decode_table() const;

  std::unique_ptr<const Stages> stages_;
};

}  // namespace sardine::text
