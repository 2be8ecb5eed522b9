// From a connection's bytes to one request. Only its source includes Beast, which is slow to
// compile.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/exchange.h"
#include "server/http/http_limits.h"

namespace sardine::http {

// What a request's header asks of its reply.
struct ReplyStyle {
  bool head = false;  // No body.
  bool http10 = false;
  bool keep_alive = false;
  bool wants_continue = false;
  std::string request_id;  // Fit to be a field's value, or empty. The reader leaves it so.
  std::string fields;      // The handler's, as whole lines. The reader leaves it empty.
};

class RequestReader {
 public:
  // `limits` must outlive it.
  explicit RequestReader(const HttpLimits& limits);
  ~RequestReader();

  // Takes what it can of the request from the front of `input`. The rest must be given again, with
  // what follows it. After an error, nothing more can be read from the connection.
  std::optional<HttpError> Read(std::string& input);

  bool started() const;
  bool has_header() const;
  bool done() const;
  int64_t body_bytes() const;  // So far.
  ReplyStyle style() const;    // As far as it is known.
  HttpRequest header() const;  // Likewise. Its id is the client's, unchecked.
  std::string TakeBody();      // Once it is done.

 private:
  struct Parser;

  std::optional<HttpError> ReadSome(std::string_view& input);
  std::optional<HttpError> CheckHeader();

  const HttpLimits& limits_;
  std::unique_ptr<Parser> parser_;
  int64_t header_bytes_ = 0;
  bool in_chunk_header_ = false;  // Whether the parser waits for the rest of one.
};

// Such as "Not Found".
std::string ReasonPhrase(int status);

}  // namespace sardine::http
