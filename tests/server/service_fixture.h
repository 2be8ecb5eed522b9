#pragma once

#include <gtest/gtest.h>

#include <memory>

#include "server/service/service.h"
#include "tests/engine/text/tiny_tokenizer.h"
#include "tests/support/scripted_model.h"

namespace sardine {

// A service over a scripted model. Token ids below 256 are bytes, and 2 and 7 are EOS.
class ServiceFixture : public testing::Test {
 protected:
  static constexpr int32_t kVocabulary = 300;

  void TearDown() override { model_.Resume(); }

  void Start(ServiceOptions options = {}, int32_t context = 64) {
    facts_.config.vocabulary = kVocabulary;
    facts_.generation.eos_ids = {2, 7};
    facts_.memory.context = context;
    const EngineOptions engine = {{.pages = 4 * context / kPageTokens, .max_sequences = 4},
                                  /*batch_tokens=*/16,
                                  tokenizer_->size()};
    service_ = std::make_unique<Service>(
        ServedModel{"script", facts_, *tokenizer_, plans_, engine, model_.forward()},
        std::move(options));
  }

  bool Idle() const {
    const Load load = service_->GetLoad();
    return load.waiting + load.scheduler.running + load.scheduler.pages_in_use == 0;
  }

  std::unique_ptr<Tokenizer> tokenizer_ =
      TinyTokenizer::ByteLevel({"go S", "TO", "P now", "\xF0\x9F"}).Build();  // 256 to 259.
  ModelFacts facts_;
  PlanCache plans_;
  ScriptedModel model_;
  std::unique_ptr<Service> service_;
};

}  // namespace sardine
