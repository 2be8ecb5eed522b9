#include "engine/model/layers/attention.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace sardine::model {

SharedAttention::SharedAttention(std::span<const Rope> ropes, DType kv_dtype, bool keeps_keys,
                                 cache::CacheLayout layout, Activations& activations)
    : kv_dtype_(kv_dtype), keeps_keys_(keeps_keys), layout_(std::move(layout)) {
  for (const Rope& rope : ropes) {
    const int width = 2 * static_cast<int>(rope.frequencies.size());
    rotations_.push_back({rope, activations.Reserve(Cat("angles ", rotations_.size()),
                                                    activations.rows(), width, DType::kF32)});
  }
}

SharedAttention::Slot SharedAttention::AddSlot(const AttentionConfig& layer) {
  const auto fits = [&](const Pool& pool) {
    return pool.shape.kv_heads == layer.kv_heads && pool.shape.head_dim == layer.head_dim;
  };
  const auto pool = static_cast<int>(std::ranges::find_if(pools_, fits) - pools_.begin());
  if (pool == std::ssize(pools_))
    pools_.push_back({{0, layer.kv_heads, layer.head_dim, kv_dtype_}});
  Slot slot = {.pool = pool};
  if (!layout_.layers.empty()) slot.table = layout_.layers[slots_.size()];
  for (const Slot& earlier : slots_) {
    if (keeps_keys_ && earlier.pool == pool && earlier.table == slot.table) ++slot.layer;
  }
  int& layers = pools_[pool].shape.layers;
  layers = std::max(layers, slot.layer + 1);
  return slots_.emplace_back(slot);
}

int SharedAttention::AddKind(const AttentionConfig& layer, Slot slot) {
  const auto same = [&](const kernels::AttentionSpec& kind) {
    return kind.heads == layer.heads && kind.kv_heads == layer.kv_heads &&
           kind.head_dim == layer.head_dim && kind.scale == layer.scale &&
           kind.mask == layer.mask && kind.softcap == layer.softcap &&
           kind.table == slot.table.first_of_group;
  };
  const auto kind = static_cast<int>(std::ranges::find_if(kinds_, same) - kinds_.begin());
  if (kind == std::ssize(kinds_)) {
    kinds_.push_back({layer.heads, layer.kv_heads, layer.head_dim, layer.scale, layer.mask,
                      layer.softcap, slot.table.first_of_group});
  }
  return kind;
}

int64_t SharedAttention::FitStates(const kernels::Backend& backend, int64_t least_bytes) {
  kernels::KvShape& shape = pools_.front().shape;
  while (backend.KvPageBytes(shape) < least_bytes) ++shape.layers;
  return backend.KvPageBytes(shape);
}

int64_t SharedAttention::PageBytes(const kernels::Backend& backend) const {
  int64_t bytes = 0;
  for (const Pool& pool : pools_) bytes += backend.KvPageBytes(pool.shape);
  return bytes * layout_.BlocksPerPage();
}

absl::Status SharedAttention::Allocate(kernels::Backend& backend, int32_t pages) {
  for (auto& [rope, angles, frequencies] : rotations_) {
    const std::vector<float>& second =
        rope.short_context > 0 ? rope.long_frequencies : rope.frequencies;
    std::vector<float> sets = rope.frequencies;
    sets.insert(sets.end(), second.begin(), second.end());
    ASSIGN_OR_RETURN(frequencies,
                     backend.Allocate(2, static_cast<int>(second.size()), DType::kF32));
    backend.Write(sets, *frequencies);
  }
  for (Pool& pool : pools_) {
    ASSIGN_OR_RETURN(pool.cache, backend.AllocateKv(pool.shape, pages * layout_.BlocksPerPage()));
  }
  return absl::OkStatus();
}

void SharedAttention::ComputeAngles(const Step& step) const {
  for (const auto& [rope, angles, frequencies] : rotations_) {
    step.backend.RopeAngles(*frequencies, rope.scale, angles->First(step.rows()));
  }
}

kernels::Rows SharedAttention::Angles(int rope, const Step& step) const {
  return rope < 0 ? kernels::Rows() : rotations_[rope].angles->First(step.rows());
}

