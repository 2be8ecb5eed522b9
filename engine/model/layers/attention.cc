#include "engine/model/layers/attention.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "engine/model/layers/gathered.h"
#include "engine/model/layers/latent_attention.h"
#include "engine/model/layers/shared_attention.h"

namespace sardine::model {
namespace {

class Attention final : public Mixer {
 public:
  Attention(AttentionConfig config, int hidden, kernels::GroupPlace place)
      : config_(std::move(config)),
        hidden_(hidden),
        cut_(config_.CutFor(place)),
        own_queries_(cut_.heads.own.Times(config_.head_dim)),
        own_keys_(cut_.groups.Times(keys() / config_.kv_heads)),
        own_qkv_(own_queries_.Then(own_keys_).Then(own_keys_)),
        to_all_qkv_(own_qkv_.whole(), place),
        mixed_(cut_.heads.Times(config_.head_dim)),
        output_(hidden, place) {}

  absl::Status Load(const WeightLoader& loader, const std::string& prefix) override {
    const TensorNames& names = loader.names;
    RETURN_IF_ERROR(LoadProjections(loader, prefix));
    RETURN_IF_ERROR(LoadNorms(loader, prefix));
    if (config_.sinks) {
      ASSIGN_OR_RETURN(sinks_, loader.LoadRow(Cat(prefix, names.sinks), cut_.heads.own));
    }
    if (config_.buckets > 0) RETURN_IF_ERROR(LoadDistanceBias(loader));
    return output_.Load(loader, {{Cat(prefix, names.output), hidden_}}, queries(),
                        {.bias = config_.output_bias});
  }

  void Reserve(const LayerMemory& memory, int kept_rows) override {
    shared_ = &memory.attention;
    number_ = memory.attention.Add(config_.ShareOf(cut_));
    Activations& activations = memory.activations;
    const int rows = activations.rows();
    const DType operands = activations.operands();
    qkv_.Reserve(activations, "qkv", kept_rows, own_qkv_.size(), operands);
    if (NormsSpanShards()) {
      all_qkv_ = activations.Reserve("all qkv", rows, own_qkv_.whole(), operands);
      to_all_qkv_.Reserve(activations, operands);
    }
    attended_ = activations.Reserve("mixed", rows, queries(), operands);
    mixed_.Reserve(activations, rows, operands);
    output_.Reserve(activations, operands);
    if (config_.gated)
      gates_ = activations.Reserve("gates", rows, own_queries_.size(), DType::kF32);
  }

  void Start(const Step& step) const override {
    const kernels::Rows qkv = qkv_.Of(step);
    kernels::RopeArgs rope = shared_->RotationOf(config_.rope, step);
    rope.only_queries = keys() == 0;
    Project(step, qkv);
    if (!config_.qk_norm_spans_heads) {
      rope.q_norm = *q_norm_.weight;
      rope.k_norm = *k_norm_.weight;
      rope.epsilon = q_norm_.epsilon;
    }
    if (!v_norm_.empty()) {
      v_norm_.RunOnColumns(step.backend, qkv, own_queries_.size() + own_keys_.size(),
                           config_.head_dim);
    }
    step.backend.RopeStore(qkv, rope, shared_->KvOf(number_));
  }

  void KeepOutputRows(const Step& step, int count) const override { qkv_.Keep(step, count); }

  void Finish(const Step& step) const override {
    const kernels::Rows all = attended_->First(step.rows());
    const kernels::Rows attended = mixed_.OwnOf(all);
    kernels::KvLayer kv = shared_->KvOf(number_);
    kv.sinks = *sinks_;
    kv.distance_bias = *distance_bias_;
    step.backend.Attend(qkv_.Of(step), shared_->KindOf(number_), kv, attended);
    if (config_.gated) {
      const kernels::Rows gates = gates_->First(step.rows());
      step.backend.Linear(step.hidden, *to_gates_, gates);
      step.backend.Gate(attended, gates, {kernels::GateKind::kSigmoid}, attended);
    }
    mixed_.Gather(step.backend, all);
    output_.Run(step.backend, all, step.hidden);
  }

 private:
  // These two are of the whole layer.
  int queries() const { return config_.heads * config_.head_dim; }
  int keys() const { return config_.keys_from < 0 ? config_.kv_heads * config_.head_dim : 0; }
  // A shard then gets all the heads, and keeps its own once they are normed.
  bool NormsSpanShards() const { return config_.qk_norm_spans_heads && cut_.heads.divided(); }

  // With any norms that span heads.
  void Project(const Step& step, kernels::Rows qkv) const {
    const kernels::Rows all = NormsSpanShards() ? all_qkv_->First(step.rows()) : qkv;
    if (NormsSpanShards()) {
      to_all_qkv_.Run(step.backend, step.hidden, all);
    } else {
      step.backend.Linear(step.hidden, *to_qkv_, qkv);
    }
    if (!config_.qk_norm_spans_heads) return;
    q_norm_.RunOnColumns(step.backend, all, 0, queries());
    k_norm_.RunOnColumns(step.backend, all, queries(), keys());
    if (NormsSpanShards()) Gathered::CopyShare(step.backend, all, own_qkv_, qkv);
  }

