// A real runtime whose weights and adapters change while its engine runs.
#include <gtest/gtest.h>

#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <thread>

#include "base/json_writer.h"
#include "engine/runtime.h"
#include "kernels/synthetic.h"
#include "tests/engine/text/tiny_tokenizer.h"
#include "tests/support/eventually.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_dir.h"

namespace sardine::engine {
namespace {

using Shapes = std::map<std::string, std::vector<int64_t>>;
using Tokens = std::vector<int32_t>;

std::string RandomSafetensors(const Shapes& shapes, uint64_t seed) {
  JsonWriter header;
  header.BeginObject();
  std::string data;
  for (const auto& [name, shape] : shapes) {
    const std::vector<float> values =
        kernels::RandomFloats(shape[0] * (shape.size() > 1 ? shape[1] : 1), seed += 1000);
    header.Key(name).BeginObject().Key("dtype").String("F32").Key("shape").BeginArray();
    for (const int64_t size : shape) header.Int(size);
    header.EndArray().Key("data_offsets").BeginArray().Int(std::ssize(data));
    data.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
    header.Int(std::ssize(data)).EndArray().EndObject();
  }
  const std::string text = header.EndObject().Take();
  const uint64_t size = text.size();
  return Cat(std::string_view(reinterpret_cast<const char*>(&size), sizeof(size)), text, data);
}

class LiveWeightsTest : public testing::Test {
 protected:
  LiveWeightsTest() {
    for (const int seed : {0, 1, 2}) WriteModel(Cat("v", seed), seed);
    for (const int seed : {0, 1}) {
      const std::string module = "base_model.model.model.layers.0.self_attn.v_proj.lora_";
      folder_.Write(Cat("a", seed, "/adapter_config.json"), R"({"r": 2})");
      folder_.Write(Cat("a", seed, "/adapter_model.safetensors"),
                    RandomSafetensors(
                        {{module + "A.weight", {2, 16}}, {module + "B.weight", {16, 2}}}, seed));
    }
  }

  void WriteModel(const std::string& name, uint64_t seed, std::string_view more_keys = "") {
    Shapes shapes = {{"model.embed_tokens.weight", {256, 16}}, {"lm_head.weight", {256, 16}}};
    for (const char* module : {"self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o",
                               "mlp.gate", "mlp.up", "mlp.down"}) {
      shapes[Cat("model.layers.0.", module, "_proj.weight")] = {16, 16};
    }
    for (const char* norm :
         {"norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"}) {
      shapes[Cat("model.", norm, ".weight")] = {16};
    }
    folder_.Write(name + "/model.safetensors", RandomSafetensors(shapes, seed));
    folder_.Write(name + "/tokenizer.json", text::TinyTokenizer::ByteLevel().ToJson());
    folder_.Write(name + "/config.json", Cat("{", more_keys, R"("model_type": "llama",
        "vocab_size": 256, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1,
        "num_attention_heads": 2})"));
  }

  std::filesystem::path PathOf(const std::string& name) const { return folder_.path() / name; }

  // With so many bytes beyond its plan.
  void Start(const std::string& name, int64_t more_bytes = 1 << 30) {
    engine_.reset();
    RuntimeOptions options = {.compute = {.device = Device::kCpu, .host_bytes = 1 << 30},
                              .batch_tokens = 32,
                              .kv_tokens = 1024};
    options.take_turn = [this](const std::function<void()>& work) {
      const std::scoped_lock lock(device_);
      work();
    };
    for (int round = 0; round < 2; ++round) {
      runtime_ = Runtime::Open(PathOf(name), options, plans_).value();
      SARDINE_CHECK(Runtime::Load({{runtime_.get()}}, {{name}}).ok());
      options.compute.host_bytes = runtime_->info().memory.Bytes() + more_bytes;
    }
    const auto forward = [this](const kernels::Batch& batch,
                                std::span<const kernels::SamplingRequest> requests) {
      const std::scoped_lock lock(device_);
      return runtime_->step_model().start(batch, requests)();
    };
    engine_ = std::make_unique<Engine>(runtime_->engine_options(), forward,
                                       std::bind_front(&LiveWeightsTest::Take, this));
  }

