#pragma once

#include <memory>
#include <string>
#include <variant>

#include "engine/model/layers/attention.h"
#include "engine/model/layers/dense.h"
#include "engine/model/layers/experts.h"
#include "engine/model/layers/layer_inputs.h"
#include "engine/model/layers/scan.h"
#include "engine/model/layers/short_convolution.h"

namespace sardine::model {

// It may lack one of its halves, if norms come before them.
struct LayerConfig {
  std::variant<AttentionConfig, ScanConfig, ShortConvolutionConfig, std::monostate> mixer;
  std::variant<DenseConfig, ExpertsConfig, std::monostate> feed_forward;
  LayerInputConfig input;
  bool scaled = false;  // Whether a stored number multiplies the residual at its end.

  bool attends() const { return std::holds_alternative<AttentionConfig>(mixer); }
  bool recurrent() const { return !attends() && !std::holds_alternative<std::monostate>(mixer); }
  bool borrows_keys() const { return attends() && attention().keys_from >= 0; }
  // Of a layer that attends.
  AttentionConfig& attention() { return std::get<AttentionConfig>(mixer); }
  const AttentionConfig& attention() const { return std::get<AttentionConfig>(mixer); }
  bool operator==(const LayerConfig&) const = default;
};

// A mixer, which lets a sequence's rows see each other, and then a feed-forward, each with its
// norms. A norm is named for what it feeds, so BERT's, which end a block, belong to the block
// after.
class Layer {
 public:
  Layer(const LayerConfig& config, int hidden, kernels::GroupPlace place);

  // `carried` comes with the norm that ends what is before the layer, if there is one, and is left
  // with the one that ends this layer, likewise. `next` loads that one.
  absl::Status Load(const WeightLoader& loader, const std::string& prefix, Norm& carried,
                    const WeightLoader& next);
  // As for a Mixer. It needs no weights.
  void Reserve(const LayerMemory& memory, int kept_rows);

  // Adds `delta`, unless it is empty, to the residual, and goes as far as later steps need of
  // every row.
  void Start(const Step& step, kernels::Rows delta) const;
  void KeepOutputRows(const Step& step, int count) const;
  // Leaves in `step.hidden` what is still to be added to the residual.
  void Finish(const Step& step) const;

 private:
  int hidden_;
  Norm input_norm_;
  std::unique_ptr<Mixer> mixer_;
  Norm mixer_result_norm_;
  Norm feed_forward_norm_;  // If it has both halves.
  std::unique_ptr<FeedForward> feed_forward_;
  Norm feed_forward_result_norm_;
  LayerInputGate input_;
  bool scaled_;
  float scale_ = 1;
};

}  // namespace sardine::model
