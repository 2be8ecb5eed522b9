find_package(CURL 7.87 REQUIRED)

# A request's pictures, from where it says they are to their places in a prompt.
sardine_library(images
  SOURCES download.cc fetcher.cc inline_file.cc local_file.cc picture_prompt.cc policy.cc
  DEPS sardine::chat sardine::model
  PRIVATE_DEPS sardine::files sardine::image sardine::url CURL::libcurl)
