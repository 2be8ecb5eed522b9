// Whole models, from a config.json to logprobs, drawn tokens, embeddings and scores. No size is a
// multiple of a vector's.
#include <algorithm>
#include <numeric>

#include "engine/model/families/families.h"
#include "engine/model/model.h"
#include "engine/model/random_weights.h"
#include "kernels/conditioning.h"
#include "kernels/random_codes.h"
#include "tests/arithmetic/case.h"
#include "tests/arithmetic/made_up.h"

namespace sardine::golden {
namespace {

using kernels::Quantization;
using Over = model::VectorConfig::Over;

constexpr int kVocabulary = 211;
constexpr int kStepRows = 640;
constexpr int kChunk = 101;
constexpr int kSecondLength = 7;  // Each case also has a sequence this short.
constexpr int kDecodes = 3;

// A key that comes again replaces these.
constexpr std::string_view kSizes = R"(
    "vocab_size": 211, "hidden_size": 44, "intermediate_size": 75, "num_hidden_layers": 2,
    "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 22,
    "max_position_embeddings": 1200)";

// How the numbers are held.
struct Form {
  std::string name;
  DType weights = DType::kF32;
  Quantization quantization = Quantization::kNone;
  DType kv = DType::kF32;
  std::vector<kernels::Coding> codings;  // If there are any, the weights are stored in them.
};

struct Recipe {
  std::string family;
  std::string keys;  // Of config.json.
  int length = 70;
  float gain = 1;
  model::VectorConfig vectors;  // For an encoder.
  int rank = 0;                 // Of the first sequence's adapter, or 0 for none.
  bool picture = false;         // Whether that sequence has one.
};

using ConditioningPtr = std::shared_ptr<const kernels::Conditioning>;

kernels::AdapterSource MadeUpAdapter(std::span<const model::Site> sites, int rank,
                                     Numbers numbers) {
  kernels::AdapterSource source;
  for (const model::Site& site : sites) {
    auto& own = source.sites.emplace_back(kernels::AdapterSource::Site{site.inputs, 0, site.gated});
    for (const model::Tensors::Part& module : site.modules) {
      const auto rows = static_cast<int>(module.rows);
      own.terms.push_back({own.rows, rows, rank, numbers.Floats(int64_t{rank} * site.inputs, 0.1F),
                           numbers.Floats(int64_t{rank} * rows, 0.1F)});
      own.rows += rows;
    }
  }
  return source;
}

kernels::Inset MadeUpPicture(const model::ModelConfig& config, Numbers numbers) {
  kernels::Inset inset = {.start = 9, .rows = 5, .columns = 7, .depth = config.inset_depth};
  const auto vectors = std::make_shared<std::vector<float>>(
      numbers.Floats(int64_t{inset.positions().size()} * inset.depth * config.hidden, 1));
  inset.vectors = {vectors, vectors->data()};
  return inset;
}

// The second sequence has the first page, and the first has the rest. Only the first keeps a state.
void Append(kernels::Batch& batch, std::span<const int32_t> tokens, int start, bool second,
            std::span<const int32_t> state) {
  std::vector<int32_t> pages(
      CeilDiv(start + static_cast<int>(tokens.size()), kernels::kPageTokens));
  std::iota(pages.begin(), pages.end(), second ? 0 : 1);
  batch.Append(tokens, start, pages);
  batch.rope_sets.resize(batch.rows(), second ? 0 : 1);
  batch.states.Begin(state.first(start > 0 ? state.size() : 0));
  if (!state.empty()) batch.states.AddSave(batch.rows(), state);
}

// Scores a prompt in chunks, pools its last row, and then draws some tokens.
absl::Status Generate(model::Model& model, bool long_rope, std::span<const int32_t> prompt,
                      std::span<const int32_t> state, const ConditioningPtr& conditioning,
                      kernels::Backend& backend, Bits& bits) {
  const auto params = std::make_shared<kernels::SamplingParams>(
      kernels::SamplingParams{.temperature = 0.9F, .top_p = 0.95F, .seed = 7, .top_logprobs = 3});
  const auto length = static_cast<int>(prompt.size());
  std::vector<int32_t> tokens(prompt.begin(), prompt.end());
  for (int start = 0; start < length + kDecodes;) {
    int end = std::min<int>(start + kChunk, std::ssize(tokens));
    if (const kernels::Inset* inset = conditioning->InsetFrom(start)) {
      end = inset->start > start ? inset->start : inset->positions().end;
    }
    kernels::Batch batch;
    if (start == 0) Append(batch, prompt.last(kSecondLength), 0, /*second=*/true, {});
    Append(batch, std::span(tokens).subspan(start, end - start), start, /*second=*/false, state);
    batch.conditionings.resize(batch.sequences());
    batch.conditionings.back() = conditioning;
    if (!long_rope) batch.rope_sets.clear();
    if (end == length) batch.pooled = {{batch.rows() - 1, batch.rows()}};
    std::vector<kernels::SamplingRequest> requests;
    for (int row = (batch.rows() - 1) % 3; row < batch.rows(); row += 3) {
      batch.output_rows.push_back(row);
      requests.push_back(
          {.params = params,
           .position = batch.positions[row] + 1,
           .vocabulary = kVocabulary,
           .given = row + 1 < batch.rows() ? batch.tokens[row + 1] : kernels::kNoToken});
    }
    ASSIGN_OR_RETURN(const kernels::ModelOutput output, model.Forward(batch, requests));
    SARDINE_CHECK(output.overflowed.empty());
    bits.Add(backend.Read(model.logits().First(static_cast<int>(requests.size()))));
    for (const kernels::SampledToken& sampled : output.sampled) bits.Add(sampled);
    for (const std::vector<float>& vector : output.vectors) bits.Add(vector);
    if (end >= length) tokens.push_back(output.sampled.back().token);
    start = end;
  }
  return absl::OkStatus();
}

absl::Status Encode(model::Model& model, std::span<const int32_t> text, Bits& bits) {
  kernels::Batch batch;
  for (const std::span<const int32_t> tokens : {text, text.last(kSecondLength)}) {
    batch.pooled.push_back({batch.rows(), batch.rows() + static_cast<int>(tokens.size())});
    batch.AppendRows(tokens, 0);
  }
  for (const int32_t position : batch.positions) batch.segments.push_back(position > 3 ? 1 : 0);
  ASSIGN_OR_RETURN(const kernels::ModelOutput output, model.Forward(batch, {}));
  SARDINE_CHECK(output.vectors.size() == 2);
  for (const std::vector<float>& vector : output.vectors) bits.Add(vector);
  return absl::OkStatus();
}

absl::Status RunModel(const std::string& name, const Recipe& recipe, const Form& form,
                      kernels::Backend& backend, Bits& bits) {
  const std::string keys = Cat(kSizes, recipe.keys.empty() ? "" : ",", recipe.keys);
  ASSIGN_OR_RETURN(const Json json, Json::Parse(Cat(R"({"model_type": ")", recipe.family, R"(",)",
                                                    keys, R"(, "text_config": {)", keys, "}}"),
                                                name));
  ASSIGN_OR_RETURN(const model::ModelConfig config, model::ReadModelConfig(json));
  MadeUpTensors tensors(name, form.weights, recipe.gain);
  ASSIGN_OR_RETURN(
      model::ModelWeights weights,
      form.codings.empty()
          ? model::LoadWeights(config, kStepRows, tensors, backend, form.quantization)
          : model::RandomWeights(config, form.weights, backend, kStepRows, {}, form.codings));
  for (const model::VectorConfig::Dense& dense : recipe.vectors.dense) {
    RETURN_IF_ERROR(model::LoadDense(dense, tensors, backend, weights));
  }
  const auto conditioning = std::make_shared<kernels::Conditioning>();
  if (recipe.picture) conditioning->insets = {MadeUpPicture(config, Numbers(name))};
  if (recipe.rank > 0) {
    kernels::AdapterSource source = MadeUpAdapter(weights.sites, recipe.rank, Numbers(name));
    source.quantization = std::min(form.quantization, Quantization::kInt16);
    const auto adapter = std::make_shared<kernels::Owned<kernels::Adapter>>();
    ASSIGN_OR_RETURN(*adapter, backend.LoadAdapter(source));
    conditioning->adapter = {adapter, adapter->get()};
  }
  model::ModelLimits limits = {.batch_tokens = kStepRows,
                               .kv_pages = recipe.length / kernels::kPageTokens + 3,
                               .kv_dtype = form.kv,
                               .insets = recipe.picture};
  std::vector<int32_t> state(model::Model::StateBlocks(config, limits, backend));
  for (int32_t& block : state) block = limits.kv_pages++;
  ASSIGN_OR_RETURN(
      const std::unique_ptr<model::Model> model,
      model::Model::Create(config, std::move(weights), limits, backend, recipe.vectors));
  const std::vector<int32_t> tokens = Numbers(name).Tokens(recipe.length, kVocabulary);
  return config.encoder ? Encode(*model, tokens, bits)
                        : Generate(*model, config.ShortContext() > 0, tokens, state, conditioning,
                                   backend, bits);
}

Case ModelCase(std::string_view subject, const Recipe& recipe, const Form& form) {
  const std::string name = Cat(subject, "/", form.name);
  return {name, std::bind_front(RunModel, name, recipe, form)};
}

constexpr char kExperts[] =
    R"("num_experts": 19, "num_experts_per_tok": 3, "moe_intermediate_size": 21)";

constexpr char kDeltaNet[] = R"(
    "head_dim": 24, "full_attention_interval": 2, "linear_num_key_heads": 2,
    "linear_num_value_heads": 4, "linear_key_head_dim": 19, "linear_value_head_dim": 21,
    "shared_expert_intermediate_size": 13)";
