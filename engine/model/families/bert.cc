#include "engine/model/families/common/bert_like.h"
#include "engine/model/families/families.h"

namespace sardine::model {
namespace {

absl::Status ReadBert(const Json& json, ModelConfig& config) {
  RETURN_IF_ERROR(ReadBertLike(json, config));
  config.names.classifier_hidden = "pooler.dense";
  config.names.classifier_hidden_in_base = true;
  config.names.classifier = "classifier";
  return absl::OkStatus();
}

}  // namespace

const Family kBert = {"bert", "Bert", ReadBert, /*encoder=*/true};

}  // namespace sardine::model
