#include "server/http/request_reader.h"

#include <algorithm>

#include <boost/beast/core/string.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/beast/http/string_body.hpp>

#include "base/out_of_memory.h"
#include "base/status.h"
#include "base/url.h"

namespace sardine::http {
namespace {

namespace beast = boost::beast;
using boost::beast::iequals;

// "0\r\n\r\n". Beast asserts that it is not given less of that a second time.
constexpr size_t kShortestChunkedEnd = 5;

// Null unless the target is in absolute form, as a client sends it to a proxy.
std::optional<Url> AbsoluteTarget(std::string_view target) {
  if (target.starts_with('/')) return std::nullopt;
  std::optional<Url> url = Url::Parse(target);
  return url && url->IsHttp() ? url : std::nullopt;
}

// It grows as its bytes come, where Beast's own takes at once all that the header announces.
struct GrowingBody : beast::http::string_body {
  using Base = beast::http::string_body::reader;

  struct reader : Base {  // NOLINT(readability-identifier-naming): Beast's name.
    using Base::Base;

    // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): Beast calls it by its name.
    void init(const boost::optional<uint64_t>& /*length*/, beast::error_code& error) { error = {}; }

    template <typename Buffers>
    size_t put(const Buffers& buffers, beast::error_code& error) {
      size_t used = 0;
      if (!CatchOutOfMemory([&] { used = Base::put(buffers, error); }).ok()) {
        error = beast::http::error::bad_alloc;
      }
      return used;
    }
  };
};

}  // namespace

struct RequestReader::Parser : beast::http::request_parser<GrowingBody> {};

RequestReader::RequestReader(const HttpLimits& limits)
    : limits_(limits), parser_(std::make_unique<Parser>()) {
  parser_->header_limit(limits.header_bytes);
  parser_->body_limit(limits.body_bytes);
}

RequestReader::~RequestReader() = default;

bool RequestReader::started() const { return parser_->got_some(); }
bool RequestReader::has_header() const { return parser_->is_header_done(); }
bool RequestReader::done() const { return parser_->is_done(); }
int64_t RequestReader::body_bytes() const { return std::ssize(parser_->get().body()); }

std::optional<HttpError> RequestReader::Read(std::string& input) {
  std::string_view rest = input;
  // Some clients follow a body with an empty line.
  if (!started()) rest.remove_prefix(std::min(rest.find_first_not_of("\r\n"), rest.size()));
  std::optional<HttpError> error;
  for (size_t before = 0; !error && !done() && !rest.empty() && rest.size() != before;) {
    before = rest.size();
    error = ReadSome(rest);
  }
  input.erase(0, input.size() - rest.size());
  return error;
}

std::optional<HttpError> RequestReader::ReadSome(std::string_view& input) {
  const bool in_header = !has_header();
  if (in_chunk_header_ && input.starts_with('0') && input.size() < kShortestChunkedEnd) {
    return std::nullopt;
  }
  // Beast never sees more at once than a header may hold, since it throws at a longer trailer.
  const auto window = std::min<int64_t>(std::ssize(input), limits_.header_bytes);
  boost::beast::error_code error;
  const auto used =
      static_cast<int64_t>(parser_->put(boost::asio::buffer(input.data(), window), error));
  input.remove_prefix(used);

  // Beast's own limit is on each call, and it has none for a chunk's header.
  const bool stuck = error == beast::http::error::need_more;
  in_chunk_header_ = stuck && !in_header;
  if (in_header) header_bytes_ += used;
  const int64_t held = (in_header ? header_bytes_ : 0) + (stuck ? window - used + 1 : 0);
  if (error == beast::http::error::header_limit || held > limits_.header_bytes) {
    return HttpError{
        431, "header_too_large",
        Cat("the header is larger than the limit of ", limits_.header_bytes, " bytes")};
  }
  if (error == beast::http::error::body_limit) {
    return HttpError{413, "body_too_large",
                     Cat("the body is larger than the limit of ", limits_.body_bytes, " bytes")};
  }
  if (error == beast::http::error::bad_alloc) {
    return HttpError{429, "queue_full", "the server is out of memory; try again later"};
  }
  if (error && !stuck) return HttpError{400, "invalid_http", "not valid HTTP: " + error.message()};
  return in_header && has_header() ? CheckHeader() : std::nullopt;
}

std::optional<HttpError> RequestReader::CheckHeader() {
  const auto& header = parser_->get();
  // A proxy might judge by one of them, and we by the other.
  for (const beast::http::field field : {beast::http::field::host, beast::http::field::origin}) {
    if (header.count(field) <= 1) continue;
    return HttpError{400, "invalid_http",
                     Cat(std::string(beast::http::to_string(field)), " must be given only once")};
  }
  // Beast would take the body of an unknown coding for the next request.
  for (const auto& [field, supported] :
       {std::pair(beast::http::field::transfer_encoding, "chunked"),
        std::pair(beast::http::field::content_encoding, "identity")}) {
    const auto [first, last] = header.equal_range(field);
    for (auto found = first; found != last; ++found) {
      if (iequals(found->value(), supported)) continue;
      return HttpError{field == beast::http::field::content_encoding ? 415 : 400, "invalid_http",
                       Cat(std::string(beast::http::to_string(field)), " must be ", supported,
                           ", not ", Quote(std::string(found->value())))};
    }
  }
  return std::nullopt;
}

ReplyStyle RequestReader::style() const {
  const auto& header = parser_->get();
  ReplyStyle style = {.head = header.method() == beast::http::verb::head,
                      .http10 = header.version() == 10,
                      .keep_alive = has_header() && parser_->keep_alive()};
  style.wants_continue =
      !style.http10 && iequals(header[beast::http::field::expect], "100-continue");
  return style;
}

HttpRequest RequestReader::header() const {
  const auto& message = parser_->get();
  const bool head = message.method() == beast::http::verb::head;
  // Beast has no name for a method until it has read one.
  const bool has_method = !message.target().empty();
  HttpRequest request = {
      .method = head         ? "GET"
                : has_method ? std::string(message.method_string())
                             : "",
      .target = std::string(message.target()),
      .authorization = std::string(message[beast::http::field::authorization]),
      .id = std::string(message["x-request-id"]),
      .host = std::string(message[beast::http::field::host]),
      .origin = std::string(message[beast::http::field::origin]),
      .wanted_fields = std::string(message[beast::http::field::access_control_request_headers])};
  if (const std::string key(message["x-api-key"]); request.authorization.empty() && !key.empty()) {
    request.authorization = "Bearer " + key;
  }
  if (const std::optional<Url> url = AbsoluteTarget(request.target)) {
    request.host = url->Authority();
    request.target = url->target;
  }
  return request;
}

std::string RequestReader::TakeBody() { return std::move(parser_->get().body()); }

std::string ReasonPhrase(int status) {
  return std::string(beast::http::obsolete_reason(beast::http::int_to_status(status)));
}

}  // namespace sardine::http
