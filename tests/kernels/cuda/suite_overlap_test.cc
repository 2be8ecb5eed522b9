// Steps that overlap, whose tokens stay on the device, give the bits of each request alone.
#include <condition_variable>

#include "tests/engine/crowd.h"

namespace sardine::engine::crowd {
namespace {

// By their places in TroubledRequests.
constexpr RequestId kCancelled = 3;
constexpr RequestId kCannotDraw = 4;
constexpr RequestId kOverflows = 5;
constexpr RequestId kOtherVersion = 6;
constexpr RequestId kTroubled = 8;

std::vector<EngineRequest> TroubledRequests() {
  std::vector<EngineRequest> requests;
  for (const int length : {1, 15, 3, 4, 2, 6, 2, 40}) {
    const uint64_t seed = requests.size();
    std::mt19937 random(seed);
    EngineRequest request = {.choices = seed == 2 ? 2 : 1, .max_tokens = seed < 4 ? 14 : 2};
    for (int i = 0; i < length; ++i) request.prompt.push_back(random() % kTinyVocabulary);
    request.sampling = std::make_shared<kernels::SamplingParams>(
        kernels::SamplingParams{.temperature = seed == 0 ? 0.0F : 1.5F,
                                .repetition_penalty = seed == 1 ? 1.3F : 1,
                                .frequency_penalty = seed % 2 == 0 ? 1.5F : 0,
                                .seed = seed,
                                .top_logprobs = 5,
                                .processed_logprobs = true});
    requests.push_back(request);
  }
  requests[kCannotDraw].allowed = std::make_shared<kernels::TokenMask>(4);
  kernels::Inset inset = TinyInset({.start = 3, .rows = 1, .columns = 1}, 0);
  const auto vectors =
      std::make_shared<std::vector<float>>(kTinyInsetDepth * TinyConfig(0).hidden, INFINITY);
  inset.vectors = {vectors, vectors->data()};
  requests[kOverflows].insets = {inset};
  return requests;
}

// A step then looks its tokens up twice.
model::ModelConfig WithLayerInputs(model::ModelConfig config) {
  if (config.layers.size() != 2) return config;
  for (int i = 0; i < 2; ++i) config.layers[i].input = {5, i};
  return config;
}

struct Answers {
  std::map<std::pair<RequestId, int32_t>, std::vector<kernels::SampledToken>> tokens;
  std::map<RequestId, absl::Status> errors;
  int left_in_tokens = 0;  // Placeholders that reached the backend.
  int left_in_histories = 0;
};

// In a crowd, the later requests come one by one while the first ones are decoded.
class TroubledServer {
 public:
  TroubledServer(const Variant& variant, bool crowd)
      : crowd_(crowd),
        config_(WithLayerInputs(ConfigOf(variant))),
        limits_(Limits()),
        weights_(config_, limits_, *backend_, kernels::Quantization::kNone, {}, /*mixed=*/true),
        engine_({.scheduler = {.pages = limits_.kv_pages,
                               .max_sequences = crowd ? 16 : 1,
                               .prefix_cache = crowd,
                               .speculation = false,
                               .layout = limits_.layout},
                 .batch_tokens = limits_.batch_tokens,
                 .vocabulary = kTinyVocabulary,
                 .plan_ahead = crowd},
                {std::bind_front(&TroubledServer::Start, this),
                 [this](const kernels::Batch& batch) { return RunsAhead(batch); }},
                std::bind_front(&TroubledServer::Note, this)) {}

  Answers Serve() {
    for (RequestId id = 0; id < (crowd_ ? kCannotDraw : kTroubled); ++id) Submit(id);
    EXPECT_TRUE(Eventually([&] { return open_ <= 0 && engine_.Stats().pages_in_use == 0; }, 120));
    const std::scoped_lock lock(mutex_);
    return answers_;
  }

 private:
  model::ModelLimits Limits() const {
    cache::CacheLayout layout = CacheLayoutOf(config_, 2048);
    layout.state_blocks = model::Model::StateBlocks(config_, {}, *backend_);
    return {.batch_tokens = 48,
            .kv_pages = 40 + 32 * layout.state_blocks,
            .logit_rows = 3,  // So that a step's draws are in several groups.
            .layout = layout,
            .insets = true};
  }

