#include "server/service/types.h"

#include <algorithm>
#include <iterator>

namespace sardine::service {
namespace {

int64_t BytesOf(const std::vector<kernels::SampledToken>& tokens) {
  int64_t bytes = 0;
  for (const kernels::SampledToken& token : tokens) bytes += TokenBytes(std::ssize(token.top));
  return bytes;
}

}  // namespace

int64_t Echo::Bytes() const { return std::ssize(text) + BytesOf(tokens); }

int64_t PromptReport::Bytes() const {
  return std::ssize(ids) * int64_t{sizeof(int32_t)} + BytesOf(scored);
}

void GenerateDelta::Append(GenerateDelta later) {
  for (ChoiceDelta& choice : later.choices) {
    const auto place =
        std::partition_point(choices.begin(), choices.end(),
                             [&](const ChoiceDelta& c) { return c.index < choice.index; });
    if (place == choices.end() || place->index != choice.index) {
      choices.insert(place, std::move(choice));
      continue;
    }
    place->parts.Append(std::move(choice.parts));
    std::move(choice.tokens.begin(), choice.tokens.end(), std::back_inserter(place->tokens));
    place->finish = choice.finish;
    place->called = choice.called;
    place->stop = std::move(choice.stop);
  }
  seed = later.seed;
  prompt_tokens = later.prompt_tokens;
  has_logprobs = later.has_logprobs;
  summary = later.summary;
}

int64_t GenerateDelta::Bytes() const {
  int64_t bytes = 0;
  for (const ChoiceDelta& choice : choices) {
    bytes += std::ssize(choice.parts.text) + std::ssize(choice.parts.reasoning);
    for (const tools::CallDelta& call : choice.parts.calls) {
      bytes += int64_t{sizeof(call)} + std::ssize(call.arguments);
    }
    bytes += BytesOf(choice.tokens) + (choice.echo != nullptr ? choice.echo->Bytes() : 0);
    if (choice.prompt != nullptr) bytes += choice.prompt->Bytes();
  }
  return bytes;
}

}  // namespace sardine::service
