#include "engine/model/insets.h"

#include <algorithm>

#include "base/status.h"
#include "kernels/conditioning.h"

namespace sardine::model {
namespace {

// Calls visit(inset, rows) for each inset that has some of a sequence's rows.
template <typename Visit>
void ForEachInset(const kernels::Batch& batch, int sequence, Visit visit) {
  const kernels::Conditioning* conditioning = batch.conditionings[sequence].get();
  if (conditioning == nullptr) return;
  const int32_t end = batch.key_lengths[sequence];
  const kernels::Range positions = {end - batch.QueryLength(sequence), end};
  for (const kernels::Inset* inset = conditioning->InsetFrom(positions.begin);
       inset != nullptr && inset->start < end;
       inset = conditioning->InsetFrom(inset->positions().end)) {
    visit(*inset,
          inset->positions().Intersect(positions).From(end - batch.cu_seqlens[sequence + 1]));
  }
}

// A picture's tokens have one time, and their own row and column, all counted from where it starts.
// What follows goes on from the greatest of those.
void AddRopePositions(std::span<const kernels::Inset> insets, int sequence, kernels::Batch& batch) {
  int32_t saved = 0;  // By the insets that have been passed.
  for (int32_t row = batch.cu_seqlens[sequence]; row < batch.cu_seqlens[sequence + 1]; ++row) {
    const int32_t position = batch.positions[row];
    for (; !insets.empty() && insets[0].positions().end <= position; insets = insets.subspan(1)) {
      saved += insets[0].positions().size() - std::max(insets[0].rows, insets[0].columns);
    }
    const int32_t within = insets.empty() ? -1 : position - insets[0].start;
    const int32_t time = position - saved - std::max(within, 0);
    std::array<int32_t, 3>& own = batch.rope_positions.emplace_back(std::array{time, time, time});
    if (within < 0) continue;
    own[1] += within / insets[0].columns;
    own[2] += within % insets[0].columns;
  }
}

}  // namespace

bool IsConditioned(const kernels::Batch& batch) {
  return std::ranges::any_of(batch.conditionings, [](const auto& each) {
    return each != nullptr && (each->adapter != nullptr || !each->insets.empty());
  });
}

void ApplyConditionings(const ModelConfig& config, kernels::Batch& batch) {
  const bool has_axes = !config.ropes.empty() && !config.ropes[0].axes.empty();
  const kernels::Conditioning none;
  for (int i = 0; i < batch.sequences(); ++i) {
    const kernels::Conditioning& own = batch.conditionings[i] ? *batch.conditionings[i] : none;
    if (own.adapter != nullptr) {
      batch.adapters.resize(batch.sequences());
      batch.adapters[i] = own.adapter.get();
    }
    if (has_axes) AddRopePositions(own.insets, i, batch);
    ForEachInset(batch, i, [&](const kernels::Inset& /*inset*/, kernels::Range rows) {
      std::fill_n(batch.tokens.begin() + rows.begin, rows.size(), config.inset_token);
      if (!config.opens_insets()) return;
      SARDINE_CHECK(rows.size() == batch.QueryLength(i));
      batch.open.resize(batch.sequences());
      batch.open[i] = 1;
    });
  }
}

void InsetRows::Reserve(Activations& activations, int depth, int hidden) {
  for (int i = 0; i < depth; ++i) {
    vectors_.push_back(
        activations.Reserve(Cat("insets ", i), activations.rows(), hidden, DType::kF32));
  }
}

void InsetRows::Upload(const kernels::Batch& batch, kernels::Backend& backend) {
  Clear();
  for (int i = 0; i < std::ssize(batch.conditionings); ++i) {
    ForEachInset(batch, i, [&](const kernels::Inset& inset, kernels::Range rows) {
      SARDINE_CHECK(inset.depth == std::ssize(vectors_));
      runs_.push_back(rows);
      const int64_t width = vectors_[0]->width;
      const int64_t first = batch.positions[rows.begin] - inset.start;
      for (int depth = 0; depth < inset.depth; ++depth) {
        staged_.clear();
        for (int64_t token = first; token < first + rows.size(); ++token) {
          const float* vector = inset.vectors.get() + (token * inset.depth + depth) * width;
          staged_.insert(staged_.end(), vector, vector + width);
        }
        backend.Write(staged_, vectors_[depth]->Slice(rows.begin, rows.size()));
      }
    });
  }
}

bool InsetRows::HasAnyOf(std::span<const int32_t> rows) const {
  return std::ranges::any_of(runs_, [rows](kernels::Range run) {
    const auto found = std::ranges::lower_bound(rows, run.begin);
    return found != rows.end() && *found < run.end;
  });
}

void InsetRows::Place(kernels::Backend& backend, float scale, kernels::Rows out) const {
  Apply(backend, 0, {.scale = scale}, out);
}

void InsetRows::AddAfter(int layer, const Step& step, float scale) const {
  if (layer + 1 >= std::ssize(vectors_)) return;
  Apply(step.backend, layer + 1, {.add = true, .scale = scale}, step.residual);
}

void InsetRows::Apply(kernels::Backend& backend, int depth, const kernels::GateArgs& args,
                      kernels::Rows out) const {
  for (const kernels::Range run : runs_) {
    backend.Gate(vectors_[depth]->Slice(run.begin, run.size()), {}, args,
                 out.Slice(run.begin, run.size()));
  }
}

}  // namespace sardine::model