  absl::Status LoadProjections(const WeightLoader& loader, const std::string& prefix) {
    const TensorNames& names = loader.names;
    Modules modules = ModulesOf(prefix, names.qkv, {queries(), keys(), keys()});
    if (config_.values_are_keys && keys() > 0) modules.back().name = Cat(prefix, names.qkv[1]);
    for (; modules.back().rows == 0; modules.pop_back())
      loader.tensors.Skip(modules.back().name + ".");
    int64_t paired = names.paired > 0 ? queries() + keys() : 0;
    for (Tensors::Part& module : modules) {
      module.pairing = {std::min(paired, module.rows), config_.head_dim, names.paired};
      paired -= module.pairing.rows;
    }
    const LinearOptions options = {.bias = config_.qkv_bias};
    if (config_.gated) {
      const Tensors::Part gates = SplitOffGates(modules);
      ASSIGN_OR_RETURN(to_gates_, loader.LoadShare(own_queries_, {gates}, hidden_, options));
    }
    if (NormsSpanShards()) return to_all_qkv_.Load(loader, std::move(modules), hidden_, options);
    ASSIGN_OR_RETURN(to_qkv_, loader.LoadShare(own_qkv_, std::move(modules), hidden_, options));
    return absl::OkStatus();
  }

  absl::Status LoadNorms(const WeightLoader& loader, const std::string& prefix) {
    if (config_.value_norm && keys() > 0) {
      v_norm_.epsilon = loader.norms.epsilon;
      ASSIGN_OR_RETURN(v_norm_.weight,
                       kernels::Upload(loader.store, std::vector<float>(own_keys_.size(), 1)));
    }
    if (!config_.qk_norm) return absl::OkStatus();
    const auto size = [&](int all) { return config_.qk_norm_spans_heads ? all : config_.head_dim; };
    ASSIGN_OR_RETURN(q_norm_, loader.LoadNorm(Cat(prefix, loader.names.q_norm), size(queries())));
    if (keys() == 0) {
      loader.tensors.Skip(Cat(prefix, loader.names.k_norm, "."));
    } else {
      ASSIGN_OR_RETURN(k_norm_, loader.LoadNorm(Cat(prefix, loader.names.k_norm), size(keys())));
    }
    return absl::OkStatus();
  }

  absl::Status LoadDistanceBias(const WeightLoader& loader) {
    const std::string name = Cat(loader.base, loader.names.distance_bias, ".weight");
    ASSIGN_OR_RETURN(const std::vector<float> table,
                     loader.tensors.Array(name, config_.buckets, config_.heads));
    std::vector<float> values;
    for (int head = 0; head < config_.heads; ++head) {
      for (const int bucket : config_.distance_buckets) {
        values.push_back(table[bucket * config_.heads + head]);
      }
    }
    const auto distances = static_cast<int>(config_.distance_buckets.size());
    ASSIGN_OR_RETURN(distance_bias_,
                     loader.store.Allocate(cut_.heads.own.size(), distances, DType::kF32));
    loader.store.Write(cut_.heads.own.Of(values), *distance_bias_);
    return absl::OkStatus();
  }

  // The first module has the gates too, and if it is the only one, the keys and values after them.
  Tensors::Part SplitOffGates(Modules& modules) const {
    Modules halves = Split(modules[0].name, {queries(), queries()}, config_.heads);
    if (modules.size() == 1) {
      modules.push_back(Split(modules[0].name, {2 * queries(), 2 * keys()})[1]);
      for (Tensors::Part& half : halves) half.selection.stored_rows = modules[1].StoredRows();
    }
    modules[0] = halves[0];
    return halves[1];
  }

  const AttentionConfig config_;
  const int hidden_;
  const HeadCut cut_;
  const Share own_queries_;  // These three are of columns.
  const Share own_keys_;
  const Share own_qkv_;

  kernels::Owned<kernels::Matrix> to_qkv_;
  GatheredProduct to_all_qkv_;  // In its place, if norms span shards.
  kernels::Owned<kernels::Matrix> to_gates_;
  Norm q_norm_;
  Norm k_norm_;
  Norm v_norm_;
  kernels::Owned<kernels::Rows> sinks_;
  kernels::Owned<kernels::Rows> distance_bias_;
  Gathered mixed_;
  GatheredProduct output_;

  const SharedAttention* shared_ = nullptr;
  int number_ = 0;
  CarriedRows qkv_;
  const kernels::Rows* all_qkv_ = nullptr;
  const kernels::Rows* attended_ = nullptr;
  const kernels::Rows* gates_ = nullptr;
};

}  // namespace

std::unique_ptr<Mixer> MakeMixer(const AttentionConfig& config, int hidden,
                                 kernels::GroupPlace place) {
  if (config.latent.rank > 0) return MakeLatentAttention(config, hidden, place);
  return std::make_unique<Attention>(config, hidden, place);
}

}  // namespace sardine::model
