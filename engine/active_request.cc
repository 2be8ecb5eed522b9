#include "engine/active_request.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace sardine::engine {
namespace {

// Two steps' worth to be in flight, and the rest to fill gaps from.
constexpr int64_t kWindowSteps = 4;

scheduler::SequenceSpec SpecOf(ChoiceId id, const ActiveRequest::Part& part, const Sender& sender) {
  const EngineRequest& request = part.request;
  const auto common = static_cast<int32_t>(request.prompt.size());
  scheduler::SequenceSpec spec = {
      .prompt = request.prompt,
      .max_new_tokens = request.max_tokens,
      .priority = request.priority,
      .first_scored = std::max(request.first_scored, id.choice == 0 ? 0 : common),
      .pooled = request.pooled,
      .scope = sender.cache_scope,
      .tenant = sender.tenant,
      .request = id.request,
      .takes_proposals = request.constraint == nullptr,
      .conditioning = part.conditioning};
  if (id.choice < std::ssize(request.expected)) spec.expected = request.expected[id.choice];
  if (request.inputs.empty()) return spec;
  const EngineInput& input = request.inputs[id.choice];
  spec.prompt.insert(spec.prompt.end(), input.tokens.begin(), input.tokens.end());
  spec.second_segment = input.second_segment;
  spec.group = id.request;
  spec.common = common;
  return spec;
}

int64_t InputTokens(const EngineRequest& request, int32_t choice) {
  return request.inputs.empty() ? 0 : std::ssize(request.inputs[choice].tokens);
}

int32_t CommonPages(std::span<const int32_t> a, std::span<const int32_t> b) {
  const auto common = std::ranges::mismatch(a, b).in1 - a.begin();
  return static_cast<int32_t>(common / kernels::kPageTokens);
}

}  // namespace

ActiveRequest::ActiveRequest(RequestId id, std::vector<EngineRequest> parts, Sender sender,
                             scheduler::Scheduler& scheduler, int32_t batch_tokens)
    : id_(id), sender_(std::move(sender)), scheduler_(scheduler), batch_tokens_(batch_tokens) {
  SARDINE_CHECK(!parts.empty() && parts.size() <= kMaxInputs);
  parts_.reserve(parts.size());
  for (EngineRequest& request : parts) {
    SARDINE_CHECK(request.choices >= 1 && request.choices <= kMaxInputs);
    SARDINE_CHECK(request.inputs.empty() || (std::ssize(request.inputs) == request.choices &&
                                             request.max_tokens == 0 && parts.size() == 1));
    auto conditioning = std::make_shared<kernels::Conditioning>(sender_.variant);
    conditioning->insets = std::exchange(request.insets, {});
    parts_.push_back({std::move(request), std::move(conditioning)});
  }
}

ActiveRequest::~ActiveRequest() {
  for (int32_t index = 0; index < opened_; ++index) {
    for (int32_t choice = 0; parts_[index].live > 0 && choice < parts_[index].added; ++choice) {
      scheduler_.Cancel(ChoiceId{id_, index, choice}.sequence());
    }
  }
}

admission::Workload ActiveRequest::Measure(const ActiveRequest* earlier) const {
  const EngineRequest& first = parts_[0].request;
  admission::Workload load = {.scored = first.first_scored != scheduler::kNowhere};
  std::span<const int32_t> before;
  if (earlier != nullptr && earlier->sender_.cache_scope == sender_.cache_scope &&
      earlier->sender_.variant.variant == sender_.variant.variant) {
    before = earlier->parts_.back().request.prompt;
  }
  for (const Part& part : parts_) {
    const EngineRequest& request = part.request;
    const auto length = static_cast<int32_t>(request.prompt.size());
    int32_t cached = 0;
    if (scheduler_.options().prefix_cache && length > 0) {
      // Equal tokens say nothing of pictures.
      if (const kernels::Inset* inset = part.conditioning->InsetFrom(0)) {
        before = before.first(std::min<size_t>(before.size(), inset->start));
      }
      cached = std::max(
          scheduler_.CachedPrefix(sender_.cache_scope, request.prompt, part.conditioning.get()),
          CommonPages(request.prompt, before) * kernels::kPageTokens);
      cached = std::min({cached, length - 1, request.first_scored - 1});
    }
    before = request.prompt;
    load.prompts += std::max<int64_t>(1, std::ssize(request.inputs));
    load.prompt_tokens += length;
    load.prompt_rows += length - cached;
    load.positions += length * std::max<int64_t>(1, std::ssize(request.inputs));
    for (const EngineInput& input : request.inputs) {
      load.prompt_tokens += std::ssize(input.tokens);
      load.prompt_rows += std::ssize(input.tokens);
      load.positions += std::ssize(input.tokens);
    }
    if (request.max_tokens == 0) continue;
    load.choices += request.choices;
    load.most_tokens = std::max(load.most_tokens, request.max_tokens);
  }
  if (load.choices == 0) return load;
  const bool may_stop = first.may_be_cut || !first.sampling->stop_ids.empty();
  load.least_tokens = may_stop ? std::max(1, first.min_tokens) : load.most_tokens;
  return load;
}

