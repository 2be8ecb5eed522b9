#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/utf8.h"
#include "server/api/cross_origin.h"
#include "server/http/request_reader.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/wire.h"

namespace sardine {
namespace {

// Small, so that inputs pass them.
constexpr http::HttpLimits kLimits = {.header_bytes = 300, .body_bytes = 200};

struct Reading {
  std::vector<std::string> requests;  // All that is known of each.
  std::optional<http::HttpError> error;
};

bool BreaksLine(std::string_view text) {
  return text.find_first_of(std::string_view("\r\n\0", 3)) != std::string_view::npos;
}

// What is echoed to a page stays within its field, and a page that was not named gets nothing.
void CheckSites(const http::HttpRequest& header) {
  net::SitePolicy sites;
  SARDINE_CHECK(api::CorsFields(sites, header).empty());
  for (const auto& error : {api::CheckHost(sites, header), api::CheckOrigin(sites, header)}) {
    SARDINE_CHECK(!error || IsValidUtf8(error->message));
  }
  SARDINE_CHECK(sites.SetOrigins("*").ok());
  for (const auto line :
       absl::StrSplit(api::CorsFields(sites, header), "\r\n", absl::SkipEmpty())) {
    const bool ours = absl::StartsWith(line, "Access-Control-") || line == "Vary: Origin";
    FUZZ_CHECK(ours && !BreaksLine(std::string(line)), line);
  }
}

std::string Describe(http::RequestReader& reader) {
  const http::ReplyStyle style = reader.style();
  const http::HttpRequest header = reader.header();
  CheckSites(header);
  // They go into logs, and the id into the reply's header.
  SARDINE_CHECK(!BreaksLine(header.method) && !BreaksLine(header.target) && !BreaksLine(header.id));
  return Cat(header.method, " ", header.target, " ", style.head, style.http10, style.keep_alive,
             style.wants_continue, " ", header.id, "\n", header.authorization, "\n",
             reader.TakeBody());
}

// Reads requests, as the server does, from bytes that arrive `piece()` at a time.
template <typename Piece>
Reading ReadAll(std::string_view bytes, Piece piece) {
  Reading reading;
  std::optional<http::RequestReader> reader(std::in_place, kLimits);
  std::string input;
  while (true) {
    reading.error = reader->Read(input);
    // The server asks for these at any point, to report a request that it refuses or times out.
    reader->header();
    reader->style();
    if (reading.error) return reading;
    SARDINE_CHECK(reader->body_bytes() <= kLimits.body_bytes);
    if (reader->done()) {
      reading.requests.push_back(Describe(*reader));
      reader.emplace(kLimits);
      continue;
    }
    SARDINE_CHECK(std::ssize(input) <= kLimits.header_bytes);
    if (bytes.empty()) return reading;
    const std::string_view next = bytes.substr(0, piece());
    input += next;
    bytes.remove_prefix(next.size());
  }
}

std::string Summary(const Reading& reading) {
  return Cat("[", absl::StrJoin(reading.requests, "] ["), "] ",
             reading.error ? reading.error->message : "", "\n");
}

}  // namespace

void FuzzHttpBytes(std::string_view input) {
  std::minstd_rand random = RandomFrom(input);
  const Reading whole = ReadAll(input, [&] { return input.size(); });
  for (const Reading& cut : {whole, ReadAll(input, [] { return 1; }),
                             ReadAll(input, [&] { return 1 + random() % 40; })}) {
    // A request with two faults may be refused for either, and one that is cut short sooner or
    // later, so errors are not compared.
    FUZZ_CHECK(cut.requests == whole.requests, Summary(whole), Summary(cut));
    if (!cut.error) continue;
    FUZZ_CHECK(cut.error->status / 100 == 4 && IsValidUtf8(cut.error->message), Summary(cut));
  }
}

}  // namespace sardine