  void Take(const std::vector<Event>& events) {
    const std::scoped_lock lock(mutex_);
    for (const Event& event : events) {
      EXPECT_TRUE(event.status.ok()) << event.status;
      auto& [tokens, done] = open_.at(event.request);
      tokens.push_back(event.sampled.token);
      if (event.finish != FinishReason::kNotYet || !event.status.ok()) done.set_value(tokens);
    }
  }

  // Its prompt fills a page, so a prefix that outlived its weights would show.
  Tokens Ask(const Variant& variant) {
    std::unique_lock lock(mutex_);
    const RequestId id = open_.size();
    std::future<Tokens> answer = open_[id].second.get_future();
    lock.unlock();
    const EngineRequest request = {
        .prompt = {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18},
        .sampling = std::make_shared<kernels::SamplingParams>(),
        .max_tokens = 12};
    engine_->Submit(id, {request}, {.variant = variant.conditioning});
    return answer.get();
  }

  LiveWeights& weights() { return *runtime_->weights(); }
  // The fingerprint, and the answer.
  std::pair<std::string, Tokens> Ask(std::string_view adapter = "") {
    const std::shared_ptr<const Variant> variant = weights().Current(adapter).value();
    return {variant->fingerprint, Ask(*variant)};
  }
  absl::Status Replace(const std::string& name, const std::function<void()>& on_drain = [] {}) {
    return weights().Replace(PathOf(name), name, [&] {
      ++drains_;
      on_drain();
    });
  }