constexpr char kLatent[] = R"(
    "num_key_value_heads": 2, "head_dim": 6, "qk_rope_head_dim": 6, "qk_nope_head_dim": 11,
    "kv_lora_rank": 18, "q_lora_rank": 13, "v_head_dim": 19, "first_k_dense_replace": 1,
    "n_routed_experts": 21, "n_group": 3, "topk_group": 2, "num_experts_per_tok": 3,
    "moe_intermediate_size": 21)";
constexpr char kGemma4[] = R"(
    "num_hidden_layers": 3, "sliding_window": 37, "global_head_dim": 42, "attention_k_eq_v": true,
    "layer_types": ["full_attention", "sliding_attention", "full_attention"],
    "num_kv_shared_layers": 1, "hidden_size_per_layer_input": 7, "enable_moe_block": true,
    "top_k_experts": 3, "num_experts": 19, "moe_intermediate_size": 21)";
constexpr char kConvolution[] = R"("layer_types": ["full_attention", "conv"], "conv_bias": true)";

// What brings out each family's own features. A family that is not here runs with the sizes alone.
Recipe RecipeOf(std::string_view family) {
  const Recipe recipes[] = {
      {"llama", R"("attention_bias": true, "mlp_bias": true)"},
      {"mistral", R"("sliding_window": 37)"},
      {"qwen2", R"("use_sliding_window": true, "sliding_window": 37, "max_window_layers": 1,
                   "rope_scaling": {"rope_type": "yarn", "factor": 4})"},
      {"qwen3", R"("num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 10)"},
      {"qwen3_moe", Cat(kExperts, R"(, "norm_topk_prob": true)")},
      {"ministral3", R"("rope_parameters": {"rope_type": "yarn", "factor": 4,
                        "original_max_position_embeddings": 16, "llama_4_scaling_beta": 0.1})"},
      {"gpt_oss", R"("num_local_experts": 5, "sliding_window": 37, "swiglu_limit": 1.5,
                     "rope_scaling": {"rope_type": "yarn", "factor": 4, "truncate": false})"},
      {"olmo3", R"("sliding_window": 37)"},
      {"glm4", R"("head_dim": 20)"},
      {"glm4_moe", R"("head_dim": 20, "n_routed_experts": 19, "moe_intermediate_size": 21)"},
      {"minimax_m2", R"("num_local_experts": 11, "head_dim": 16, "rotary_dim": 6)"},
      {"mixtral", R"("num_local_experts": 5)"},
      {"qwen3_vl_moe", kExperts},
      {"qwen3_next", Cat(kDeltaNet, ",", kExperts)},
      {"qwen3_5", kDeltaNet, 110},
      {"qwen3_5_text", kDeltaNet},
      {"qwen3_5_moe", Cat(kDeltaNet, ",", kExperts)},
      {"qwen3_5_moe_text", Cat(kDeltaNet, ",", kExperts)},
      {"granitemoehybrid", R"("layer_types": ["mamba", "attention"], "mamba_n_heads": 4,
                              "mamba_d_state": 19, "shared_intermediate_size": 13)"},
      {"lfm2", Cat(kConvolution, R"(, "block_multiple_of": 7)")},
      {"lfm2_moe", Cat(kConvolution, R"(, "num_dense_layers": 1, )", kExperts)},
      {"nemotron_h", R"("hybrid_override_pattern": "M*E-", "mamba_num_heads": 18, "n_groups": 2,
                        "mamba_head_dim": 5, "ssm_state_size": 19, "n_routed_experts": 21,
                        "n_group": 3, "topk_group": 2, "moe_intermediate_size": 21,
                        "moe_shared_expert_intermediate_size": 13, "routed_scaling_factor": 2.5)"},
      {"smollm3", R"("no_rope_layer_interval": 2)"},
      {"phi3", R"("head_dim": 12, "partial_rotary_factor": 0.5,
                  "original_max_position_embeddings": 32,
                  "rope_scaling": {"type": "longrope", "short_factor": [1, 1.1, 1.3],
                                   "long_factor": [1.2, 3, 17]})"},
      {"gemma2", R"("sliding_window": 37, "query_pre_attn_scalar": 13,
                    "attn_logit_softcapping": 3, "final_logit_softcapping": 5)"},
      {"gemma3_text", R"("sliding_window": 37, "sliding_window_pattern": 2,
                         "final_logit_softcapping": 30)"},
      {"gemma3", R"("sliding_window": 37, "sliding_window_pattern": 2,
                    "rope_scaling": {"rope_type": "linear", "factor": 8})"},
      {"granite", R"("embedding_multiplier": 12, "residual_multiplier": 0.22,
                     "attention_multiplier": 0.15, "logits_scaling": 0.7)"},
      {"gemma4_text", kGemma4},
      {"gemma4",
       R"("sliding_window": 37, "global_head_dim": 42, "hidden_size_per_layer_input": 0)"},
      {"deepseek_v2", Cat(kLatent, R"(, "topk_method": "group_limited_greedy")")},
      {"deepseek_v3", Cat(kLatent, R"(, "rope_scaling": {"type": "yarn", "factor": 4,
                                                         "mscale": 1, "mscale_all_dim": 1})")},
      {"glm4_moe_lite", kLatent},
      {"kimi_k2", kLatent, 19},
      {"kimi_k25", kLatent, 19},
      {.family = "mpnet", .length = 140, .vectors = {.over = Over::kAll}},
      {.family = "distilbert", .keys = R"("hidden_dim": 75)", .vectors = {.over = Over::kAll}},
      {.family = "nomic_bert", .vectors = {.over = Over::kAll}},
      {"gpt2", R"("n_inner": 75)"},
      {.family = "bert", .vectors = {.over = Over::kAll}},
      {.family = "roberta", .vectors = {.over = Over::kAll, .pooling = kernels::Pooling::kMax}},
      {.family = "xlm-roberta",
       .vectors = {.over = Over::kFirst,
                   .dense = {{"", 29, /*biased=*/true, kernels::Activation::kTanh}}}},
      {.family = "modernbert",
       .keys = R"("local_attention": 22, "global_attn_every_n_layers": 2)",
       .vectors = {.over = Over::kAll}},
  };
  const Recipe* found = std::ranges::find(recipes, family, &Recipe::family);
  return found == std::end(recipes) ? Recipe{std::string(family)} : *found;
}

