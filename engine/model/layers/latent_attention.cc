#include "engine/model/layers/latent_attention.h"

#include <utility>

#include "base/status.h"
#include "engine/model/formats/held_while_read.h"
#include "engine/model/layers/gathered.h"
#include "engine/model/layers/shared_attention.h"
#include "kernels/pieces.h"

namespace sardine::model {
namespace {

constexpr float kLatentEpsilon = 1e-6F;  // Whatever the config says.

// Groups of codes run along rows, so quantized weights come out in f32, which holds them exactly.
kernels::TensorSource TransposeOf(const kernels::TensorSource& tensor) {
  const auto load = [tensor]() -> absl::StatusOr<std::vector<float>> {
    std::vector<float> row(tensor.columns);
    std::vector<float> all(tensor.rows * tensor.columns);
    for (int64_t i = 0; i < tensor.rows; ++i) {
      RETURN_IF_ERROR(kernels::ReadWidened(tensor, i, row));
      for (int64_t j = 0; j < tensor.columns; ++j) all[j * tensor.rows + i] = row[j];
    }
    return all;
  };
  const auto held = std::make_shared<HeldWhileRead<std::vector<float>>>(tensor.columns, load);
  const DType dtype = tensor.coded ? DType::kF32 : tensor.dtype;
  const auto read = [held, dtype, width = tensor.rows](int64_t first, int64_t count,
                                                       void* out) -> absl::Status {
    ASSIGN_OR_RETURN(const auto all, held->Take(count));
    kernels::Narrow(all->data() + first * width, count * width, dtype, out);
    return absl::OkStatus();
  };
  return {dtype, tensor.columns, tensor.rows, read};
}

class LatentAttention final : public Mixer {
 public:
  LatentAttention(AttentionConfig config, int hidden, kernels::GroupPlace place)
      : config_(std::move(config)),
        latent_(config_.latent),
        hidden_(hidden),
        rotated_(config_.head_dim - latent_.rank),
        cut_(config_.CutFor(place)),
        to_latent_(config_.head_dim, place),
        to_query_latent_(latent_.query_rank, place),
        mixed_(cut_.heads.Times(latent_.value_dim)),
        output_(hidden, place) {}

  absl::Status Load(const WeightLoader& loader, const std::string& prefix) override {
    const LatentNames& names = loader.names.latent;
    const LinearOptions options = {.bias = config_.qkv_bias};
    RETURN_IF_ERROR(
        to_latent_.Load(loader, {RotatedFirst(Cat(prefix, names.to_latent[0]), 1, latent_.rank)},
                        hidden_, options));
    ASSIGN_OR_RETURN(norm_, loader.LoadNorm(Cat(prefix, names.to_latent[1]), latent_.rank));
    const int rank = latent_.query_rank;
    if (rank > 0) {
      const auto& [projection, norm] = names.to_query_latent;
      RETURN_IF_ERROR(
          to_query_latent_.Load(loader, {{Cat(prefix, projection), rank}}, hidden_, options));
      ASSIGN_OR_RETURN(query_norm_, loader.LoadNorm(Cat(prefix, norm), rank));
    }
    norm_.epsilon = query_norm_.epsilon = kLatentEpsilon;
    const std::string queries = Cat(prefix, rank > 0 ? names.to_queries : loader.names.qkv[0]);
    ASSIGN_OR_RETURN(to_queries_,
                     loader.LoadShare(cut_.heads.own.Times(rotated_ + latent_.key_dim),
                                      {RotatedFirst(queries, config_.heads, latent_.key_dim)},
                                      rank > 0 ? rank : hidden_));
    RETURN_IF_ERROR(LoadHeads(loader, prefix));
    return output_.Load(loader, {{Cat(prefix, loader.names.output), hidden_}},
                        config_.heads * latent_.value_dim, {.bias = config_.output_bias});
  }

  void Reserve(const LayerMemory& memory, int /*kept_rows*/) override {
    shared_ = &memory.attention;
    number_ = memory.attention.Add(config_.ShareOf(cut_));
    Activations& activations = memory.activations;
    const int heads = cut_.heads.own.size();
    const auto reserve = [&](const char* name, int for_each_row, int width) {
      return activations.Reserve(name, activations.rows() * for_each_row, width,
                                 activations.operands());
    };
    key_ = reserve("latent key", 1, config_.head_dim);
    query_latent_ = reserve("query latent", 1, latent_.query_rank);
    queries_ = reserve("queries", 1, heads * (rotated_ + latent_.key_dim));
    absorbed_ = reserve("absorbed queries", 1, heads * config_.head_dim);
    attended_ = reserve("mixed latents", 1, heads * latent_.rank);
    values_ = reserve("mixed", 1, config_.heads * latent_.value_dim);
    head_queries_ = reserve("by head", heads, latent_.key_dim);
    head_latents_ = reserve("latents by head", heads, latent_.rank);
    head_values_ = reserve("by head", heads, latent_.value_dim);
    mixed_.Reserve(activations, activations.rows(), activations.operands());
    for (GatheredProduct* product : {&to_latent_, &to_query_latent_, &output_}) {
      product->Reserve(activations, activations.operands());
    }
  }

  void Start(const Step& step) const override {
    const kernels::Rows key = key_->First(step.rows());
    to_latent_.Run(step.backend, step.hidden, key);
    norm_.RunOnColumns(step.backend, key, rotated_, latent_.rank);
    step.backend.RopeStore(key, shared_->RotationOf(config_.rope, step), shared_->KvOf(number_));
  }

