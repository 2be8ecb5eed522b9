#pragma once

#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "kernels/backend.h"
#include "kernels/device_turn.h"

namespace sardine::engine {

// Passes weights on to a backend that may be running steps, a matrix in each turn. While it lasts,
// its handles may be dropped on any thread: what they held is freed in a turn when it ends.
class TurnStore final : public kernels::WeightStore {
 public:
  TurnStore(kernels::WeightStore& store, kernels::DeviceTurn take_turn)
      : store_(store), take_turn_(std::move(take_turn)) {}
  TurnStore(const TurnStore&) = delete;
  TurnStore& operator=(const TurnStore&) = delete;
  ~TurnStore() override {
    take_turn_([this] { pins_.clear(); });
  }

  absl::StatusOr<kernels::Owned<kernels::Rows>> Allocate(int count, int width,
                                                         DType dtype) override {
    return InTurn([&] { return store_.Allocate(count, width, dtype); });
  }
  absl::StatusOr<kernels::Owned<kernels::Matrix>> LoadMatrix(
      const kernels::MatrixSource& source) override {
    return InTurn([&] { return store_.LoadMatrix(source); });
  }
  absl::StatusOr<kernels::Owned<kernels::Experts>> LoadExperts(
      const kernels::ExpertsSource& source) override {
    return InTurn([&] { return store_.LoadExperts(source); });
  }
  absl::StatusOr<kernels::Owned<kernels::HeadMatrices>> LoadByHead(
      std::span<const kernels::MatrixSource> sources, int max_rows) override {
    return InTurn([&] { return store_.LoadByHead(sources, max_rows); });
  }
  void Write(std::span<const float> values, kernels::Rows to) override {
    take_turn_([&] { store_.Write(values, to); });
  }

 private:
  template <typename Load>
  std::invoke_result_t<Load> InTurn(Load load) {
    std::invoke_result_t<Load> handle;
    take_turn_([&] {
      handle = load();
      if (handle.ok()) pins_.push_back(handle->Pin());
    });
    return handle;
  }

  kernels::WeightStore& store_;
  const kernels::DeviceTurn take_turn_;
  std::vector<std::shared_ptr<const void>> pins_;
};

}  // namespace sardine::engine
