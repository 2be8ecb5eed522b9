# Cuts the libraries of the fuzz preset down to what the targets reach. Kernels and models are
# most of a build, and no target runs them. A cut that goes too far is a link error.

# trim(name [ONLY regex] [WITHOUT regex])
# sardine::<name> keeps the sources that match ONLY, and loses the sources and the libraries that
# match WITHOUT.
function(trim name)
  cmake_parse_arguments(ARG "" "ONLY;WITHOUT" "" ${ARGN})
  foreach(property SOURCES LINK_LIBRARIES INTERFACE_LINK_LIBRARIES)
    get_target_property(items sardine_${name} ${property})
    if(ARG_ONLY AND property STREQUAL "SOURCES")
      list(FILTER items INCLUDE REGEX ${ARG_ONLY})
    endif()
    if(ARG_WITHOUT)
      list(FILTER items EXCLUDE REGEX ${ARG_WITHOUT})
    endif()
    set_property(TARGET sardine_${name} PROPERTY ${property} ${items})
  endforeach()
endfunction()

trim(hub ONLY "file_name")
trim(model ONLY "checkpoint|safetensors")
trim(plan ONLY "plan")
trim(backend ONLY "sampling|quantize")
trim(reference ONLY "sampler")
trim(net ONLY "api_keys")
trim(service WITHOUT "attention|::operator|::runtime")
target_link_libraries(sardine_service PUBLIC sardine::chat sardine::engine)
trim(http ONLY "request_reader")
