#include "server/cli/request_log.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "base/status.h"

namespace sardine::cli {
namespace {

std::string Heading(std::string_view request_id) {
  return Cat("request \"", absl::CEscape({request_id.data(), request_id.size()}), "\": ");
}

}  // namespace

void LoggedMetrics::OnComplete(std::string_view job, const std::string& request_id,
                               const service::GenerateSummary& summary) {
  metrics::ModelMetrics::OnComplete(job, request_id, summary);
  const std::string output =
      summary.completion_tokens == 0
          ? ""
          : absl::StrFormat("%d new, first after %.3f s, ", summary.completion_tokens,
                            summary.first_token_seconds);
  log_.Info(Cat(Heading(request_id), job,
                absl::StrFormat(", %d prompt tokens (%d cached), %sdone after %.3f s",
                                summary.prompt_tokens, summary.cached_tokens, output,
                                summary.total_seconds)),
            {{"request_id", request_id},
             {"model", model_},
             {"job", job},
             {"prompt_tokens", summary.prompt_tokens},
             {"cached_tokens", summary.cached_tokens},
             {"completion_tokens", summary.completion_tokens},
             {"queue_seconds", summary.queue_seconds},
             {"first_token_seconds", summary.first_token_seconds},
             {"total_seconds", summary.total_seconds}});
}

void LogFailure(const service::Outcome& outcome, const Log& log) {
  constexpr size_t kMaxRouteBytes = 128;
  log.Info(Cat(Heading(outcome.request_id), Quote(outcome.route), " ended with ", outcome.code),
           {{"request_id", outcome.request_id},
            {"protocol", outcome.protocol},
            {"route", outcome.route.substr(0, kMaxRouteBytes)},
            {"code", outcome.code}});
}

}  // namespace sardine::cli
