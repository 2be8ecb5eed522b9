#include "tests/engine/shares_rig.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>

#include "engine/model/shares/sources.h"
#include "kernels/conditioning.h"
#include "kernels/dtype.h"
#include "kernels/pieces.h"
#include "kernels/synthetic.h"
#include "tests/support/status_matchers.h"
#include "tests/support/thread_group.h"

namespace sardine::model::shares {
namespace {

constexpr int kSequences = 3;
constexpr int kPagesEach = 4;
constexpr int kStepRows = 64;
constexpr int kLogitRows = 6;
constexpr kernels::Range kPicture = {2, 22};

// Some tokens of one sequence, of which the last few are outputs.
struct Chunk {
  int sequence = 0;
  kernels::Range positions;
  int outputs = 1;
  bool pooled = false;
};

// Sequence 0 has the adapter, and sequence 2 the picture.
std::vector<std::vector<Chunk>> ScriptFor(const ModelConfig& config) {
  if (config.encoder) return {{{0, {0, 21}, 0, true}, {1, {0, 7}, 0, true}}};
  return {{{0, {0, 19}, 0}, {2, {0, kPicture.begin}, 0}},
          {{0, {19, 42}, 2, true}, {1, {0, 7}, 6}},
          {{2, kPicture}, {1, {7, 8}}},
          {{0, {42, 43}}, {1, {8, 9}}, {2, {kPicture.end, kPicture.end + 1}}},
          {{0, {43, 44}}}};
}

struct Transcript {
  std::vector<std::string> asked;
  std::vector<std::vector<float>> results;  // The last stage's.
  std::vector<std::vector<float>> drafts;
};

// The sizes of its rows differ, as the scales that a backend may give them would.
kernels::AdapterSource AdapterFor(std::span<const Site> sites, int rank) {
  kernels::AdapterSource source;
  uint64_t seed = 0;
  for (const Site& site : sites) {
    kernels::AdapterSource::Site whole = {site.inputs, 0, site.gated};
    for (const Tensors::Part& module : site.modules) {
      const auto rows = static_cast<int>(module.rows);
      std::vector<float> up = kernels::RandomFloats(int64_t{rank} * rows, ++seed, 0.02F);
      if (rows > 0) up[seed % up.size()] = 0.7F;
      if (rows > 0 && seed % 5 != 0) {
        whole.terms.push_back({whole.rows, rows, rank,
                               kernels::RandomFloats(int64_t{rank} * site.inputs, ~seed, 0.1F),
                               up});
      }
      whole.rows += rows;
    }
    source.sites.push_back(ShareOfTerms(std::move(whole), site.Held()));
  }
  return source;
}

class Rank {
 public:
  Rank(const Subject& subject, kernels::GroupPlace place, kernels::Backend& backend)
      : subject_(subject), config_(subject.config), backend_(backend), tensors_(subject) {
    config_.place = place;
  }

  absl::StatusOr<Transcript> Run() {
    RETURN_IF_ERROR(Load());
    Transcript transcript = {tensors_.asked()};
    for (const std::vector<Chunk>& chunks : ScriptFor(config_)) {
      RETURN_IF_ERROR(RunStep(*model_, BatchOf(chunks, limits_.layout), transcript.results));
    }
    if (subject_.draft_head && config_.place.stages == 1) RETURN_IF_ERROR(Draft(transcript));
    return transcript;
  }

