add_subdirectory(openapi)
add_subdirectory(page)

# The router, and a folder for each dialect. None of it knows a socket.
sardine_library(api
  SOURCES block_writer.cc chat_builder.cc cross_origin.cc errors.cc field_reader.cc generation.cc
          json_workers.cc request_context.cc router.cc routes/routes.cc sampling_fields.cc
          anthropic/message_reader.cc anthropic/message_writer.cc anthropic/messages.cc
          cohere/rerank.cc
          image_fields.cc
          jina/rerank.cc
          openai/chat_completions.cc openai/choices_writer.cc openai/completion_logprobs.cc
          openai/completions.cc openai/embeddings.cc openai/generation_fields.cc openai/messages.cc
          openai/models.cc openai/response_format.cc openai/token_fields.cc openai/tokenize.cc
          openai/tool_fields.cc
          page/page_routes.cc page/steps.cc
          responses/item_reader.cc responses/item_writer.cc responses/response_store.cc
          responses/responses.cc responses/tool_set.cc
          tei/info.cc tei/tei.cc
          query_reader.cc trainers/server_info.cc trainers/trainers.cc
          vllm/classify.cc
  DEPS sardine::service
  PRIVATE_DEPS sardine::openapi sardine::page_files)
