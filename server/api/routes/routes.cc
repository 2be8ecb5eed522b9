#include "server/api/routes/routes.h"

#include "server/api/jina/rerank.h"
#include "server/api/openai/chat_completions.h"
#include "server/api/openai/completions.h"
#include "server/api/openai/embeddings.h"
#include "server/api/openai/models.h"
#include "server/api/openai/tokenize.h"
#include "server/api/page/page_routes.h"
#include "server/api/vllm/classify.h"

namespace sardine::api {

std::vector<Route> AllRoutes() {
  return page::WithPage({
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
  });
}

}  // namespace sardine::api
