// The perplexity of a model under each way of rounding it, and the mean KL divergence from the
// model as stored, over the whole vocabulary. perplexity.py runs it.
//
// Usage: perplexity MODEL WINDOW [WEIGHTS/CACHE | COPY]... < token ids
//
// The ids are cut into windows. The tokens after each window's middle are scored, as llama.cpp's
// llama-perplexity has it. A line of JSON is printed for each setting, such as int8/int8,
// and for each quantized copy of the model, such as a GGUF file.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <iterator>
#include <numeric>

#include "absl/strings/numbers.h"
#include "base/integers.h"
#include "base/json_writer.h"
#include "base/status.h"
#include "engine/model/model.h"
#include "engine/model/weight_survey.h"
#include "engine/model_source.h"
#include "kernels/cpu/cpu_backend.h"

namespace sardine {
namespace {

struct Subject {
  std::string setting;
  std::unique_ptr<kernels::Backend> backend;
  std::unique_ptr<model::Model> model;
  int64_t weight_bytes = 0;
  double surprise = 0;  // These two are sums over the scored tokens.
  double divergence = 0;
};

absl::StatusOr<std::pair<kernels::Quantization, DType>> ParseSetting(const std::string& setting) {
  for (const auto weights : {kernels::Quantization::kInt16, kernels::Quantization::kInt8,
                             kernels::Quantization::kInt4}) {
    for (const DType cache : {DType::kScaled16, DType::kInt8}) {
      if (setting == Cat(kernels::NameOf(weights), "/", kernels::NameOf(cache)))
        return std::pair(weights, cache);
    }
  }
  return Invalid(Quote(setting), " is no setting");
}

class Comparison {
 public:
  Comparison(std::filesystem::path base, model::ModelConfig config, int window)
      : base_(std::move(base)), config_(std::move(config)), window_(window) {}

  // A setting of the base model, or the path of a quantized copy of it. The first is the one that
  // the others are compared with.
  absl::Status Add(const std::string& setting) {
    const bool is_copy = Exists(setting);
    ASSIGN_OR_RETURN(const auto types, ParseSetting(is_copy ? "int16/scaled16" : setting));
    ASSIGN_OR_RETURN(const std::unique_ptr<engine::ModelSource> source,
                     engine::ModelSource::Open(is_copy ? std::filesystem::path(setting) : base_));
    if (source->config.vocabulary != config_.vocabulary) {
      return Invalid(setting, " has another vocabulary");
    }
    Subject& subject = subjects_.emplace_back();
    subject.setting = setting;
    subject.backend = std::make_unique<kernels::cpu::CpuBackend>(kernels_, pool_, plans_);
    model::CountingStore store(subject.backend.get());
    ASSIGN_OR_RETURN(
        model::ModelWeights weights,
        model::LoadWeights(source->config, window_, *source->checkpoint, store, types.first));
    subject.weight_bytes = store.bytes();
    const model::ModelLimits limits = {.batch_tokens = window_,
                                       .kv_pages = CeilDiv(window_, kernels::kPageTokens),
                                       .kv_dtype = types.second,
                                       .logit_rows = window_ / 2};
    ASSIGN_OR_RETURN(subject.model, model::Model::Create(source->config, std::move(weights), limits,
                                                         *subject.backend));
    return absl::OkStatus();
  }

