#include "server/api/routes/routes.h"

#include <utility>

#include "server/api/anthropic/messages.h"
#include "server/api/cohere/rerank.h"
#include "server/api/jina/rerank.h"
#include "server/api/openai/chat_completions.h"
#include "server/api/openai/completions.h"
#include "server/api/openai/embeddings.h"
#include "server/api/openai/models.h"
#include "server/api/openai/tokenize.h"
#include "server/api/openapi/description.h"
#include "server/api/page/page_routes.h"
#include "server/api/responses/responses.h"
#include "server/api/tei/tei.h"
#include "server/api/trainers/trainers.h"
#include "server/api/vllm/classify.h"

namespace sardine::api {
namespace {

absl::StatusOr<std::string> Version(const GetRequest& /*request*/) {
  return R"({"version":")" SARDINE_VERSION R"("})";
}

absl::StatusOr<std::string> OpenApi(const GetRequest& /*request*/) {
  return std::string(openapi::Description());
}

}  // namespace

std::vector<Route> AllRoutes() {
  std::vector<Route> routes = {
      {"/v1/chat/completions", openai::ChatCompletions, "generate"},
      {"/v1/completions", openai::Completions, "generate"},
      {"/v1/embeddings", openai::Embeddings, "embed"},
      {"/v1/models", openai::Models},
      {"/v1/models/", openai::Models},
      {"/tokenize", openai::Tokenize},
      {"/detokenize", openai::Detokenize},
      {"/tokenizer_info", openai::TokenizerInfo},
      {"/v1/rerank", jina::Rerank, "rerank"},
      {"/classify", vllm::Classify, "classify"},
      {"/pooling", vllm::Pooling, "token_classify"},
      {"/v1/messages", anthropic::Messages, "generate", anthropic::Errors()},
      {"/v1/messages/count_tokens", anthropic::CountTokens, "generate", anthropic::Errors()},
      {"/v2/rerank", cohere::Rerank, "rerank", cohere::Errors()},
      {"/embed", tei::Embed, "embed", tei::Errors()},
      {"/rerank", tei::Rerank, "rerank", tei::Errors()},
      {"/predict", tei::Predict, "classify", tei::Errors()},
      {"/info", tei::Info, "", tei::Errors()},
      {.path = "/version", .handler = Version, .needs_model = false},
      {.path = "/openapi.json", .handler = OpenApi, .needs_model = false},
  };
  for (Route& route : responses::Routes()) routes.push_back(std::move(route));
  for (Route& route : trainers::Routes()) routes.push_back(std::move(route));
  return page::WithPage(std::move(routes));
}

}  // namespace sardine::api
