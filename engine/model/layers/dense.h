#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "engine/model/layers/feed_forward.h"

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
  Dense(const DenseConfig& config, int hidden) : config_(config), hidden_(hidden) {}

  absl::Status Load(const WeightLoader& loader, const std::string& prefix) override {
    return LoadAs(loader, prefix, loader.names.up, loader.names.down);
  }
  absl::Status LoadAs(const WeightLoader& loader, const std::string& prefix,
                      std::span<const std::string_view> up, std::string_view down);
  void Reserve(Activations& activations) override;
  void Run(const Step& step) const override { RunInto(step, step.hidden); }
  void RunInto(const Step& step, kernels::Rows out) const;

 private:
  const DenseConfig config_;
  const int hidden_;
  kernels::Owned<kernels::Matrix> up_;  // With its gate, if it has one.
  kernels::Owned<kernels::Matrix> down_;
  const kernels::Rows* inner_ = nullptr;
};

std::unique_ptr<FeedForward> MakeFeedForward(const DenseConfig& config, int hidden);

}  // namespace sardine::model
