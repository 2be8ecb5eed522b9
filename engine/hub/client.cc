#include "engine/hub/client.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "base/json.h"
#include "base/status.h"
#include "base/url.h"
#include "engine/hub/repo_id.h"

namespace sardine::hub {
namespace {

using Clock = std::chrono::steady_clock;

constexpr char kNoSuchFile[] = "the hub lists this file but does not serve it";

absl::StatusOr<Listing> ParseListing(std::string_view body) {
  Listing listing;
  const Json json = Json::Parse(body, "listing").value_or(Json());
  listing.commit = json["sha"].String().value_or("");
  const absl::Status names = json["siblings"].ForEach([&](const Json& entry) -> absl::Status {
    ASSIGN_OR_RETURN(std::string name, entry["rfilename"].String());
    listing.files.insert(std::move(name));
    return absl::OkStatus();
  });
  if (!IsSha1(listing.commit) || !json["siblings"].IsArray() || !names.ok()) {
    return Invalid("the hub's answer is not a commit with its files; check HF_ENDPOINT");
  }
  return listing;
}

// "abc" and W/"abc" give abc.
std::string BareEtag(std::string etag) {
  if (etag.starts_with("W/")) etag.erase(0, 2);
  std::erase(etag, '"');
  return etag;
}

}  // namespace

Client::Client(std::string repo, const HubOptions& options)
    : repo_(std::move(repo)), options_(options), endpoint_(options.endpoint), http_(options) {
  while (endpoint_.ends_with('/')) endpoint_.pop_back();
}

absl::StatusOr<Listing> Client::List(const std::string& revision) {
  absl::StatusOr<Listing> listing;
  RETURN_IF_ERROR(Retry(repo_, [&] {
    listing = ListOnce(revision, options_.timeout);
    return listing.status();
  }));
  return listing;
}

absl::StatusOr<Listing> Client::ListQuickly(const std::string& revision) {
  return ListOnce(revision, std::min(options_.timeout, options_.quick_timeout));
}

absl::StatusOr<Listing> Client::ListOnce(const std::string& revision,
                                         std::chrono::milliseconds timeout) {
  constexpr size_t kMaxBytes = 32 << 20;
  ASSIGN_OR_RETURN(const std::string encoded, PercentEncoded(revision));
  std::string body;
  const HttpRequest request = {
      .url = Cat(endpoint_, "/api/models/", repo_, "/revision/", encoded),
      .timeout = timeout,
      .on_body = [&](const HttpResponse&, std::string_view piece) {
        body += piece;
        return body.size() > kMaxBytes ? Invalid("the hub's listing is too long") : absl::Status();
      }};
  ASSIGN_OR_RETURN(const HttpResponse response, http_.Send(request));
  if (response.headers.error_code == "RevisionNotFound") {
    return absl::NotFoundError(Cat("the model has no revision ", Quote(revision)));
  }
  RETURN_IF_ERROR(Check(response, Cat("no such folder, and the hub has no such model",
                                      revision == "main" ? "" : " or revision")));
  ASSIGN_OR_RETURN(Listing listing, ParseListing(body));
  if (IsSha1(revision) && listing.commit != revision) {
    return Invalid("the hub answers for another commit");
  }
  return listing;
}

absl::StatusOr<BlobInfo> Client::Describe(const std::string& commit, const std::string& file) {
  absl::StatusOr<BlobInfo> info;
  RETURN_IF_ERROR(Retry(file, [&] {
    info = DescribeOnce(commit, file);
    return info.status();
  }));
  return info;
}

absl::StatusOr<BlobInfo> Client::DescribeOnce(const std::string& commit, const std::string& file) {
  // The hub describes a file in LFS on the redirect to it. The CDN's own ETag is not the hash.
  HubHeaders first;
  const auto follow = [&](const HttpResponse& redirect) {
    for (const auto header :
         {&HubHeaders::linked_etag, &HubHeaders::linked_size, &HubHeaders::repo_commit}) {
      if ((first.*header).empty()) first.*header = redirect.headers.*header;
    }
    return first.linked_etag.empty() || first.linked_size.empty();
  };
  ASSIGN_OR_RETURN(const std::string url, FileUrl(commit, file));
  ASSIGN_OR_RETURN(const HttpResponse response,
                   http_.Send({.url = url, .timeout = options_.timeout, .follow = follow}));
  if (follow(response) || response.status >= 400) RETURN_IF_ERROR(Check(response, kNoSuchFile));

  if (!first.repo_commit.empty() && first.repo_commit != commit) {
    return Invalid("the hub answers for another commit");
  }
  BlobInfo info = {
      .hash = BareEtag(first.linked_etag.empty() ? response.headers.etag : first.linked_etag)};
  if (!IsSha1(info.hash) && !IsSha256(info.hash)) return Invalid("the hub's ETag is not a hash");
  const std::string& size =
      first.linked_size.empty() ? response.headers.content_length : first.linked_size;
  if (!absl::SimpleAtoi(size, &info.size) || info.size < 0) {
    return Invalid("the hub does not give the file's size");
  }
  return info;
}

absl::Status Client::Download(const std::string& commit, const std::string& file,
                              const BlobInfo& info, const std::filesystem::path& path) {
  constexpr std::chrono::milliseconds kReportEvery(200);
  ASSIGN_OR_RETURN(const std::string url, FileUrl(commit, file));
  PartialBlob blob(path, info);
  RETURN_IF_ERROR(blob.Open());
  Clock::time_point reported;
  const auto report = [&] {
    reported = Clock::now();
    if (options_.progress) options_.progress({file, blob.done(), blob.total()});
  };
  const auto on_bytes = [&] {
    if (blob.done() < blob.total() && Clock::now() - reported >= kReportEvery) report();
  };
  // Each try starts at the hub again, since the CDN's signed address expires.
  const auto attempt = [&] { return DownloadOnce(url, blob, on_bytes); };

  report();
  const bool inherited = blob.done() > 0;
  absl::Status status = Retry(file, attempt, &blob);
  if (inherited && absl::IsDataLoss(status)) {
    if (options_.notice) options_.notice(Cat(file, ": the part on disk was bad; starting again"));
    status = Retry(file, attempt, &blob);
  }
  if (status.ok()) report();
  return status;
}

absl::Status Client::DownloadOnce(const std::string& url, PartialBlob& blob,
                                  absl::FunctionRef<void()> on_bytes) {
  if (blob.done() == blob.total()) return blob.Finish();
  const auto cannot_resume = [&]() -> absl::Status {
    RETURN_IF_ERROR(blob.Clear());
    return absl::UnavailableError("the server cannot resume the download");
  };
  bool started = false;
  const auto on_body = [&](const HttpResponse& response, std::string_view piece) -> absl::Status {
    if (!std::exchange(started, true)) {
      if (response.status != 206) {
        RETURN_IF_ERROR(blob.Clear());  // Range was ignored, and this is the whole file.
      } else if (!response.headers.content_range.starts_with(Cat("bytes ", blob.done(), "-"))) {
        return cannot_resume();
      }
    }
    RETURN_IF_ERROR(blob.Append(piece));
    on_bytes();
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(
      const HttpResponse response,
      http_.Send(
          {.url = url, .timeout = options_.timeout, .offset = blob.done(), .on_body = on_body}));
  if (response.status == 416) return cannot_resume();
  RETURN_IF_ERROR(Check(response, kNoSuchFile));
  if (blob.done() < blob.total()) return absl::UnavailableError("the download ended early");
  return blob.Finish();
}

absl::Status Client::ReadStart(const std::string& commit, const std::string& file, int64_t size,
                               std::string& start) {
  ASSIGN_OR_RETURN(const std::string url, FileUrl(commit, file));
  return Retry(file, [&]() -> absl::Status {
    bool started = false;
    const auto on_body = [&](const HttpResponse& response, std::string_view piece) {
      if (!std::exchange(started, true)) {
        const bool goes_on =
            response.headers.content_range.starts_with(Cat("bytes ", start.size(), "-"));
        if (!goes_on) start.clear();
        if (!goes_on && response.status == 206)
          return absl::UnavailableError("the server sends other bytes than those asked for");
      }
      start += piece;
      // A server that ignores the range is not listened to any further.
      return std::ssize(start) > size ? absl::CancelledError() : absl::OkStatus();
    };
    const absl::StatusOr<HttpResponse> response = http_.Send({.url = url,
                                                              .timeout = options_.timeout,
                                                              .offset = std::ssize(start),
                                                              .end = size,
                                                              .on_body = on_body});
    if (std::ssize(start) >= size) return absl::OkStatus();
    RETURN_IF_ERROR(response.ok() ? Check(*response, kNoSuchFile) : response.status());
    return absl::UnavailableError("the download ended early");
  });
}

absl::Status Client::Retry(const std::string& subject, absl::FunctionRef<absl::Status()> attempt,
                           const PartialBlob* blob) {
  // A long download may break many times and still get there. Asking for this much beyond its
  // furthest point keeps the number of tries bounded.
  constexpr int64_t kProgressBytes = 1 << 20;
  constexpr int kMaxDoublings = 6;
  int64_t furthest = blob == nullptr ? 0 : blob->done();
  for (int failures = 0;; ++failures) {
    asked_wait_ = {};
    absl::Status status = attempt();
    if (!absl::IsUnavailable(status)) return status;
    if (blob != nullptr && blob->done() >= furthest + kProgressBytes) {
      furthest = blob->done();
      failures = 0;
    }
    const std::string asked = asked_wait_.count() > 0
                                  ? Cat("; the hub asks for a wait of ", asked_wait_.count(), " s")
                                  : "";
    if (failures >= options_.retries || asked_wait_ > options_.longest_wait) {
      const bool kept = blob != nullptr && blob->done() > 0;
      return absl::UnavailableError(
          Cat(status.message(), asked,
              failures >= options_.retries
                  ? Cat("; gave up after ", failures, " retries")
                  : Cat(", and the limit is ", options_.longest_wait.count(), " s"),
              kept ? "; run again to resume" : ""));
    }
    if (options_.notice) {
      options_.notice(Cat(subject, ": ", status.message(), asked, "; retrying ",
                          asked.empty() ? "" : "after that ", "(", failures + 1, " of ",
                          options_.retries, ")"));
    }
    // The backoff comes on top, since the hub rounds to whole seconds.
    std::this_thread::sleep_for(asked_wait_ +
                                options_.first_backoff * (1 << std::min(failures, kMaxDoublings)));
  }
}

absl::StatusOr<std::string> Client::FileUrl(const std::string& commit,
                                            const std::string& file) const {
  ASSIGN_OR_RETURN(const std::string encoded, PercentEncoded(file));
  return Cat(endpoint_, "/", repo_, "/resolve/", commit, "/",
             absl::StrReplaceAll(encoded, {{"%2F", "/"}}));
}

absl::Status Client::Check(const HttpResponse& response, const std::string& missing) {
  if (response.ok()) return absl::OkStatus();
  asked_wait_ = response.wait;
  const int status = response.status;
  const std::string source = Cat("HTTP ", status, " from ", response.origin);
  const std::string advice =
      options_.token.empty() ? "set HF_TOKEN" : "check that HF_TOKEN is valid and has access";
  if (response.headers.error_code == "GatedRepo") {
    return absl::PermissionDeniedError(
        Cat("the model is gated (", source, "): accept its terms on its page, and ", advice));
  }
  // Without a token, the hub answers 401 for a misspelt name too, to keep private names secret.
  if (status == 401 || status == 403) {
    return absl::PermissionDeniedError(Cat("access refused (", source, "): check the name, and if ",
                                           "the model is private or gated, ", advice));
  }
  if (status == 404) {
    return absl::NotFoundError(Cat(missing, " (", source, "); if it is private, ", advice));
  }
  if (status == 429) {
    return absl::UnavailableError(
        Cat("too many requests (", source, "): try again in a few minutes",
            options_.token.empty() ? ", or set HF_TOKEN for a higher limit" : ""));
  }
  const bool passing = status == 408 || status >= 500;
  return passing ? absl::UnavailableError(source) : absl::UnknownError(source);
}

}  // namespace sardine::hub