void AddFamilies(const Form& form, std::vector<Case>& cases) {
#define SARDINE_ADDRESS_OF(name) &model::name,
  for (const model::Family* family : {SARDINE_FAMILIES(SARDINE_ADDRESS_OF)}) {
#undef SARDINE_ADDRESS_OF
    Recipe recipe = RecipeOf(family->type);
    cases.push_back(ModelCase(family->type, recipe, form));
    if (!family->encoder) continue;
    recipe.keys = Cat(R"("hidden_dim": 75, "num_labels": 1, "architectures": [")",
                      family->class_prefix, R"(ForSequenceClassification"])");
    recipe.length = 23;
    recipe.vectors = {.over = Over::kFirst};
    cases.push_back(ModelCase(Cat(family->type, "-reranker"), recipe, form));
  }
}

void AddWeightForms(const Form& form, std::vector<Case>& cases) {
  // Its products take several passes over their inputs, and several tasks.
  const Recipe wide = {
      "llama", R"("hidden_size": 301, "intermediate_size": 677, "num_hidden_layers": 1)", 8};
  cases.push_back(ModelCase("wide", wide, form));
  cases.push_back(ModelCase("experts", {"qwen3_moe", kExperts, 19}, form));
  if (form.kv == DType::kScaled16 && form.weights != DType::kF16) {
    cases.push_back(ModelCase("past-f16", {"llama", "", 19, 0x1p17F}, form));
  }
  Recipe adapted = wide;
  adapted.rank = 21;
  cases.push_back(ModelCase("adapter", adapted, form));
  // Its keys and values are subnormal in f16, and the squares in its norms are so in f32.
  const Recipe faint = {"llama", R"("rms_norm_eps": 1e-40)", 19, 0x1p-17F};
  cases.push_back(ModelCase("faint", faint, form));
  Recipe fainter = faint;
  fainter.gain = 0x1p-66F;
  if (form.weights != DType::kF16) cases.push_back(ModelCase("subnormal", fainter, form));
}

