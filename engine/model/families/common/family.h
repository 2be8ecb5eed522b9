#pragma once

#include <string_view>

#include "base/json.h"
#include "base/status.h"
#include "engine/model/config.h"
#include "engine/model/families/common/gguf_like.h"

namespace sardine::model {

// The models of one model_type.
struct Family {
  std::string_view type;
  std::string_view class_prefix;  // Of its architectures in transformers.
  // Reads a config.json, and names the tensors. `config` comes with its family, its head, and
  // whether it is an encoder.
  absl::Status (*read)(const Json& json, ModelConfig& config) = nullptr;
  bool encoder = false;
  // Whether its checkpoints still carry the code that transformers has since taken in.
  bool ignores_auto_map = false;
  bool layers_differ = false;  // Whether it reads per_layer_config.

  // Its general.architecture in a GGUF file, or several with spaces between, which `read_gguf`
  // reads. Families that have become one in that format leave this to the first of them.
  std::string_view gguf_architecture;
  absl::Status (*read_gguf)(GgufModel& gguf) = nullptr;
};

// Refuses the settings that no family implements.
absl::Status RefuseForAll(const Json& json, bool layers_differ = false);

// The `text_config` of a model that also sees images.
absl::StatusOr<Json> TextConfigOf(const Json& json, bool layers_differ = false);

// Reads that with `Read`. The head may be tied at either level, and at the outer is `Tied` by
// default.
template <absl::Status (*Read)(const Json&, ModelConfig&), bool Tied = false,
          bool LayersDiffer = false>
absl::Status ReadWrapped(const Json& json, ModelConfig& config) {
  ASSIGN_OR_RETURN(const Json text, TextConfigOf(json, LayersDiffer));
  RETURN_IF_ERROR(Read(text, config));
  ASSIGN_OR_RETURN(const bool tied, json["tie_word_embeddings"].BoolOr(Tied));
  config.tied_head |= tied;
  return absl::OkStatus();
}

}  // namespace sardine::model