void ActiveRequest::NoteStep(Clock::time_point now) {
  if (started_) return;
  started_ = now;
  if (sender_.on_start) sender_.on_start(now);
}

int32_t ActiveRequest::NoteComputed(ChoiceId id, int32_t position) {
  Part& part = parts_[id.part];
  const auto length = static_cast<int32_t>(part.request.prompt.size());
  const bool ended = !scheduler_.Contains(id.sequence());
  const bool readies = !part.prompt_ready && (ended || position >= length);
  if (readies) {
    part.prompt_ready = true;
    AddChoices(id.part);
  }
  if (part.request.inputs.empty()) return readies ? length : 0;
  if (!ended) return 0;
  return static_cast<int32_t>(InputTokens(part.request, id.choice)) + (id.choice == 0 ? length : 0);
}

void ActiveRequest::EndChoice(ChoiceId id) {
  scheduler_.Cancel(id.sequence());
  Part& part = parts_[id.part];
  --part.live;
  part.live_tokens -= InputTokens(part.request, id.choice);
  --open_choices_;
  open_tokens_ -= std::ssize(part.request.prompt);
  if (!part.points.empty()) part.points[id.choice] = nullptr;
  AddChoices(id.part);
  OpenParts();
}

void ActiveRequest::OpenParts() {
  const int64_t most = 2 * int64_t{scheduler_.options().max_sequences};
  while (opened_ < std::ssize(parts_) && open_choices_ < most && open_tokens_ < kMaxCopiedTokens) {
    Part& part = parts_[opened_];
    const EngineRequest& request = part.request;
    part.prompt_ready = !request.inputs.empty() && request.prompt.size() <= kernels::kPageTokens;
    part.scoring = request.scoring;
    if (request.first_scored != scheduler::kNowhere && part.scoring == nullptr) {
      part.scoring = std::make_shared<kernels::SamplingParams>(kernels::SamplingParams{
          .temperature = 0, .top_logprobs = request.sampling->top_logprobs});
    }
    if (request.constraint != nullptr) part.points.assign(request.choices, request.constraint);
    open_choices_ += request.choices;
    open_tokens_ += request.choices * std::ssize(request.prompt);
    AddChoices(opened_++);
  }
}

// The first choice goes alone until the prompt's pages are there for the others to find.
bool ActiveRequest::MayAddChoice(const Part& part) const {
  const EngineRequest& request = part.request;
  if (part.added == request.choices) return false;
  if (part.live == 0) return true;
  if (!part.prompt_ready) return false;
  return request.inputs.empty() || (part.live < kWindowSteps * scheduler_.options().max_sequences &&
                                    part.live_tokens < kWindowSteps * batch_tokens_ &&
                                    part.live * std::ssize(request.prompt) < kMaxCopiedTokens);
}

void ActiveRequest::AddChoices(int32_t index) {
  for (Part& part = parts_[index]; MayAddChoice(part); ++part.added, ++part.live) {
    const ChoiceId id = {id_, index, part.added};
    scheduler_.Add(id.sequence(), SpecOf(id, part, sender_));
    part.live_tokens += InputTokens(part.request, part.added);
  }
}

}  // namespace sardine::engine