  void KeepOutputRows(const Step& /*step*/, int /*count*/) const override {}

  void Finish(const Step& step) const override {
    kernels::Backend& backend = step.backend;
    const int rows = step.rows();
    kernels::Rows source = step.hidden;
    if (to_query_latent_) {
      source = query_latent_->First(rows);
      to_query_latent_.Run(backend, step.hidden, source);
      query_norm_.Run(backend, {}, source, source);
    }
    const kernels::Rows absorbed = absorbed_->First(rows);
    backend.Linear(source, *to_queries_, queries_->First(rows));
    backend.LinearByHead(queries_->First(rows), *into_latents_, rotated_,
                         {*head_queries_, *head_latents_}, absorbed);
    kernels::RopeArgs rope = shared_->RotationOf(config_.rope, step);
    rope.only_queries = true;
    backend.RopeStore(absorbed, rope, shared_->KvOf(number_));
    backend.Attend(absorbed, shared_->KindOf(number_), shared_->KvOf(number_),
                   attended_->First(rows));
    const kernels::Rows values = values_->First(rows);
    backend.LinearByHead(attended_->First(rows), *to_values_, 0, {*head_latents_, *head_values_},
                         mixed_.OwnOf(values));
    mixed_.Gather(backend, values);
    output_.Run(backend, values, step.hidden);
  }

 private:
  // Each head is stored as `unrotated` rows, and then the rotated ones.
  Tensors::Part RotatedFirst(std::string module, int heads, int unrotated) const {
    const int head = unrotated + rotated_;
    const int64_t rows = int64_t{heads} * head;
    return {.name = std::move(module),
            .rows = rows,
            .pairing = {rows, head, rotated_, latent_.pairs_neighbours, unrotated}};
  }

  absl::Status LoadHeads(const WeightLoader& loader, const std::string& prefix) {
    const LatentNames& names = loader.names.latent;
    const bool split = !names.by_head[0].empty();
    const int both = latent_.key_dim + latent_.value_dim;
    const Tensors::Part fused = {Cat(prefix, names.to_keys_and_values, ".weight"),
                                 int64_t{config_.heads} * both};
    kernels::TensorSource all;
    if (!split) {
      ASSIGN_OR_RETURN(all, loader.tensors.Stack({&fused, 1}, latent_.rank));
    }
    std::vector<kernels::MatrixSource> keys(config_.heads);
    std::vector<kernels::MatrixSource> values(config_.heads);
    for (int head = 0; head < config_.heads; ++head) {
      if (split) {
        const Tensors::Part key = {Cat(prefix, names.by_head[0]), latent_.rank, head,
                                   config_.heads};
        const Tensors::Part value = {Cat(prefix, names.by_head[1]), latent_.value_dim, head,
                                     config_.heads};
        ASSIGN_OR_RETURN(keys[head].weights, loader.tensors.Stack({&key, 1}, latent_.key_dim));
        ASSIGN_OR_RETURN(values[head].weights, loader.tensors.Stack({&value, 1}, latent_.rank));
      } else {
        const int64_t first = int64_t{head} * both;
        keys[head].weights = TransposeOf(kernels::Sliced(all, first, latent_.key_dim));
        values[head].weights = kernels::Sliced(all, first + latent_.key_dim, latent_.value_dim);
      }
      for (kernels::MatrixSource* source : {&keys[head], &values[head]}) {
        if (!all.coded)
          source->quantization = loader.quantization_of(fused.name, source->weights.dtype);
      }
    }
    const auto load =
        [&, own = cut_.heads.own.runs().front()](std::span<const kernels::MatrixSource> heads) {
          return loader.store.LoadByHead(heads.subspan(own.begin, own.size()), loader.max_rows);
        };
    ASSIGN_OR_RETURN(into_latents_, load(keys));
    ASSIGN_OR_RETURN(to_values_, load(values));
    return absl::OkStatus();
  }

  const AttentionConfig config_;
  const LatentConfig latent_;
  const int hidden_;
  const int rotated_;
  const HeadCut cut_;  // Every shard keeps the latents, which all heads read.

  GatheredProduct to_latent_;
  Norm norm_;
  GatheredProduct to_query_latent_;
  Norm query_norm_;
  kernels::Owned<kernels::Matrix> to_queries_;
  kernels::Owned<kernels::HeadMatrices> into_latents_;
  kernels::Owned<kernels::HeadMatrices> to_values_;
  Gathered mixed_;
  GatheredProduct output_;

  const SharedAttention* shared_ = nullptr;
  int number_ = 0;
  const kernels::Rows* key_ = nullptr;
  const kernels::Rows* query_latent_ = nullptr;
  const kernels::Rows* queries_ = nullptr;
  const kernels::Rows* absorbed_ = nullptr;
  const kernels::Rows* attended_ = nullptr;
  const kernels::Rows* values_ = nullptr;
  const kernels::Rows* head_queries_ = nullptr;  // These three are LinearByHead's.
  const kernels::Rows* head_latents_ = nullptr;
  const kernels::Rows* head_values_ = nullptr;
};

}  // namespace

std::unique_ptr<Mixer> MakeLatentAttention(const AttentionConfig& config, int hidden,
                                           kernels::GroupPlace place) {
  return std::make_unique<LatentAttention>(config, hidden, place);
}

}  // namespace sardine::model
