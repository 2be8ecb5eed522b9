#include "tests/fuzz/tokenizer_families.h"

#include <string>

#include "absl/strings/str_split.h"
#include "tests/engine/text/tiny_tokenizer.h"

namespace sardine {
namespace {

void AddTokens(text::TinyTokenizer& tiny) {
  tiny.Add("<s>");
  tiny.Add("</s>");
  tiny.Add("<mask>", R"("special": true, "lstrip": true, "rstrip": true, "normalized": true)");
  tiny.Add("fish", R"("special": false, "single_word": true, "normalized": false)");
}

text::TinyTokenizer Gpt2() {
  text::TinyTokenizer tiny =
      text::TinyTokenizer::ByteLevel({"th", "the", " the", "  ", "    ", "aa", "aaaa", "12", "é"});
  tiny.merges = R"(["t h", "th e", "Ġ the", "Ġ Ġ", "ĠĠ ĠĠ", "a a", "aa aa", "1 2", "Ã ©"])";
  AddTokens(tiny);
  return tiny;
}

text::TinyTokenizer Llama3() {
  text::TinyTokenizer tiny = Gpt2();
  tiny.model_options += R"(, "ignore_merges": true)";
  tiny.pre_tokenizer = R"({"type": "Sequence", "pretokenizers": [
      {"type": "Digits", "individual_digits": false},
      {"type": "Split", "behavior": "Isolated", "pattern": {"Regex":
       "(?i:'s|'ll)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
      {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]})";
  return tiny;
}

text::TinyTokenizer Qwen() {
  text::TinyTokenizer tiny = Llama3();
  tiny.normalizer = R"({"type": "NFC"})";
  return tiny;
}

text::TinyTokenizer Llama2() {
  text::TinyTokenizer tiny = text::TinyTokenizer::SentencePiece(
      {"▁", "t", "h", "e", "a", "th", "the", "▁the", "▁▁", "aa", "魚"});
  tiny.merges = R"([["t", "h"], ["th", "e"], ["▁", "the"], ["▁", "▁"], ["a", "a"]])";
  AddTokens(tiny);
  return tiny;
}

text::TinyTokenizer Bert() {
  text::TinyTokenizer tiny = {
      .tokens = absl::StrSplit("[UNK] [CLS] [SEP] a t the ##a ##e ##h ##aaa . ' 魚 σ s", ' '),
      .model_options = R"("type": "WordPiece", "unk_token": "[UNK]",
          "continuing_subword_prefix": "##", "max_input_chars_per_word": 40)",
      .normalizer = R"({"type": "BertNormalizer", "clean_text": true,
          "handle_chinese_chars": true, "lowercase": true})",
      .pre_tokenizer = R"({"type": "BertPreTokenizer"})",
      .post_processor = R"({"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]})",
      .decoder = R"({"type": "WordPiece", "prefix": "##", "cleanup": true})"};
  AddTokens(tiny);
  return tiny;
}

// Its map turns a tab into a space, and a vertical tab into e.
std::unique_ptr<text::Tokenizer> XlmRoberta() {
  const TempDir folder;
  folder.Write("tokenizer.json", R"({
      "added_tokens": [{"id": 0, "content": "<s>", "special": true},
                       {"id": 1, "content": "</s>", "special": true, "normalized": true}],
      "normalizer": {"type": "Sequence", "normalizers": [
          {"type": "Precompiled", "precompiled_charsmap": "FAAAAAAgAAAJDQAAAAAAgAsdAAACAACAIABlAA=="},
          {"type": "Nmt"}, {"type": "NFKC"},
          {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "}]},
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁"},
      "post_processor": {"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 1]},
      "decoder": {"type": "Metaspace", "replacement": "▁"},
      "model": {"type": "Unigram", "unk_id": 2, "vocab": [
          ["<s>", 0], ["</s>", 0], ["<unk>", 0], ["▁", -2], ["a", -3], ["aa", -4], ["aaa", -8],
          ["t", -3], ["h", -4], ["e", -3], ["he", -5], ["▁the", -6], ["魚", -9], ["<", -9]]}})");
  return text::Tokenizer::Load(folder.path()).value();
}

}  // namespace

std::vector<TokenizerFamily> TokenizerFamilies() {
  std::vector<TokenizerFamily> families;
  families.push_back({Gpt2().Build(), true});
  families.push_back({Llama3().Build(), true});
  for (const text::TinyTokenizer& tiny : {Qwen(), Llama2(), Bert()})
    families.push_back({tiny.Build()});
  families.push_back({XlmRoberta()});
  return families;
}

}  // namespace sardine
