// Whole models, from a config.json to logprobs, drawn tokens, embeddings and scores. No size is a
// multiple of a vector's.
#include <algorithm>
#include <numeric>

#include "engine/model/model.h"
#include "engine/model/random_weights.h"
#include "kernels/conditioning.h"
#include "kernels/random_codes.h"
#include "tests/arithmetic/case.h"
#include "tests/arithmetic/made_up.h"
#include "tests/arithmetic/recipes.h"

namespace sardine::golden {
namespace {

using kernels::Quantization;
using Over = model::VectorConfig::Over;

constexpr int kVocabulary = 211;
constexpr int kStepRows = 640;
constexpr int kChunk = 101;
constexpr int kSecondLength = 7;  // Each case also has a sequence this short.
constexpr int kDecodes = 3;

// How the numbers are held.
struct Form {
  std::string name;
  DType weights = DType::kF32;
  Quantization quantization = Quantization::kNone;
  DType kv = DType::kF32;
  std::vector<kernels::Coding> codings;  // If there are any, the weights are stored in them.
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
  ASSIGN_OR_RETURN(const model::ModelConfig config, ConfigOf(recipe));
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

void AddFamilies(const Form& form, std::vector<Case>& cases) {
  for (const model::Family* family : AllFamilies()) {
    cases.push_back(ModelCase(family->type, RecipeOf(family->type), form));
    if (!family->encoder) continue;
    cases.push_back(ModelCase(Cat(family->type, "-reranker"), RerankerOf(*family), form));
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
