#include "engine/text/class_stages.h"

#include <algorithm>
#include <string>

#include "base/status.h"
#include "engine/text/stage_texts.h"
#include "engine/text/steps.h"

namespace sardine::text {
namespace {

using StagesKind = TokenizerClass::Kind;

std::string UnknownText(const TokenizerConfig& config) {
  const std::optional<std::string_view> unknown = config.Named("unk_token");
  return unknown ? JsonText(*unknown) : "null";
}

absl::StatusOr<StageTexts> BertStages(const TokenizerConfig& config) {
  ASSIGN_OR_RETURN(const bool lowercase, config.json["do_lower_case"].BoolOr(true));
  ASSIGN_OR_RETURN(const bool accents, config.json["strip_accents"].BoolOr(lowercase));
  ASSIGN_OR_RETURN(const bool chinese, config.json["tokenize_chinese_chars"].BoolOr(true));
  return WordPieceTexts(UnknownText(config), lowercase, accents, chinese);
}

absl::StatusOr<StageTexts> XlmRobertaStages(const TokenizerConfig& config) {
  const Json setting = config.json["add_prefix_space"];
  ASSIGN_OR_RETURN(const bool prefix, setting.BoolOr(!config.json.Has("add_prefix_space")));
  const std::string metaspace = MetaspaceText(prefix ? "always" : "never", /*split=*/true);
  StageTexts texts = {.model = R"({"unk_id": 3})",
                      .pre_tokenizer = SequenceText(R"({"type": "WhitespaceSplit"})", metaspace),
                      .decoder = metaspace};
  RETURN_IF_ERROR(ForEachStep(config.file["normalizer"], "normalizers",
                              [&](const std::string& type, const Json& step) {
                                if (type == "Precompiled" && texts.normalizer == "null")
                                  texts.normalizer = step.Compact();
                                return absl::OkStatus();
                              }));
  return texts;
}

absl::StatusOr<StageTexts> ByteLevelStages(const TokenizerConfig& config) {
  const StagesKind kind = config.chosen.kind;
  ASSIGN_OR_RETURN(const bool prefix, config.json["add_prefix_space"].BoolOr(false));
  const bool qwen = kind == StagesKind::kQwen2;
  const std::string bytes = ByteLevelText(prefix, /*regex=*/!qwen);
  // transformers drops this step, but SmolLM2 was trained with it, and tokenizers applies it.
  std::string words = qwen ? SplitText(kQwenWords) : "";
  RETURN_IF_ERROR(ForEachStep(config.file["pre_tokenizer"], "pretokenizers",
                              [&](const std::string& type, const Json& step) {
                                if (type == "Digits" && kind == StagesKind::kGpt2)
                                  words = step.Compact();
                                return absl::OkStatus();
                              }));
  return StageTexts{
      .normalizer = qwen || kind == StagesKind::kGptNeoX ? R"({"type": "NFC"})" : "null",
      .pre_tokenizer = words.empty() ? bytes : SequenceText(words, bytes),
      .decoder = bytes};
}

absl::StatusOr<StageTexts> SentencePieceStages(const TokenizerConfig& config) {
  const StagesKind kind = config.chosen.kind;
  StageTexts texts;
  texts.model =
      Cat(R"({"fuse_unk": true, "byte_fallback": true)",
          kind == StagesKind::kLlama ? "" : Cat(R"(, "unk_token": )", UnknownText(config)), "}");
  bool strip = false;
  if (kind == StagesKind::kGemma) {
    texts.normalizer = kMarkSpaces;  // The class then splits at spaces, of which none is left.
  } else {
    ASSIGN_OR_RETURN(const bool prefix, config.json["add_prefix_space"].BoolOr(true));
    ASSIGN_OR_RETURN(const bool legacy, config.json["legacy"].BoolOr(false));
    const char* where = legacy && kind == StagesKind::kLlama ? "always" : "first";
    texts.pre_tokenizer = MetaspaceText(prefix ? where : "never", /*split=*/false);
    strip = prefix || kind == StagesKind::kCodeLlama;
  }
  texts.decoder = SentencePieceDecoderText(strip);
  return texts;
}

absl::StatusOr<ClassStages> RebuiltStages(const TokenizerConfig& config) {
  const TokenizerClass& chosen = config.chosen;
  const auto build = chosen.model_type == "WordPiece"         ? BertStages
                     : chosen.kind == StagesKind::kXlmRoberta ? XlmRobertaStages
                     : chosen.byte_level                      ? ByteLevelStages
                                                              : SentencePieceStages;
  ASSIGN_OR_RETURN(const StageTexts texts, build(config));
  ASSIGN_OR_RETURN(const Json all,
                   Json::Parse(Cat(R"({"model": )", texts.model, R"(, "normalizer": )",
                                   texts.normalizer, R"(, "pre_tokenizer": )", texts.pre_tokenizer,
                                   R"(, "decoder": )", texts.decoder, "}"),
                               "the tokenizer's class"));
  return ClassStages{all["model"], all["normalizer"], all["pre_tokenizer"], all["decoder"]};
}

// Some of Mistral's files were published with the wrong pattern. This one takes the place of a
// sequence's first step, or goes before a single one.
absl::StatusOr<Json> WithTekkenPattern(const Json& stage) {
  std::string rest;
  const std::string type = stage["type"].StringOr("").value_or("");
  if (type == "Sequence") {
    int index = 0;
    RETURN_IF_ERROR(stage["pretokenizers"].ForEach([&](const Json& step) {
      if (index++ > 0) rest += Cat(rest.empty() ? "" : ", ", step.Compact());
      return absl::OkStatus();
    }));
  } else {
    rest = type == "Metaspace" ? ByteLevelText(false, false) : stage.Compact();
  }
  return Json::Parse(SequenceText(SplitText(kTekkenWords), rest), "fix_mistral_regex");
}

// `bos A eos`, and for a pair the same again around B, with token type 1.
PostProcessor Around(std::optional<int32_t> bos, std::optional<int32_t> eos) {
  using Template = PostProcessor::Template;
  Template layout;
  const auto add = [&](int32_t text) {
    if (bos) layout.items.push_back(*bos);
    layout.items.push_back(text);
    if (eos) layout.items.push_back(*eos);
  };
  add(Template::kFirst);
  const Template single = layout;
  layout.type_zero_items = layout.items.size();
  add(Template::kSecond);
  return {.single = single, .pair = layout};
}

}  // namespace

absl::StatusOr<ClassStages> ClassStages::Of(const TokenizerConfig& config) {
  const Json& file = config.file;
  ClassStages stages = {file["model"], file["normalizer"], file["pre_tokenizer"], file["decoder"]};
  if (config.chosen.kind != StagesKind::kPlain) {
    ASSIGN_OR_RETURN(stages, RebuiltStages(config));
  }
  if (config.fix_mistral_regex && !stages.pre_tokenizer.IsNull()) {
    ASSIGN_OR_RETURN(stages.pre_tokenizer, WithTekkenPattern(stages.pre_tokenizer));
  }
  return stages;
}

absl::StatusOr<PostProcessor> PostProcessorOfClass(
    const TokenizerConfig& config, int32_t size,
    absl::FunctionRef<std::optional<int32_t>(std::string_view name)> id_of) {
  const StagesKind kind = config.chosen.kind;
  const bool xlm = kind == StagesKind::kXlmRoberta;
  if (xlm || config.chosen.model_type == "WordPiece" || kind == StagesKind::kRoberta) {
    const char* first = xlm ? "bos_token" : "cls_token";
    const char* last = xlm ? "eos_token" : "sep_token";
    const std::optional<int32_t> cls = id_of(first);
    const std::optional<int32_t> sep = id_of(last);
    if (!cls || !sep) return Invalid("the tokenizer's class needs a ", cls ? last : first);
    return kind == StagesKind::kBert ? PostProcessor::Bert(*cls, *sep)
                                     : PostProcessor::Roberta(*cls, *sep);
  }
  // With a tokenizer.json, transformers passes over the two switches.
  if (!config.has_tokenizer_json) {
    ASSIGN_OR_RETURN(const bool bos, config.json["add_bos_token"].BoolOr(false));
    ASSIGN_OR_RETURN(const bool eos, config.json["add_eos_token"].BoolOr(false));
    return Around(bos ? id_of("bos_token") : std::nullopt, eos ? id_of("eos_token") : std::nullopt);
  }
  if (kind == StagesKind::kCodeLlama) return Around(id_of("bos_token"), std::nullopt);
  if (kind == StagesKind::kGptNeoX) return PostProcessor();
  return PostProcessor::FromJson(config.file["post_processor"], size);
}

}  // namespace sardine::text