  absl::Status Score(std::span<const int32_t> tokens) {
    std::vector<int32_t> pages(CeilDiv(window_, kernels::kPageTokens));
    std::iota(pages.begin(), pages.end(), 0);
    kernels::Batch batch;
    batch.Append(tokens.first(window_ - 1), 0, pages);
    for (int row = window_ / 2; row < batch.rows(); ++row) batch.output_rows.push_back(row);
    const int rows = static_cast<int>(batch.output_rows.size());
    const auto greedy =
        std::make_shared<kernels::SamplingParams>(kernels::SamplingParams{.temperature = 0});
    const std::vector<kernels::SamplingRequest> requests(
        rows, {.params = greedy, .vocabulary = config_.vocabulary});
    for (Subject& subject : subjects_)
      RETURN_IF_ERROR(subject.model->Forward(batch, requests).status());

    std::vector<float> base_weights(config_.vocabulary);
    std::vector<float> weights(config_.vocabulary);
    for (int row = 0; row < rows; ++row) {
      const float* base = subjects_.front().model->logits()[row];
      const auto [base_shift, base_total] = Exponentials(base, base_weights);
      for (Subject& subject : subjects_) {
        const float* logits = subject.model->logits()[row];
        const auto [shift, total] = Exponentials(logits, weights);
        const double normalizer = shift + std::log(total);
        double gap = 0;
        for (int i = 0; i < config_.vocabulary; ++i) gap += base_weights[i] * (base[i] - logits[i]);
        subject.divergence += gap / base_total + normalizer - (base_shift + std::log(base_total));
        subject.surprise += normalizer - logits[tokens[batch.output_rows[row] + 1]];
      }
    }
    scored_ += rows;
    return absl::OkStatus();
  }

  void Print() const {
    for (const Subject& subject : subjects_) {
      std::puts(Cat(R"({"setting": )", JsonWriter().String(subject.setting).Take(),
                    R"(, "bytes": )", subject.weight_bytes, R"(, "tokens": )", scored_,
                    R"(, "perplexity": )", std::exp(subject.surprise / scored_), R"(, "kl": )",
                    subject.divergence / scored_, "}")
                    .c_str());
    }
  }

 private:
  // Makes out = exp(logits - shift), and returns the shift and the sum.
  std::pair<float, double> Exponentials(const float* logits, std::vector<float>& out) const {
    const std::span row(logits, out.size());
    const float shift = kernels_.max(row);
    return {shift, kernels_.exp_sum(row, shift, 1, out.data())};
  }

  const std::filesystem::path base_;
  const model::ModelConfig config_;
  const int window_;
  const kernels::cpu::KernelSet kernels_ = kernels::cpu::SupportedKernelSets().front();
  ThreadPool pool_{AllowedCores()};
  kernels::plan::PlanCache plans_;
  std::vector<Subject> subjects_;
  int scored_ = 0;
};

absl::Status Run(const std::vector<std::string>& arguments) {
  int window = 0;
  if (arguments.size() < 3 || !absl::SimpleAtoi(arguments[1], &window) || window < 4) {
    return Invalid("usage: perplexity MODEL WINDOW [WEIGHTS/CACHE | COPY]... < token ids");
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<engine::ModelSource> base,
                   engine::ModelSource::Open(arguments[0]));
  const model::ModelConfig& config = base->config;
  if (!config.generates() || window > config.context) {
    return Invalid("the model cannot score a window of ", window, " tokens");
  }
  const std::vector<int32_t> tokens(std::istream_iterator<int32_t>(std::cin), {});
  const auto known = [&](int32_t id) { return id >= 0 && id < config.vocabulary; };
  if (!std::cin.eof() || std::ssize(tokens) < window || !std::ranges::all_of(tokens, known)) {
    return Invalid("the input must be at least ", window, " ids below ", config.vocabulary);
  }
  Comparison comparison(arguments[0], config, window);
  RETURN_IF_ERROR(comparison.Add("int16/scaled16"));
  for (size_t i = 2; i < arguments.size(); ++i) RETURN_IF_ERROR(comparison.Add(arguments[i]));
  for (size_t first = 0; first + window <= tokens.size(); first += window) {
    RETURN_IF_ERROR(comparison.Score(std::span(tokens).subspan(first, window)));
  }
  comparison.Print();
  return absl::OkStatus();
}

}  // namespace
}  // namespace sardine

int main(int argc, char** argv) {
  const absl::Status status = sardine::Run({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
