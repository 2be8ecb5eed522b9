#include "server/bench/target.h"

#include <algorithm>
#include <random>

#include "base/status.h"

namespace sardine::bench {

std::string ChooseModel(const std::vector<ListedModel>& models, Api api) {
  const std::string job = Generates(api) ? "generate" : api == Api::kRerank ? "rerank" : "embed";
  const auto best = std::ranges::max_element(models, {}, [&](const ListedModel& model) {
    const auto found = std::ranges::find(model.jobs, job);
    if (found == model.jobs.end()) return 0;
    return found == model.jobs.begin() ? 2 : 1;
  });
  return best == models.end() ? "" : best->name;
}

std::string FreshCacheSalt() {
  std::random_device device;
  return Cat("bench-", device(), "-", device());
}

}  // namespace sardine::bench
