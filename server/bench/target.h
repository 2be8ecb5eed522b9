// A server, as the harness drives it: any number of requests at once, all from one thread.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "base/url.h"
#include "server/bench/request.h"

namespace sardine::bench {

class Target {
 public:
  virtual ~Target() = default;

  virtual std::string Model() const = 0;
  virtual std::string Encode(const Request& request) const = 0;

  // Starts a request, and does not wait. Both arguments must stay in place until it has ended.
  virtual void Send(const Body& body, Outcome& outcome) = 0;

  // Takes in what has come, and goes on until a request ends or the time is `until`. It may return
  // sooner. Gives the number of requests that ended.
  virtual int Wait(double until) = 0;

  // Cancels all that are in flight. They never end.
  virtual void Abandon() = 0;

  virtual double Now() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
  }
};

struct TargetOptions {
  RequestSettings settings;     // With no model, ChooseModel's is taken.
  Api api = Api::kCompletions;  // A file may mix chats into completions, but no other kinds.
  double timeout = 600;         // Seconds, for a whole request.
  std::string api_key;
  std::string ca_file;  // Empty for the system's certificates.
  std::string
      client_certificate;  // Empty for none, as is the next. All three are paths of PEM files.
  std::string client_key;
};

inline constexpr double kProbeSeconds = 10;

struct ListedModel {
  std::string name;
  std::vector<std::string> jobs;  // The one that it is made for comes first. Only Sardine says.
};

// As Sardine chooses for a request that names none: the first that is made for the job, or else the
// first that can do it, or else the first. Empty if there is none.
std::string ChooseModel(const std::vector<ListedModel>& models, Api api);

// Keeps a Sardine server from answering out of what an earlier command, or its other port, cached.
std::string FreshCacheSalt();

// Both ask the server for its model, so one that cannot be reached is an error here.
absl::StatusOr<std::unique_ptr<Target>> OpenHttpTarget(const Url& url,
                                                       const TargetOptions& options);
absl::StatusOr<std::unique_ptr<Target>> OpenGrpcTarget(const Url& url,
                                                       const TargetOptions& options);

}  // namespace sardine::bench
