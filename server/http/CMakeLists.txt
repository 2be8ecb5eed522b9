# The transport. It knows no route and no dialect.
if(SARDINE_SERVER OR SARDINE_TESTS)
  find_package(Boost 1.81 CONFIG REQUIRED)
  sardine_library(http
    SOURCES http_server.cc request_reader.cc response_writer.cc
    DEPS sardine::net
    PRIVATE_DEPS Boost::headers)
endif()
