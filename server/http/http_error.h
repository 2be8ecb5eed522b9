#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "base/error_details.h"

namespace sardine::http {

// Why a request is refused, in no dialect's shape.
struct HttpError {
  int status = 0;
  std::string code;
  std::string message;
  std::string param;                    // The field at fault, if there is one.
  std::string allow;                    // With status 405, the methods that the route takes.
  std::chrono::seconds retry_after{1};  // With status 429 or 503.
  std::optional<Overflow> overflow;     // Of a prompt that is too long.
};

// How a dialect writes an error, be it the handler's or the transport's own.
struct ErrorFormat {
  std::string (*body)(const HttpError& error);   // As JSON.
  std::string (*event)(const HttpError& error);  // As the whole last event of a stream.
};

}  // namespace sardine::http