  const TempDir folder_;
  kernels::plan::PlanCache plans_;
  std::mutex device_;
  std::mutex mutex_;
  std::map<RequestId, std::pair<Tokens, std::promise<Tokens>>> open_;
  int drains_ = 0;
  std::unique_ptr<Runtime> runtime_;
  std::unique_ptr<Engine> engine_;
};

TEST_F(LiveWeightsTest, UnderLoadEachAnswerIsThatOfAFreshRuntimeWithItsFingerprint) {
  std::map<std::string, Tokens> alone;
  for (const char* version : {"v2", "v1", "v0"}) {
    Start(version);
    alone.insert(Ask());
    for (const char* adapter : {"a0", "a1"}) {
      ASSERT_TRUE(weights().LoadAdapter("a", PathOf(adapter), /*replace=*/true).ok());
      alone.insert(Ask("a"));
    }
  }
  std::set<Tokens> answers;
  for (const auto& [fingerprint, tokens] : alone) answers.insert(tokens);
  ASSERT_EQ(answers.size(), 9);

  std::atomic<int> answered = 0;
  std::vector<std::jthread> clients;
  for (const char* adapter : {"", "a", "", "a"}) {
    clients.emplace_back([&, adapter](const std::stop_token& stop) {
      for (; !stop.stop_requested(); ++answered) {
        const auto [fingerprint, tokens] = Ask(adapter);
        EXPECT_EQ(tokens, alone.at(fingerprint));
      }
    });
  }
  for (int round = 1; round <= 20; ++round) {
    EXPECT_TRUE(Replace(Cat("v", round % 3)).ok());
    EXPECT_TRUE(weights().LoadAdapter("a", PathOf(Cat("a", round % 2)), /*replace=*/true).ok());
    EXPECT_TRUE(Eventually([&, before = answered.load()] { return answered > before; }));
  }
  EXPECT_EQ(drains_, 0);
  EXPECT_EQ(weights().Status().replacements, 20);
}

TEST_F(LiveWeightsTest, WhatARequestHoldsOutlastsItsReplacement) {
  Start("v0");
  ASSERT_TRUE(weights().LoadAdapter("a", PathOf("a0"), /*replace=*/false).ok());
  EXPECT_TRUE(absl::IsAlreadyExists(weights().LoadAdapter("a", PathOf("a1"), /*replace=*/false)));
  const std::shared_ptr<const Variant> held = weights().Current("a").value();
  const Tokens before = Ask(*held);
  ASSERT_TRUE(weights().UnloadAdapter("a").ok());
  ASSERT_TRUE(Replace("v1").ok());
  EXPECT_TRUE(absl::IsNotFound(weights().Current("a").status()));
  EXPECT_NE(Ask().second, before);
  EXPECT_EQ(Ask(*held), before);
}

TEST_F(LiveWeightsTest, WithNoRoomForTwoCopiesItDrainsAndComesBackFromAFailure) {
  Start("v1");
  const auto second = Ask();
  Start("v0", /*more_bytes=*/0);
  const auto first = Ask();
  EXPECT_TRUE(absl::IsResourceExhausted(weights().LoadAdapter("a", PathOf("a0"), false)));

  const auto spoil = [&](const std::string& name) {
    folder_.Write(name + "/model.safetensors", "x");
  };
  EXPECT_FALSE(Replace("v2", [&] { spoil("v2"); }).ok());
  EXPECT_EQ(Ask(), first);
  EXPECT_FALSE(Replace("v2").ok());
  EXPECT_EQ(drains_, 1);
  ASSERT_TRUE(Replace("v1").ok());
  EXPECT_EQ(Ask(), second);

  WriteModel("v1", 7);  // So there is no way back.
  EXPECT_THAT(Replace("v0", [&] { spoil("v0"); }).ToString(), testing::HasSubstr("now asleep"));
  EXPECT_TRUE(absl::IsUnavailable(weights().Current("").status()));
  WriteModel("v0", 0);
  ASSERT_TRUE(Replace("v0").ok());
  EXPECT_EQ(Ask(), first);
}

TEST_F(LiveWeightsTest, AnotherModelIsRefusedAndOneWithNoTokenizerIsNot) {
  Start("v0");
  const auto first = Ask();
  for (const auto& [keys, words] : {std::pair(R"("rope_theta": 77,)", "in its RoPE"),
                                    {R"("rms_norm_eps": 0.1,)", "in its norms"},
                                    {R"("hidden_act": "gelu",)", "in its layers"},
                                    {R"("eos_token_id": 9,)", "in its eos_token_id"}}) {
    WriteModel("other", 1, keys);
    EXPECT_THAT(Replace("other").ToString(), testing::HasSubstr(words));
  }
  folder_.Write("v1/tokenizer.json", text::TinyTokenizer::ByteLevel({"more"}).ToJson());
  EXPECT_THAT(Replace("v1").ToString(), testing::HasSubstr("its tokenizer has 257 tokens"));
  EXPECT_EQ(Ask(), first);

  WriteModel("other", 0, R"("rope_parameters": {"rope_type": "default", "rope_theta": 1e4},)");
  std::filesystem::remove(PathOf("other/tokenizer.json"));
  ASSERT_TRUE(Replace("other").ok());
  EXPECT_EQ(Ask().second, first.second);
}

TEST_F(LiveWeightsTest, ItWakesInEitherOrderWithItsAdapters) {
  Start("v0");
  ASSERT_TRUE(weights().LoadAdapter("a", PathOf("a0"), /*replace=*/false).ok());
  const auto first = Ask("a");
  for (const auto& [level, weights_first] : {std::pair(1, true), {2, true}, {2, false}}) {
    std::promise<void> cleared;
    engine_->ClearPrefixCache([&] { cleared.set_value(); });
    cleared.get_future().wait();
    ASSERT_TRUE(weights().Sleep(level).ok());
    EXPECT_EQ(weights().Status().has_weights, level == 1);
    ASSERT_TRUE(weights().Wake(weights_first, !weights_first).ok());
    EXPECT_TRUE(absl::IsUnavailable(weights().Current("a").status()));
    ASSERT_TRUE(weights().Wake(/*weights=*/true, /*cache=*/true).ok());
    EXPECT_EQ(Ask("a"), first);
  }
}

TEST_F(LiveWeightsTest, WeightsThatHaveDivergedAreNeitherTakenNorWokenTo) {
  Start("v0");
  const auto first = Ask();
  std::string file = ReadFile(PathOf("v0/model.safetensors"), 1 << 20).value();
  folder_.Write("v0/model.safetensors", file.replace(file.size() - 4, 4, 4, '\xFF'));
  EXPECT_THAT(Replace("v0").ToString(), testing::HasSubstr("not finite"));
  EXPECT_EQ(Ask(), first);
  ASSERT_TRUE(weights().Sleep(2).ok());
  EXPECT_THAT(weights().Wake(true, true).ToString(), testing::HasSubstr("not finite"));
  EXPECT_FALSE(weights().Status().has_weights);
}

}  // namespace
}  // namespace sardine::engine