// Each coding by itself, in rows of more than one block, and then all of them in one model.
void AddCodings(std::vector<Case>& cases) {
  const Recipe wide = {"llama", R"("intermediate_size": 299, "num_hidden_layers": 1)", 8};
  Form mixed = {.name = "mixed-codings", .kv = DType::kScaled16};
  for (const auto& [name, coding] : kernels::SampleCodings()) {
    cases.push_back(ModelCase("coded", wide, {.name = std::string(name), .codings = {coding}}));
    mixed.codings.push_back(coding);
  }
  cases.push_back(ModelCase("experts", {"qwen3_moe", kExperts, 19}, mixed));
}

// Past a split of 512 keys, and with a window that lies across one.
void AddKvTypes(const Form& form, std::vector<Case>& cases) {
  constexpr std::string_view kNarrow = R"("hidden_size": 20, "intermediate_size": 9,)";
  const Recipe causal = {
      "qwen2", Cat(kNarrow, R"("num_attention_heads": 1, "num_hidden_layers": 1)"), 1050, 2};
  cases.push_back(ModelCase("long", causal, form));
  const Recipe sliding = {
      "gemma2", Cat(kNarrow, R"("sliding_window": 70, "num_hidden_layers": 1, "head_dim": 70,
                                "num_attention_heads": 1, "query_pre_attn_scalar": 30)"),
      560};
  cases.push_back(ModelCase("window", sliding, form));
}

}  // namespace

