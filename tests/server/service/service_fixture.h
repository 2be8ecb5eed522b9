#pragma once

#include <gtest/gtest.h>

#include <memory>

#include "server/service/clear_caches_job.h"
#include "server/service/embed_job.h"
#include "server/service/generate_job.h"
#include "server/service/rerank_job.h"
#include "server/service/score_job.h"
#include "server/service/server_state.h"
#include "server/service/service.h"
#include "server/service/tokenize_job.h"
#include "tests/engine/text/tiny_tokenizer.h"
#include "tests/support/scripted_model.h"

namespace sardine::service {

// A service over a scripted model. Token ids below 256 are bytes, and 2 and 7 are EOS.
class ServiceFixture : public testing::Test {
 protected:
  static constexpr int32_t kVocabulary = 300;

  void TearDown() override { model_.Resume(); }

  void Start(ServiceOptions options = {}, int32_t context = 64) {
    info_.config.vocabulary = kVocabulary;
    info_.vectors.dimensions = 3;
    info_.vectors.max_tokens = context;
    info_.generation.eos_ids = {2, 7};
    info_.memory.context = context;
    const bool encoder = info_.config.encoder;
    engine::EngineOptions engine = {{.pages = encoder ? 0 : 4 * context / kernels::kPageTokens,
                                     .max_sequences = 4,
                                     .prefix_cache = prefix_cache_,
                                     .speculation = speculation_},
                                    /*batch_tokens=*/encoder ? context : 16,
                                    tokenizer_->size()};
    engine.cost = scheduler::StepCost({.step = 1});  // Drafts always pay.
    service_ = std::make_unique<Service>(ServedModel{"script", info_, *tokenizer_, plans_, engine,
                                                     model_.forward(), chat_.get(), live_weights_},
                                         std::move(options));
  }

  bool Idle() const {
    const Load load = service_->GetLoad();
    return load.waiting + load.scheduler.running + load.scheduler.pages_in_use == 0;
  }

  std::unique_ptr<text::Tokenizer> tokenizer_ =
      text::TinyTokenizer::ByteLevel({"go S", "TO", "P now", "\xF0\x9F"}).Build();  // 256 to 259.
  std::unique_ptr<chat::ChatTemplate> chat_;
  engine::ModelInfo info_;
  engine::LiveWeights* live_weights_ = nullptr;
  bool prefix_cache_ = true;
  bool speculation_ = false;
  kernels::plan::PlanCache plans_;
  ScriptedModel model_;
  std::unique_ptr<Service> service_;
  net::ApiKeys keys_;
  net::ApiKeys admin_keys_;
  ServerState state_{Authenticator(keys_, &admin_keys_)};  // For a protocol's tests to open.
};

}  // namespace sardine::service
