#include "server/bench/request_file.h"

#include <algorithm>
#include <array>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"

#include "base/status.h"

namespace sardine::bench {
namespace {

constexpr std::string_view kBlank = " \t\r\n";
constexpr size_t kBytesPerToken = 4;  // About right for English.
constexpr size_t kMaxNamedKeys = 8;

absl::StatusOr<Prompt> ReadPrompt(const Json& json) {
  if (json.IsString()) {
    ASSIGN_OR_RETURN(std::string text, json.String());
    if (text.empty()) return Invalid(json.Where(), " is empty");
    return Prompt(std::move(text));
  }
  if (!json.IsArray() || json.size() < 1) {
    return Invalid(json.Where(), " must be text or a list of token ids, not ", json.Brief());
  }
  TokenIds ids;
  RETURN_IF_ERROR(json.ForEach([&](const Json& element) -> absl::Status {
    ASSIGN_OR_RETURN(const int64_t id, element.Int(0, INT32_MAX));
    ids.push_back(id);
    return absl::OkStatus();
  }));
  return Prompt(std::move(ids));
}

// A string, or a list of text parts.
absl::StatusOr<std::string> ReadContent(const Json& json) {
  if (!json.IsArray()) return json.String();
  std::vector<std::string> parts;
  RETURN_IF_ERROR(json.ForEach([&](const Json& part) -> absl::Status {
    ASSIGN_OR_RETURN(parts.emplace_back(), part["text"].String());
    return absl::OkStatus();
  }));
  return absl::StrJoin(parts, "\n");
}

absl::StatusOr<Prompt> ReadMessages(const Json& json) {
  Chat chat;
  RETURN_IF_ERROR(json.ForEach([&](const Json& element) -> absl::Status {
    Message& message = chat.emplace_back();
    ASSIGN_OR_RETURN(message.role, element["role"].String());
    ASSIGN_OR_RETURN(message.content, ReadContent(element["content"]));
    return absl::OkStatus();
  }));
  if (chat.empty()) return Invalid(json.Where(), " is empty");
  return Prompt(std::move(chat));
}

// The first question that has an answer, if there is one.
absl::StatusOr<std::optional<FileRequest>> ReadShareGpt(const Json& turns, bool guess_max_tokens) {
  std::optional<FileRequest> request;
  std::string question;
  RETURN_IF_ERROR(turns.ForEach([&](const Json& turn) -> absl::Status {
    if (request) return absl::OkStatus();
    ASSIGN_OR_RETURN(std::string from, turn["from"].String());
    from = absl::AsciiStrToLower(absl::StripAsciiWhitespace(from));
    ASSIGN_OR_RETURN(std::string value, turn["value"].String());
    if (from == "human" || from == "user") {
      question = std::move(value);
    } else if (from != "system" && !question.empty() && !value.empty()) {
      const size_t tokens = std::clamp<size_t>(value.size() / kBytesPerToken, 1, kMaxTokens);
      request = {Chat{{"user", question}}, guess_max_tokens ? static_cast<int32_t>(tokens) : 0};
    }
    return absl::OkStatus();
  }));
  return request;
}

absl::StatusOr<FileRequest> ReadRanking(const Json& line) {
  const Json documents = line["documents"];
  if (line["query"].IsNull() || !documents.IsArray() || documents.size() < 1) {
    return Invalid(line.Where(), R"(: --api rerank needs a "query" and a list of "documents")");
  }
  FileRequest request;
  ASSIGN_OR_RETURN(request.prompt, line["query"].String());
  RETURN_IF_ERROR(documents.ForEach([&](const Json& document) -> absl::Status {
    ASSIGN_OR_RETURN(request.documents.emplace_back(),
                     (document.IsObject() ? document["text"] : document).String());
    return absl::OkStatus();
  }));
  return request;
}

absl::Status FitToApi(Api api, const Json& line, Prompt& prompt) {
  if (const auto* chat = std::get_if<Chat>(&prompt)) {
    if (api == Api::kChat) return absl::OkStatus();
    if (chat->size() > 1) return Invalid(line.Where(), ": several messages need --api chat");
    prompt = std::string(chat->front().content);
  } else if (api == Api::kChat) {
    const auto* text = std::get_if<std::string>(&prompt);
    if (text == nullptr) return Invalid(line.Where(), ": --api chat cannot send token ids");
    prompt = Chat{{"user", *text}};
  }
  return absl::OkStatus();
}

class RequestCollector {
 public:
  explicit RequestCollector(const RequestFileOptions& options) : options_(options) {}