 private:
  absl::Status Load() {
    ASSIGN_OR_RETURN(ModelWeights weights,
                     LoadWeights(config_, kStepRows, tensors_, backend_, subject_.quantization));
    if (const std::vector<int32_t>& tokens = subject_.vectors.logits_of; !tokens.empty()) {
      RETURN_IF_ERROR(LoadLogitsOf(tokens, config_, tensors_, backend_, weights));
    }
    for (const VectorConfig::Dense& dense : subject_.vectors.dense) {
      RETURN_IF_ERROR(LoadDense(dense, tensors_, backend_, weights));
    }
    RETURN_IF_ERROR(Condition(weights.sites));
    limits_ = {.batch_tokens = kStepRows,
               .kv_dtype = subject_.kv,
               .logit_rows = kLogitRows,
               .sequences = kSequences,
               .layout = CacheLayoutOf(config_, config_.context),
               .insets = subject_.picture};
    const int32_t state_blocks = Model::StateBlocks(config_, limits_, backend_);
    limits_.layout.state_blocks = state_blocks;
    limits_.kv_pages =
        kSequences * (kPagesEach + CeilDiv(state_blocks, limits_.layout.BlocksPerPage()));
    ASSIGN_OR_RETURN(
        model_, Model::Create(config_, std::move(weights), limits_, backend_, subject_.vectors));
    return absl::OkStatus();
  }

  absl::Status Condition(std::span<const Site> sites) {
    if (subject_.adapter_rank > 0) {
      kernels::AdapterSource source = AdapterFor(sites, subject_.adapter_rank);
      source.quantization = std::min(subject_.quantization, kernels::Quantization::kInt16);
      const auto adapter = std::make_shared<kernels::Owned<kernels::Adapter>>();
      ASSIGN_OR_RETURN(*adapter, backend_.LoadAdapter(source));
      conditionings_[0] = std::make_shared<kernels::Conditioning>(
          kernels::Conditioning{.adapter = {adapter, adapter->get()}});
    }
    if (!subject_.picture) return absl::OkStatus();
    const auto vectors = std::make_shared<std::vector<float>>(
        kernels::RandomFloats(int64_t{kPicture.size()} * config_.inset_depth * config_.hidden, 1));
    const kernels::Inset inset = {.start = kPicture.begin,
                                  .rows = 4,
                                  .columns = kPicture.size() / 4,
                                  .vectors = {vectors, vectors->data()},
                                  .depth = config_.inset_depth};
    conditionings_[2] =
        std::make_shared<kernels::Conditioning>(kernels::Conditioning{.insets = {inset}});
    return absl::OkStatus();
  }

  kernels::Batch BatchOf(std::span<const Chunk> chunks, const cache::CacheLayout& layout) const {
    const int tables = layout.BlocksPerPage();
    kernels::Batch batch;
    batch.tables.resize(tables);
    for (const auto& [sequence, positions, outputs, pooled] : chunks) {
      std::vector<int32_t> tokens;
      for (int32_t i = positions.begin; i < positions.end; ++i) {
        tokens.push_back((i * i * 7 + i * 31 + sequence * 53) % config_.vocabulary);
        batch.segments.push_back(i > 3 ? 1 : 0);
      }
      batch.AppendRows(tokens, positions.begin);
      batch.conditionings.push_back(conditionings_[sequence]);
      for (int i = outputs; i > 0; --i) batch.output_rows.push_back(batch.rows() - i);
      if (pooled) {
        batch.pooled.push_back(
            {batch.rows() - (config_.encoder ? positions.size() : 1), batch.rows()});
      }
      for (int table = 0; table < tables; ++table) {
        batch.tables[table].Begin(0);
        for (int page = 0; page < CeilDiv(positions.end, kernels::kPageTokens); ++page) {
          batch.tables[table].pages.push_back((sequence * kPagesEach + page) * tables + table);
        }
      }
      if (layout.state_blocks == 0) continue;
      std::vector<int32_t> state(layout.state_blocks);
      std::iota(state.begin(), state.end(),
                kSequences * kPagesEach * tables + sequence * layout.state_blocks);
      batch.states.Begin(std::span(state).first(positions.begin > 0 ? state.size() : 0));
      batch.states.AddSave(batch.rows(), state);
    }
    return batch;
  }

