// How many tokens to draft for each sequence, and from which source.
#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "engine/scheduler/acceptance_rate.h"
#include "engine/scheduler/ngram_drafter.h"
#include "engine/scheduler/step_cost.h"

namespace sardine::scheduler {

inline constexpr int32_t kLongestDraft = 15;

// What a draft model or a draft head has done for one sequence.
class ProposalRecord {
 public:
  double chance() const { return rate_.chance; }
  // The positions that it has computed.
  int32_t reached() const { return reached_; }

  // After each step that gave the sequence a token, and left it with `end` positions.
  void Note(int32_t proposed, int32_t accepted, int32_t end);

 private:
  static constexpr float kUsualChance = 0.7F;

  AcceptanceRate rate_ = {kUsualChance};
  int32_t reached_ = 0;
};

// The tokens that a sequence's constraint has offered. The text is forced, but a model may cut it
// into other tokens.
class ForcedText {
 public:
  void Offer(std::vector<int32_t> tokens, int32_t position) {
    tokens_ = std::move(tokens);
    position_ = position;
  }
  // None unless they were offered for that position.
  std::span<const int32_t> At(int32_t position) const {
    return std::span(tokens_).first(position == position_ ? tokens_.size() : 0);
  }
  double chance() const { return rate_.chance; }

  // `sequence` is its tokens so far. They show whether the offer was right, drafted or not.
  void Judge(std::span<const int32_t> sequence);

 private:
  std::vector<int32_t> tokens_;
  int32_t position_ = 0;
  AcceptanceRate rate_ = {0.9F};
};

// A sequence that is about to compute its last token.
struct Draft {
  const NgramDrafter* drafter = nullptr;
  int32_t position = 0;  // Of that token.
  int32_t most = 0;
  int32_t size = 0;
  // Unless it is 0, the tokens are to be a model's, and each is right with this chance.
  double proposal_chance = 0;
  int32_t behind = 0;  // The positions that this model must compute first.
  bool fixed = false;  // Whether the model proposes `most` tokens at any cost, if there is room.
  // Its first tokens, each right with `forced_chance`. Any more are the drafter's.
  std::span<const int32_t> forced;
  double forced_chance = 0;
};

// Sets the sizes, at most `room` in all, that promise the most tokens a second. They all stay 0 if
// that is too little to make up for not planning ahead. Returns their sum.
int32_t SizeDrafts(std::span<Draft> drafts, int32_t room, const StepCost& cost);

}  // namespace sardine::scheduler