  absl::Status Add(const Json& line) {
    if (!line.IsObject()) return Invalid(line.Where(), " must be an object, not ", line.Brief());
    if (options_.api == Api::kRerank) {
      ASSIGN_OR_RETURN(file_.requests.emplace_back(), ReadRanking(line));
      return NoteIgnored(line, {"query", "documents", "id"});
    }
    const auto has = [&](const char* key) { return line[key].IsNull() ? 0 : 1; };
    if (has("prompt") + has("messages") + has("conversations") != 1) {
      return Invalid(line.Where(), R"( must have one of "prompt", "messages" and "conversations")",
                     has("query") != 0 ? "; a query needs --api rerank" : "");
    }
    FileRequest request;
    if (has("prompt") != 0) {
      ASSIGN_OR_RETURN(request.prompt, ReadPrompt(line["prompt"]));
    } else if (has("messages") != 0) {
      ASSIGN_OR_RETURN(request.prompt, ReadMessages(line["messages"]));
    } else {
      ASSIGN_OR_RETURN(auto found, ReadShareGpt(line["conversations"], options_.guess_max_tokens));
      if (!found) {
        ++unanswered_;
        return absl::OkStatus();
      }
      request = *std::move(found);
    }
    for (const char* key : {"max_tokens", "max_completion_tokens"}) {
      ASSIGN_OR_RETURN(request.max_tokens, line[key].IntOr(request.max_tokens, 1, kMaxTokens));
    }
    if (options_.api) RETURN_IF_ERROR(FitToApi(*options_.api, line, request.prompt));
    file_.requests.push_back(std::move(request));
    RETURN_IF_ERROR(line["messages"].ForEach(
        [&](const Json& message) { return NoteIgnored(message, {"role", "content"}); }));
    return NoteIgnored(
        line, {"prompt", "messages", "conversations", "max_tokens", "max_completion_tokens", "id"});
  }

  absl::StatusOr<RequestFile> Finish(const std::string& name) {
    if (file_.requests.empty()) {
      return Invalid(name, ": holds no request",
                     unanswered_ > 0 ? R"(, since no turn from "human" has an answer)" : "");
    }
    if (unanswered_ > 0) {
      file_.notices.push_back(
          Cat(name, ": conversations left out, having no answered question: ", unanswered_));
    }
    if (!ignored_.empty()) {
      file_.notices.push_back(
          Cat(name, ": keys that are not sent: ", absl::StrJoin(ignored_, ", ")));
    }
    return std::move(file_);
  }

 private:
  absl::Status NoteIgnored(const Json& object, std::initializer_list<std::string_view> known) {
    return object.ForEachMember([&](const std::string& key, const Json&) {
      if (std::ranges::count(known, key) == 0 && ignored_.size() < kMaxNamedKeys) {
        ignored_.insert(Quote(key));
      }
      return absl::OkStatus();
    });
  }

  RequestFileOptions options_;
  RequestFile file_;
  int64_t unanswered_ = 0;
  std::set<std::string> ignored_;
};

}  // namespace

absl::StatusOr<RequestFile> ParseRequestFile(std::string_view text, const std::string& name,
                                             const RequestFileOptions& options) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  RequestCollector collector(options);
  const size_t first = text.find_first_not_of(kBlank);
  if (first != std::string_view::npos && text[first] == '[') {
    ASSIGN_OR_RETURN(const Json array, Json::Parse(text, name));
    RETURN_IF_ERROR(array.ForEach([&](const Json& line) { return collector.Add(line); }));
    return collector.Finish(name);
  }
  for (int64_t number = 1; !text.empty(); ++number) {
    const std::string_view line(text.begin(),
                                std::ranges::find_first_of(text, std::array{'\r', '\n'}));
    text.remove_prefix(line.size());
    if (!text.empty()) text.remove_prefix(text.starts_with("\r\n") ? 2 : 1);
    if (line.find_first_not_of(kBlank) == std::string_view::npos) continue;
    ASSIGN_OR_RETURN(const Json json, Json::Parse(line, Cat(name, ":", number)));
    RETURN_IF_ERROR(collector.Add(json));
  }
  return collector.Finish(name);
}

}  // namespace sardine::bench