  absl::Status RunStep(Model& model, const kernels::Batch& batch,
                       std::vector<std::vector<float>>& results) {
    const auto params = std::make_shared<kernels::SamplingParams>(
        kernels::SamplingParams{.temperature = 0.9F, .top_p = 0.95F, .seed = 7, .top_logprobs = 2});
    std::vector<kernels::SamplingRequest> requests;
    requests.reserve(batch.output_rows.size());
    for (const int32_t row : batch.output_rows) {
      requests.push_back({.params = params,
                          .position = batch.positions[row] + 1,
                          .vocabulary = config_.vocabulary});
    }
    ASSIGN_OR_RETURN(const kernels::ModelOutput output, model.Forward(batch, requests));
    EXPECT_THAT(output.overflowed, testing::IsEmpty());
    if (!config_.place.last_stage()) return absl::OkStatus();
    EXPECT_EQ(output.vectors.size(), batch.pooled.size());
    std::ranges::copy(output.vectors, std::back_inserter(results));
    if (requests.empty()) return absl::OkStatus();
    results.push_back(
        backend_.Read(model.logits().First(std::min<int>(kLogitRows, std::ssize(requests)))));
    for (const kernels::SampledToken& sampled : output.sampled) {
      EXPECT_NE(sampled.token, kernels::kNoToken);
      results.push_back({static_cast<float>(sampled.token), sampled.logprob});
    }
    return absl::OkStatus();
  }

  absl::Status Draft(Transcript& transcript) {
    const std::optional<ModelConfig> config = FindDraftHead(config_, tensors_);
    if (!config) return absl::OkStatus();
    ASSIGN_OR_RETURN(ModelWeights weights,
                     LoadDraftHead(config_, kStepRows, tensors_, backend_, subject_.quantization));
    const ModelLimits limits = {.batch_tokens = kStepRows,
                                .kv_pages = kSequences * kPagesEach,
                                .kv_dtype = subject_.kv,
                                .logit_rows = kLogitRows};
    ASSIGN_OR_RETURN(const std::unique_ptr<Model> head,
                     Model::Create(*config, std::move(weights), limits, backend_));
    head->Borrow(model_->weights());
    const kernels::Rows given = head->given_hidden().First(3);
    backend_.Write(kernels::RandomFloats(given.size(), 3), given);
    return RunStep(*head, BatchOf({{{1, {0, given.count}}}}, {}), transcript.drafts);
  }

  const Subject& subject_;
  ModelConfig config_;
  kernels::Backend& backend_;
  ListedTensors tensors_;
  ModelLimits limits_;
  std::array<std::shared_ptr<const kernels::Conditioning>, kSequences> conditionings_;
  std::unique_ptr<Model> model_;
};

testing::AssertionResult SameResults(std::span<const std::vector<float>> got,
                                     std::span<const std::vector<float>> want) {
  if (got.size() != want.size()) return testing::AssertionFailure() << got.size() << " results";
  const auto bits = [](float x) { return std::bit_cast<uint32_t>(x); };
  for (size_t i = 0; i < got.size(); ++i) {
    if (!std::ranges::all_of(want[i], [](float x) { return std::isfinite(x); })) {
      return testing::AssertionFailure() << "the whole model's result " << i << " is not finite";
    }
    if (!std::ranges::equal(got[i], want[i], {}, bits, bits)) {
      return testing::AssertionFailure() << "result " << i << " differs";
    }
  }
  return testing::AssertionSuccess();
}

void ExpectSame(const Transcript& own, const Transcript& whole, kernels::GroupPlace place) {
  EXPECT_EQ(own.asked, whole.asked);
  if (place.last_stage()) {
    EXPECT_TRUE(SameResults(own.results, whole.results));
  }
  if (place.stages == 1) {
    EXPECT_TRUE(SameResults(own.drafts, whole.drafts));
  }
}

void WidenLayer(LayerConfig& layer) {
  if (layer.attends()) {
    layer.attention().heads *= 4;
    if (layer.attention().latent.rank == 0) layer.attention().kv_heads *= 2;
  }
  if (auto* scan = std::get_if<ScanConfig>(&layer.mixer)) {
    scan->shape.heads *= 2;
    scan->shape.key_heads *= 2;
  }
  if (auto* dense = std::get_if<DenseConfig>(&layer.feed_forward)) dense->intermediate = 123;
  if (auto* experts = std::get_if<ExpertsConfig>(&layer.feed_forward)) {
    experts->intermediate = 51;
    if (experts->shared > 0) experts->shared = 67;
  }
}

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  int From(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }
  bool Flip() { return From(0, 1) == 1; }

