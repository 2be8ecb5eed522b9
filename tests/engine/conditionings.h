// Versions, adapters and pictures for the tiny model.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "base/status.h"
#include "engine/request.h"
#include "kernels/synthetic.h"
#include "tests/support/tiny_model.h"

namespace sardine::engine {

inline constexpr int kTinyInsetDepth = 2;
inline constexpr int kLongestTinyInset = 18;

// With other vectors.
inline kernels::Inset TinyInset(kernels::Inset inset, uint64_t seed) {
  const auto vectors = std::make_shared<std::vector<float>>(kernels::RandomFloats(
      int64_t{inset.positions().size()} * kTinyInsetDepth * TinyConfig(0).hidden, seed));
  inset.key = Cat(seed);
  inset.vectors = {vectors, vectors->data()};
  inset.depth = kTinyInsetDepth;
  return inset;
}

// Two in each prompt that has room: one across a page's end, and one of a single position.
inline void AddTinyPictures(std::span<EngineRequest> requests) {
  for (size_t i = 0; i < requests.size(); ++i) {
    if (requests[i].prompt.size() < 30) continue;
    requests[i].insets = {TinyInset({.start = 5, .rows = 3, .columns = 6}, i % 3),
                          TinyInset({.start = 25, .rows = 1, .columns = 1}, 3)};
  }
}

// One model, or if `mixed`, two versions of it with one KV cache, and two adapters.
class TinyVariants {
 public:
  static constexpr int kCount = 6;

  TinyVariants(model::ModelConfig config, model::ModelLimits limits, kernels::Backend& backend,
               kernels::Quantization held, std::span<const kernels::Coding> codings, bool mixed) {
    limits.has_pool = false;
    for (int i = 0; i < (mixed ? 2 : 1); ++i, config.embedding_scale *= 2) {
      versions_.push_back(TinyModel(config, limits, backend, {}, held, codings));
    }
    const model::KvPool pool = versions_[0]->pool_shape().Allocate(backend).value();
    for (const auto& version : versions_) version->UsePool(pool);
    for (int i = 1; mixed && i < 3; ++i) {
      kernels::AdapterSource source = RandomAdapter(versions_[0]->weights().sites, i);
      source.quantization = std::min(held, kernels::Quantization::kInt16);
      const auto owner =
          std::make_shared<kernels::Owned<kernels::Adapter>>(backend.LoadAdapter(source).value());
      adapters_.emplace_back(owner, owner->get());
    }
  }

  kernels::Conditioning For(uint64_t number) const {
    return {.variant = number % (versions_.size() * adapters_.size()),
            .weights = versions_[number % versions_.size()],
            .adapter = adapters_[number % adapters_.size()]};
  }

 private:
  // The first adapter has a term for every module, and the second for every other one.
  static kernels::AdapterSource RandomAdapter(std::span<const model::Site> sites, int period) {
    kernels::AdapterSource source;
    uint64_t seed = 1000U * period;
    for (const model::Site& site : sites) {
      auto& own =
          source.sites.emplace_back(kernels::AdapterSource::Site{site.inputs, 0, site.gated});
      for (const model::Tensors::Part& module : site.modules) {
        const auto rows = static_cast<int>(module.rows);
        const auto rank = static_cast<int>(1 + ++seed % 19);
        if (rows > 0 && seed % period == 0) {
          own.terms.push_back({own.rows, rows, rank,
                               kernels::RandomFloats(int64_t{rank} * site.inputs, seed, 0.2F),
                               kernels::RandomFloats(int64_t{rank} * rows, ~seed, 0.2F)});
        }
        own.rows += rows;
      }
    }
    return source;
  }

  std::vector<std::shared_ptr<model::Model>> versions_;
  std::vector<std::shared_ptr<const kernels::Adapter>> adapters_ = {nullptr};
};

}  // namespace sardine::engine
