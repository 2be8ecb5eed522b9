# Copies the shared libraries of abseil and Highway that `module` loads into the wheel, each under
# the name by which it is loaded. Both have the wheel's own licence.
file(GET_RUNTIME_DEPENDENCIES MODULES ${module} RESOLVED_DEPENDENCIES_VAR libraries
     PRE_INCLUDE_REGEXES "^lib(absl_|hwy)" PRE_EXCLUDE_REGEXES ".")
set(folder ${CMAKE_INSTALL_PREFIX}/sardine_attention/libs)
file(MAKE_DIRECTORY ${folder})
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(COPY_FILE ${library} ${folder}/${name})
endforeach()