 private:
  std::mt19937_64 random_;
};

AttentionConfig RandomAttention(Dice& dice, int least_heads) {
  const int kv_heads = dice.From(1, 5);
  AttentionConfig attention = {
      .heads = kv_heads * (CeilDiv(least_heads, kv_heads) + dice.From(0, 2)),
      .kv_heads = kv_heads,
      .head_dim = 2 * dice.From(2, 9),
      .scale = 0.3F,
      .qkv_bias = dice.Flip(),
      .output_bias = dice.Flip()};
  if (dice.From(0, 3) == 0) {
    attention.kv_heads = 1;
    attention.latent = {2 * dice.From(3, 30), dice.Flip() ? dice.From(5, 70) : 0, dice.From(3, 9),
                        dice.From(3, 9)};
    attention.head_dim = attention.latent.rank + 4;
    return attention;
  }
  if (dice.Flip()) attention.mask = kernels::Band::SlidingWindow(dice.From(1, 2) * 9);
  attention.qk_norm = dice.Flip();
  attention.qk_norm_spans_heads = attention.qk_norm && dice.Flip();
  attention.sinks = dice.Flip();
  attention.gated = dice.Flip();
  attention.value_norm = dice.Flip();
  return attention;
}

ScanConfig RandomScan(Dice& dice) {
  const bool delta = dice.Flip();
  const int key_heads = dice.From(1, 5);
  return {{delta ? kernels::ScanRule::kGatedDelta : kernels::ScanRule::kMamba2,
           key_heads * dice.From(1, 4), key_heads, dice.From(3, 10), dice.From(3, 20),
           delta && dice.Flip()},
          {.bias = dice.Flip()},
          dice.Flip()};
}

LayerConfig RandomLayer(Dice& dice, int least_heads, bool attends) {
  LayerConfig layer = {
      RandomAttention(dice, least_heads),
      DenseConfig{.intermediate = dice.From(5, 150), .gated = dice.Flip(), .bias = dice.Flip()}};
  const int kind = attends ? 0 : dice.From(0, 4);
  if (kind == 1 || kind == 2) layer.mixer = RandomScan(dice);
  if (kind == 3) layer.mixer = ShortConvolutionConfig{.bias = dice.Flip()};
  if (dice.Flip()) return layer;
  const int shared = dice.Flip() ? dice.From(5, 80) : 0;
  layer.feed_forward = ExpertsConfig{.count = 4,
                                     .intermediate = dice.From(5, 140),
                                     .routing = {.chosen = 2},
                                     .gated = dice.Flip(),
                                     .routed_bias = dice.Flip(),
                                     .shared = shared,
                                     .shared_gate = shared > 0 && dice.Flip(),
                                     .latent = dice.Flip() ? dice.From(5, 70) : 0};
  return layer;
}

}  // namespace

absl::StatusOr<kernels::TensorSource> ListedTensors::Stack(std::span<const Part> parts,
                                                           int64_t columns) {
  const auto inputs = static_cast<int>(columns);
  std::vector<kernels::TensorSource> sources;
  for (const Part& part : parts) {
    asked_.push_back(Cat(part.name, " ", part.rows, " ", columns));
    const uint64_t seed = asked_.size();
    if (const std::vector<kernels::Coding>& codings = subject_.codings; !codings.empty()) {
      const kernels::Coding& coding = codings[matrices_++ % codings.size()];
      const bool ordered =
          subject_.orders && matrices_ % 3 == 0 && coding.levels != kernels::Levels::kE4M3;
      sources.push_back(kernels::RandomCodes(coding, part.rows, inputs, seed, ordered));
      continue;
    }
    const auto read = [=, dtype = subject_.weights](int64_t first, int64_t count, void* out) {
      for (int64_t row = 0; row < count; ++row) {
        const std::vector<float> values = kernels::RandomFloats(
            inputs, seed << 20 ^ (first + row), std::sqrt(3 / static_cast<float>(inputs)));
        kernels::Narrow(values.data(), inputs, dtype,
                        static_cast<std::byte*>(out) + row * inputs * SizeOf(dtype));
      }
      return absl::OkStatus();
    };
    sources.push_back({subject_.weights, part.rows, columns, read});
  }
  return kernels::Stacked(sources);
}

