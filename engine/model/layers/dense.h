#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "engine/model/layers/feed_forward.h"
#include "engine/model/layers/gathered.h"

namespace sardine::model {

// An MLP: down(activation(gate(x)) * up(x)), or with no gate down(activation(up(x))).
struct DenseConfig {
  int intermediate = 0;
  kernels::Activation activation = kernels::Activation::kSilu;
  bool gated = true;
  bool bias = false;

  bool operator==(const DenseConfig&) const = default;
};

// As a layer's feed-forward, or as the expert that every row goes through.
class Dense final : public FeedForward {
 public:
  Dense(const DenseConfig& config, int hidden, kernels::GroupPlace place)
      : config_(config), hidden_(hidden), up_(config.intermediate, place), down_(hidden, place) {}

  absl::Status Load(const WeightLoader& loader, const std::string& prefix) override {
    return LoadAs(loader, prefix, loader.names.up, loader.names.down);
  }
  absl::Status LoadAs(const WeightLoader& loader, const std::string& prefix,
                      std::span<const std::string_view> up, std::string_view down);
  void Reserve(Activations& activations) override {
    ReserveFor(activations, activations.operands());
  }
  // `dtype` is that of its results.
  void ReserveFor(Activations& activations, DType dtype);
  void Run(const Step& step) const override { RunInto(step, step.hidden); }
  void RunInto(const Step& step, kernels::Rows out) const;

 private:
  const DenseConfig config_;
  const int hidden_;
  GatheredProduct up_;  // With its gate, if it has one.
  GatheredProduct down_;
  const kernels::Rows* inner_ = nullptr;
};

std::unique_ptr<FeedForward> MakeFeedForward(const DenseConfig& config, int hidden,
                                             kernels::GroupPlace place);

}  // namespace sardine::model
