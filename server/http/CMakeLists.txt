add_library(sardine_http INTERFACE)
add_library(sardine::http ALIAS sardine_http)
