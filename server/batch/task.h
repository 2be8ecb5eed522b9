// From a line of a batch's input to a request of the HTTP API, and from its reply to a line.
#pragma once

#include <optional>
#include <string>

#include "server/batch/line_reader.h"
#include "server/http/http_error.h"
#include "server/service/recorder.h"

namespace sardine::batch {

inline constexpr size_t kMaxTaskBytes = 16 << 20;

struct Task {
  std::string id;
  int64_t line = 0;
  int64_t place = 0;               // As in its id.
  std::string custom_id = "null";  // As JSON.
  std::string model;               // Empty if it names none.
  std::string url;
  std::string body;      // Its prompt comes first, so that bodies sort by their prompts.
  int length_class = 0;  // The logarithm of the most tokens that it may generate.
  std::optional<http::HttpError> fault;  // Why the line is no request.
  service::Transcript earlier;           // For its Recorder, as is the next.
  bool must_repeat = false;

  static Task Of(const Line& line, std::string id);

  // Until then its body names none.
  void ChooseModel(const std::string& name);

  // About its memory.
  int64_t Bytes() const;

  std::string Result(const std::string& reply, const service::Transcript& transcript) const;
  // `body` is that of the route's reply. A line with a `fault` has none.
  std::string Result(const http::HttpError& error, const std::string& body = "",
                     const service::Transcript& transcript = {}) const;

  // The long ones first, so that none runs alone at the end, and then by prompt, so that those
  // that start alike run together.
  bool GoesBefore(const Task& other) const;
};

}  // namespace sardine::batch
