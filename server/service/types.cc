#include "server/service/types.h"

#include <algorithm>
#include <iterator>

namespace sardine::service {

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
  }
  if (later.echo) echo = std::move(later.echo);
  seed = later.seed;
  has_logprobs = later.has_logprobs;
  summary = later.summary;
}

int64_t GenerateDelta::Bytes() const {
  size_t bytes = 0;
  for (const ChoiceDelta& choice : choices) {
    bytes += choice.parts.text.size() + choice.parts.reasoning.size();
    for (const tools::CallDelta& call : choice.parts.calls)
      bytes += sizeof(call) + call.arguments.size();
    for (const kernels::SampledToken& token : choice.tokens) {
      bytes += sizeof(token) + token.top.size() * sizeof(kernels::TokenLogprob);
    }
  }
  return static_cast<int64_t>(bytes);
}

}  // namespace sardine::service
