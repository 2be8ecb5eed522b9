// The requests of a run, and when they are sent. All of it is a pure function of the seed.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/bench/request.h"

namespace sardine::bench {

// A distribution of lengths, each from 1 to kMaxTokens.
struct Lengths {
  // N, uniform:MIN,MAX or lognormal:MU,SIGMA[,OFFSET[,MAX]]. The error goes on from a flag's name.
  static absl::StatusOr<Lengths> Parse(std::string_view text);

  int32_t min = 1;  // Of a lognormal one, the offset.
  int32_t max = 1;
  bool lognormal = false;
  double mu = 0;
  double sigma = 0;
};

// One line of a file.
struct FileRequest {
  Prompt prompt;
  int32_t max_tokens = 0;              // 0 if the line does not say.
  std::vector<std::string> documents;  // If it has any, the prompt is the query to rank them by.
};

struct Workload {
  uint32_t seed = 0;
  Api api = Api::kCompletions;  // A file's chats go to kChat whatever this says.
  int32_t batch = 1;            // Prompts in a request to embed or rank.
  Lengths output_tokens;

  std::vector<FileRequest> file;  // If it is empty, the rest describes random prompts.
  Lengths prompt_tokens;          // Besides the shared prefix.
  int32_t shared_prefix = 0;
  bool words = false;  // In place of token ids. Chats and rankings always have words.
  int32_t vocab = 0;  // Ids are below it, and not in its first tenth, where special ones often are.
  Lengths query_tokens;
};

// Gives `count` requests to `take`, until that fails. Every `run` has the same lengths in the same
// order, so that runs can be compared, and prompts that start differently, so that none finds
// another's in a prefix cache. Run 0 starts with a file's lines exactly as they are; any further
// pass over them has a few random tokens in front. A size past the limit is refused at once.
absl::Status MakeRequests(const Workload& workload, uint32_t run, int32_t count,
                          absl::FunctionRef<absl::Status(const Request&)> take);

// One of those, for a run whose count is not known beforehand.
Request NthRequest(const Workload& workload, uint32_t run, int32_t index);

// Requests of the same kind, with short outputs, that share no prompt with any run.
absl::Status MakeWarmUp(const Workload& workload, int32_t count,
                        absl::FunctionRef<absl::Status(const Request&)> take);

// Send times in seconds, from 0. The gaps follow a gamma distribution of shape `burstiness`, which
// at 1 makes a Poisson process, and are scaled so that their mean is exactly 1 / rate.
std::vector<double> MakeArrivals(uint32_t seed, int32_t count, double rate, double burstiness);

}  // namespace sardine::bench
