#include "server/metrics/key_metrics.h"

namespace sardine::metrics {
namespace {

const char* OutcomeLabel(service::Ending ending) {
  switch (ending) {
    case service::Ending::kCompleted:
      return "completed";
    case service::Ending::kRefused:
      return "refused";
    case service::Ending::kExpired:
      return "expired";
    case service::Ending::kAbandoned:
      return "abandoned";
    case service::Ending::kInterrupted:
      return "interrupted";
    case service::Ending::kFailed:
      break;
  }
  return "failed";
}

}  // namespace

KeyMetrics::KeyMetrics() { counts_[kOthers] = {}; }

// No name is ever dropped, so all the news of a request reaches the same counts.
KeyMetrics::Counts& KeyMetrics::CountsLocked(const std::string& key) {
  if (const auto found = counts_.find(key); found != counts_.end()) return found->second;
  return counts_.size() > kMaxNames ? counts_[kOthers] : counts_[key];
}

void KeyMetrics::OnArrive(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  ++CountsLocked(key).waiting;
}

void KeyMetrics::OnWaitOver(const std::string& key, double seconds, bool queued) {
  const std::scoped_lock lock(mutex_);
  Counts& counts = CountsLocked(key);
  --counts.waiting;
  if (!queued) return;
  ++counts.waits;
  counts.wait_seconds += seconds;
}

void KeyMetrics::OnWork(const std::string& key, int64_t prompt_tokens, int64_t new_tokens) {
  const std::scoped_lock lock(mutex_);
  Counts& counts = CountsLocked(key);
  counts.prompt_tokens += prompt_tokens;
  counts.new_tokens += new_tokens;
}

void KeyMetrics::OnEnd(const std::string& key, service::Ending ending) {
  const std::scoped_lock lock(mutex_);
  ++CountsLocked(key).endings[static_cast<size_t>(ending)];
}

void KeyMetrics::Write(const MetricsPage::Labels& labels, MetricsPage& page) const {
  std::unique_lock lock(mutex_);
  const std::map<std::string, Counts> all = counts_;
  lock.unlock();
  for (const auto& [name, counts] : all) {
    MetricsPage::Labels own = labels;
    own.push_back({"key_name", name});
    page.Gauge("sardine_key_requests_waiting", "Requests that have not yet been in a step.", own,
               static_cast<double>(counts.waiting));
    page.Summary("sardine_key_queue_time_seconds",
                 "From arrival to the first step, or to the end of a request that gave up first.",
                 own, counts.waits, counts.wait_seconds);
    page.Counter("sardine_key_prompt_tokens_total",
                 "Tokens of prompts and inputs, cached ones included.", own,
                 static_cast<double>(counts.prompt_tokens));
    page.Counter("sardine_key_generation_tokens_total", "Tokens that were drawn.", own,
                 static_cast<double>(counts.new_tokens));
    own.push_back({"outcome", ""});
    for (size_t ending = 0; ending < service::kEndings; ++ending) {
      own.back().value = OutcomeLabel(static_cast<service::Ending>(ending));
      page.Counter(
          "sardine_key_requests_total",
          "Requests for the model that were completed, refused (for want of room or "
          "time), expired (at their deadline), abandoned (the client left with nothing), "
          "interrupted (it left a stream that had begun) or failed (for any other reason).",
          own, static_cast<double>(counts.endings[ending]));
    }
  }
}

}  // namespace sardine::metrics