namespace {

class Attention final : public Mixer {
 public:
  Attention(const AttentionConfig& config, int hidden) : config_(config), hidden_(hidden) {}

  absl::Status Load(const WeightLoader& loader, const std::string& prefix) override {
    const TensorNames& names = loader.names;
    const int keys = config_.kv_heads * config_.head_dim;
    Modules modules = ModulesOf(prefix, names.qkv, {queries(), keys, keys});
    int64_t paired = names.paired_rope ? queries() + keys : 0;
    for (Tensors::Part& module : modules) {
      module.pairing = {std::min(paired, module.rows), config_.head_dim};
      paired -= module.pairing.rows;
    }
    const LinearOptions options = {.bias = config_.qkv_bias};
    if (config_.gated) {
      const Modules halves = Split(modules[0].name, {queries(), queries()}, config_.heads);
      modules[0] = halves[0];
      ASSIGN_OR_RETURN(to_gates_, loader.LoadLinear({halves[1]}, hidden_, options));
    }
    ASSIGN_OR_RETURN(to_qkv_, loader.LoadLinear(std::move(modules), hidden_, options));
    if (config_.qk_norm) {
      ASSIGN_OR_RETURN(q_norm_, loader.LoadNorm(Cat(prefix, names.q_norm), config_.head_dim));
      ASSIGN_OR_RETURN(k_norm_, loader.LoadNorm(Cat(prefix, names.k_norm), config_.head_dim));
    }
    ASSIGN_OR_RETURN(output_, loader.LoadLinear({{Cat(prefix, names.output), hidden_}}, queries(),
                                                {.bias = config_.output_bias}));
    return absl::OkStatus();
  }

  void Reserve(const LayerMemory& memory, int kept_rows) override {
    shared_ = &memory.attention;
    slot_ = memory.attention.AddSlot(config_);
    kind_ = memory.attention.AddKind(config_, slot_);
    Activations& activations = memory.activations;
    const int rows = activations.rows();
    const DType operands = activations.operands();
    const int width = (config_.heads + 2 * config_.kv_heads) * config_.head_dim;
    qkv_.Reserve(activations, "qkv", kept_rows, width, operands);
    attended_ = activations.Reserve("mixed", rows, queries(), operands);
    if (config_.gated) gates_ = activations.Reserve("gates", rows, queries(), DType::kF32);
  }

  void Start(const Step& step) const override {
    const kernels::RopeArgs rope = {shared_->Angles(config_.rope, step), *q_norm_.weight,
                                    *k_norm_.weight, q_norm_.epsilon};
    step.backend.Linear(step.hidden, *to_qkv_, qkv_.Of(step));
    step.backend.RopeStore(qkv_.Of(step), rope, shared_->Kv(slot_));
  }

  void KeepOutputRows(const Step& step, int count) const override { qkv_.Keep(step, count); }

  void Finish(const Step& step) const override {
    const kernels::Rows attended = attended_->First(step.rows());
    step.backend.Attend(qkv_.Of(step), kind_, shared_->Kv(slot_), attended);
    if (config_.gated) {
      const kernels::Rows gates = gates_->First(step.rows());
      step.backend.Linear(step.hidden, *to_gates_, gates);
      step.backend.Gate(attended, gates, {kernels::GateKind::kSigmoid}, attended);
    }
    step.backend.Linear(attended, *output_, step.hidden);
  }

 private:
  int queries() const { return config_.heads * config_.head_dim; }

  const AttentionConfig config_;
  const int hidden_;

  kernels::Owned<kernels::Matrix> to_qkv_;
  kernels::Owned<kernels::Matrix> to_gates_;
  Norm q_norm_;
  Norm k_norm_;
  kernels::Owned<kernels::Matrix> output_;

  const SharedAttention* shared_ = nullptr;
  SharedAttention::Slot slot_;
  int kind_ = 0;
  CarriedRows qkv_;
  const kernels::Rows* attended_ = nullptr;
  const kernels::Rows* gates_ = nullptr;
};

}  // namespace

std::unique_ptr<Mixer> MakeMixer(const AttentionConfig& config, int hidden) {
  return std::make_unique<Attention>(config, hidden);
}

}  // namespace sardine::model
