# OpenAI's API over the service. It knows no socket.
sardine_library(openai
  SOURCES api.cc completion_request.cc completion_writer.cc cross_origin.cc errors.cc fields.cc
          generation.cc job.cc logprobs.cc output_fields.cc tokenizer_routes.cc vector_routes.cc
  DEPS sardine::service)

if(SARDINE_SERVER OR SARDINE_TESTS)
  find_package(Boost 1.81 CONFIG REQUIRED)
  sardine_library(http
    SOURCES http_server.cc outbox.cc request_reader.cc
    DEPS sardine::openai
    PRIVATE_DEPS Boost::headers)
endif()