  void Submit(RequestId id) {
    const uint64_t variant = id == kOtherVersion ? 1 : 2 * id;
    engine_.Submit(id, {requests_[id]}, {.variant = weights_.For(variant)});
  }

  bool RunsAhead(const kernels::Batch& batch) const {
    return crowd_ && backend_->RunsAhead() && OnlyVersion(batch).has_value();
  }

  kernels::PendingOutput Start(const kernels::Batch& batch, StepModel::Requests draws) {
    const auto forward = [](void* version, const kernels::Batch& part, StepModel::Requests own) {
      return static_cast<model::Model*>(version)->Forward(part, own);
    };
    if (!RunsAhead(batch)) return StepModel::Ended(ForwardByVersion(batch, draws, forward));
    auto* model = static_cast<model::Model*>(OnlyVersion(batch).value_or(nullptr));
    kernels::PendingOutput output = model->Start(batch, draws);
    const std::scoped_lock lock(mutex_);
    answers_.left_in_tokens += std::ranges::count_if(batch.tokens, kernels::IsPlaceholder);
    for (const kernels::SamplingRequest& draw : draws) {
      answers_.left_in_histories += std::ranges::count_if(draw.history, kernels::IsPlaceholder);
    }
    next_started_.notify_all();
    // It gives the next step a chance to start, however quick the device is.
    return [this, output, number = ++started_] {
      std::unique_lock own(mutex_);
      next_started_.wait_for(own, std::chrono::milliseconds(50), [&] { return started_ > number; });
      own.unlock();
      return output();
    };
  }

  void Note(const std::vector<Event>& events) {
    const std::scoped_lock lock(mutex_);
    for (const Event& event : events) {
      if (!event.status.ok()) {
        answers_.errors[event.request] = event.status;
        open_ -= requests_[event.request].choices;
        continue;
      }
      auto& tokens = answers_.tokens[{event.request, event.choice}];
      if (event.request == kCancelled && tokens.size() == 3) continue;
      tokens.push_back(event.sampled);
      const bool cancels = event.request == kCancelled && tokens.size() == 3;
      if (cancels) engine_.Cancel(kCancelled);
      if (cancels || event.finish != FinishReason::kNotYet) --open_;
      if (crowd_ && event.request == 0 && tokens.size() % 2 == 0 && next_ < kTroubled) {
        Submit(next_++);
      }
    }
  }

  const bool crowd_;
  const std::vector<EngineRequest> requests_ = TroubledRequests();
  const std::shared_ptr<kernels::Backend> backend_ = Maker().make(2);
  const model::ModelConfig config_;
  const model::ModelLimits limits_;
  const TinyVariants weights_;
  std::atomic<int> open_ = kTroubled + 1;  // Choices.

  std::mutex mutex_;  // Guards the members down to the engine.
  std::condition_variable next_started_;
  int started_ = 0;
  RequestId next_ = kCannotDraw;
  Answers answers_;

  Engine engine_;
};

class OverlappedSteps : public testing::TestWithParam<Variant> {};

TEST_P(OverlappedSteps, GiveEachRequestItsOwnBitsAmongCancellationsAndFailures) {
  const Answers alone = TroubledServer(GetParam(), /*crowd=*/false).Serve();
  ASSERT_EQ(alone.errors.size(), 2);
  EXPECT_NE(alone.errors.at(kCannotDraw).message().find("no token"), std::string::npos);
  EXPECT_NE(alone.errors.at(kOverflows).message().find("keys or values"), std::string::npos);
  EXPECT_EQ(alone.left_in_tokens, 0);

  const Answers got = TroubledServer(GetParam(), /*crowd=*/true).Serve();
  EXPECT_EQ(got.errors, alone.errors);
  EXPECT_TRUE(got.tokens == alone.tokens);
  EXPECT_GT(got.left_in_tokens, 0);
  EXPECT_GT(got.left_in_histories, 0);
}

INSTANTIATE_TEST_SUITE_P(, OverlappedSteps,
                         testing::Values(Variant{.window = 9, .mixed = true},
                                         Variant{.recurrent = true, .mixed = true},
                                         Variant{.experts = true, .mixed = true}));

}  // namespace
}  // namespace sardine::engine::crowd