std::vector<Case> ModelCases() {
  const Form exact = {"f32"};
  std::vector<Case> cases;
  const Form usual = {"int16", DType::kBf16, Quantization::kInt16, DType::kScaled16};
  AddFamilies(exact, cases);
  AddFamilies(usual, cases);
  for (const Form& form :
       {exact, usual, Form{"int16-of-f16", DType::kF16, Quantization::kInt16, DType::kScaled16},
        Form{"int16-of-f32", DType::kF32, Quantization::kInt16, DType::kScaled16},
        Form{"f16", DType::kF16, Quantization::kNone, DType::kF16},
        Form{"bf16", DType::kBf16, Quantization::kNone, DType::kBf16},
        Form{"int8", DType::kBf16, Quantization::kInt8, DType::kInt8},
        Form{"int4", DType::kF16, Quantization::kInt4, DType::kF16}}) {
    AddWeightForms(form, cases);
  }
  for (const DType kv : {DType::kF32, DType::kF16, DType::kBf16, DType::kScaled16, DType::kInt8}) {
    AddKvTypes({.name = Cat("kv-", kernels::NameOf(kv)), .kv = kv}, cases);
  }
  AddCodings(cases);
  const Recipe long_text = {.family = "bert",
                            .keys = R"("hidden_size": 18, "intermediate_size": 9,
                                       "num_hidden_layers": 1, "num_attention_heads": 1)",
                            .length = 530,
                            .vectors = {.over = Over::kAll}};
  for (const Form& form : {exact, usual}) {
    cases.push_back(ModelCase("long-encoder", long_text, form));
    for (const char* family : {"qwen3_vl", "gemma3"}) {
      Recipe seeing = RecipeOf(family);
      seeing.picture = true;
      cases.push_back(ModelCase(Cat(family, "-picture"), seeing, form));
    }
  }
  return cases;
}

}  // namespace sardine::golden
