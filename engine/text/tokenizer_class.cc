#include "engine/text/tokenizer_class.h"

#include <string>

#include "engine/text/steps.h"
#include "kernels/base/status.h"

namespace sardine {
namespace {

using Class = TokenizerConfig::Class;

const char* Spell(bool value) { return value ? "true" : "false"; }

absl::StatusOr<Json> Stage(std::string_view text) { return Json::Parse(text, "tokenizer_class"); }

}  // namespace

absl::StatusOr<Json> NormalizerOfClass(const TokenizerConfig& config, const Json& file) {
  if (config.rebuilt_as == Class::kOther) return file["normalizer"];
  if (config.rebuilt_as == Class::kBert) {
    ASSIGN_OR_RETURN(const bool lowercase, config.json["do_lower_case"].BoolOr(true));
    ASSIGN_OR_RETURN(const bool accents, config.json["strip_accents"].BoolOr(lowercase));
    ASSIGN_OR_RETURN(const bool chinese, config.json["tokenize_chinese_chars"].BoolOr(true));
    return Stage(Cat(R"({"type": "BertNormalizer", "clean_text": true, "lowercase": )",
                     Spell(lowercase), R"(, "strip_accents": )", Spell(accents),
                     R"(, "handle_chinese_chars": )", Spell(chinese), "}"));
  }
  Json kept;
  RETURN_IF_ERROR(ForEachStep(
      file["normalizer"], "normalizers", [&](const std::string& type, const Json& step) {
        if (config.rebuilt_as == Class::kXlmRoberta && type == "Precompiled" && kept.IsNull())
          kept = step;
        return absl::OkStatus();
      }));
  return kept;
}

absl::StatusOr<Json> PreTokenizerOfClass(const TokenizerConfig& config, const Json& file) {
  if (config.rebuilt_as == Class::kOther) return file["pre_tokenizer"];
  if (config.rebuilt_as == Class::kBert) return Stage(R"({"type": "BertPreTokenizer"})");
  const bool xlm = config.rebuilt_as == Class::kXlmRoberta;
  ASSIGN_OR_RETURN(const bool prefix, config.json["add_prefix_space"].BoolOr(xlm));
  if (!xlm) return Stage(Cat(R"({"type": "ByteLevel", "add_prefix_space": )", Spell(prefix), "}"));
  return Stage(Cat(R"({"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, )",
                   R"({"type": "Metaspace", "replacement": "\u2581", "add_prefix_space": )",
                   Spell(prefix), "}]}"));
}

PostProcessor PostProcessorOfClass(
    const TokenizerConfig& config, PostProcessor from_file,
    absl::FunctionRef<std::optional<int32_t>(std::string_view name)> id_of) {
  const bool xlm = config.rebuilt_as == Class::kXlmRoberta;
  const std::optional<int32_t> cls = id_of(xlm ? "bos_token" : "cls_token");
  const std::optional<int32_t> sep = id_of(xlm ? "eos_token" : "sep_token");
  if (config.rebuilt_as == Class::kOther || !cls || !sep) return from_file;
  return config.rebuilt_as == Class::kBert ? PostProcessor::Bert(*cls, *sep)
                                           : PostProcessor::Roberta(*cls, *sep);
}

}  // namespace sardine
