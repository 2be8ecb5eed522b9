# Run by cpack, once the files are staged. It adds what Debian's policy asks of a package.
if(NOT CPACK_GENERATOR STREQUAL "DEB")
  return()
endif()

# Without it, CPack goes on and makes packages that lack their dependencies.
find_program(SHLIBDEPS_EXECUTABLE dpkg-shlibdeps)
if(NOT SHLIBDEPS_EXECUTABLE)
  message(FATAL_ERROR "Making a .deb needs dpkg-shlibdeps, from the package dpkg-dev")
endif()

string(TIMESTAMP date "%a, %d %b %Y %H:%M:%S +0000" UTC)
foreach(component IN LISTS CPACK_COMPONENTS_ALL)
  string(TOUPPER ${component} upper)
  set(package ${CPACK_DEBIAN_${upper}_PACKAGE_NAME})
  set(share ${CPACK_TEMPORARY_DIRECTORY}/${component}${CPACK_PACKAGING_INSTALL_PREFIX}/share)
  file(COPY ${CMAKE_CURRENT_LIST_DIR}/../packaging/debian/copyright
       DESTINATION ${share}/doc/${package})
  file(WRITE ${share}/doc/${package}/changelog
       "sardine (${CPACK_PACKAGE_VERSION}) unstable; urgency=medium\n\n"
       "  * Built from source. CHANGELOG.md, in the package sardine, lists the changes.\n\n"
       " -- ${CPACK_PACKAGE_CONTACT}  ${date}\n")
  file(GLOB manuals ${share}/man/*/*)
  execute_process(COMMAND gzip -9n ${share}/doc/${package}/changelog ${manuals}
                  COMMAND_ERROR_IS_FATAL ANY)
endforeach()

# Folders and new files get their modes from the builder's umask, whatever CPack is told.
execute_process(COMMAND chmod -R u=rwX,go=rX,g-s ${CPACK_TEMPORARY_DIRECTORY}
                COMMAND_ERROR_IS_FATAL ANY)