absl::StatusOr<std::vector<float>> ListedTensors::Vector(const std::string& name, int64_t size) {
  asked_.push_back(Cat(name, " ", size));
  std::vector<float> values = kernels::RandomFloats(size, asked_.size(), 0.5F);
  // A slow decay lets old tokens count.
  const float middle = name.ends_with("A_log") ? -3 : (name.ends_with("bias") ? 0 : 1);
  for (float& value : values) value += middle;
  return values;
}

absl::Status ListedTensors::RefuseUnused(const std::string& prefix) {
  asked_.push_back(Cat("the rest of ", prefix));
  return absl::OkStatus();
}

ModelConfig Widened(ModelConfig config) {
  config.hidden = 117;
  const std::vector<LayerConfig> first(config.layers.begin(), config.layers.begin() + 2);
  config.layers.insert(config.layers.begin(), first.begin(), first.end());
  for (int i = 0; i < std::ssize(config.layers); ++i) {
    LayerConfig& layer = config.layers[i];
    WidenLayer(layer);
    layer.input.layer = i;
    if (layer.borrows_keys()) layer.attention().keys_from += 2;
  }
  return config;
}

ModelConfig RandomConfig(uint64_t seed, kernels::GroupPlace least) {
  Dice dice(seed);
  ModelConfig config = {.vocabulary = dice.From(20, 150),
                        .hidden = dice.From(20, 150),
                        .context = 100,
                        .ropes = {{.frequencies = {1, 0.1F}}},
                        .norms = {.epsilon = 1e-5F},
                        .inset_depth = dice.From(1, 3),
                        .tied_head = dice.Flip()};
  config.names.experts.latent = {"to_latent", "from_latent"};
  config.names.experts.stack_biases = {"gate_up_bias", "", "down_bias"};
  if (dice.Flip()) config.norms.place = NormPlace::kAround;
  const int layers = least.stages + dice.From(0, 2);
  const int attends = dice.From(0, layers - 1);
  for (int i = 0; i < layers; ++i) {
    config.layers.push_back(RandomLayer(dice, least.shards, i == attends));
  }
  return config;
}

void RunAsThreads(kernels::GroupPlace size, const std::function<void(kernels::Link&)>& body) {
  ThreadGroup(size).Run(body);
}

void ExpectBitsOfWhole(const Subject& subject, std::span<const kernels::GroupPlace> divisions,
                       const MakeBackend& make, const RunGroup& run) {
  ASSERT_OK_AND_ASSIGN(const Transcript whole, Rank(subject, {}, *make({})).Run());
  ASSERT_FALSE(whole.results.empty());
  for (const kernels::GroupPlace division : divisions) {
    run(division, [&](kernels::Link& link) {
      const kernels::GroupPlace place = link.place();
      SCOPED_TRACE(Cat("shard ", place.shard, " of ", place.shards, ", stage ", place.stage, " of ",
                       place.stages));
      const std::shared_ptr<kernels::Backend> backend = make(place);
      ASSERT_OK(backend->Join(link));
      const absl::StatusOr<Transcript> own = Rank(subject, place, *backend).Run();
      if (!own.ok()) link.Fail(own.status());
      ASSERT_OK(own);
      ExpectSame(*own, whole, place);
    });
  }
}

}  // namespace sardine::model::shares
