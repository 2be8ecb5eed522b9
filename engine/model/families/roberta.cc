// RoBERTa, and XLM-RoBERTa, which differs only in its tokenizer.
#include "engine/model/config_values.h"
#include "engine/model/families/common/bert_like.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadRoberta(const Json& json, ModelConfig& config) {
  ASSIGN_OR_RETURN(config.padding_id, json["pad_token_id"].IntOr(1, 0, kMaxWidth));
  RETURN_IF_ERROR(ReadBertLike(json, config));
  config.names.bases = {"roberta."};
  config.names.classifier_hidden = "classifier.dense";
  config.names.classifier = "classifier.out_proj";
  return absl::OkStatus();
}

}  // namespace

const Family kRoberta = {"roberta", "Roberta", ReadRoberta, /*encoder=*/true};
const Family kXlmRoberta = {"xlm-roberta", "XLMRoberta", ReadRoberta, /*encoder=*/true};

}  // namespace sardine::model
