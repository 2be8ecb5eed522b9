# The web page's files as data. They are a library of their own, so that an edit compiles quickly.
file(GLOB files CONFIGURE_DEPENDS files/*.css files/*.html files/*.js files/*.svg)
set(script ${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
set(source ${CMAKE_CURRENT_BINARY_DIR}/files.cc)
add_custom_command(OUTPUT ${source}
  COMMAND ${CMAKE_COMMAND} "-DFILES=${files}" -DOUTPUT=${source} -P ${script}
  DEPENDS ${files} ${script}
  COMMENT "Embedding the web page"
  VERBATIM)
sardine_library(page_files SOURCES ${source})
