# The component `server`. It needs no target but `sardine` to have been built.
include(GNUInstallDirs)

# Makes the table of imported functions read-only before main runs.
target_link_options(sardine PRIVATE LINKER:-z,relro,-z,now)

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME server)
install(TARGETS sardine)
install(DIRECTORY proto/sardine DESTINATION ${CMAKE_INSTALL_DATADIR}/sardine/proto)
install(DIRECTORY configs DESTINATION ${CMAKE_INSTALL_DATADIR}/sardine)
install(DIRECTORY docker/haproxy DESTINATION ${CMAKE_INSTALL_DATADIR}/sardine
        FILES_MATCHING PATTERN *.cfg)
install(FILES docker/prometheus/alerts.yml DESTINATION ${CMAKE_INSTALL_DATADIR}/sardine/prometheus)
# The pages keep their places, so that the links between them work.
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC FILES_MATCHING PATTERN *.md PATTERN *.png PATTERN *.svg)
install(FILES packaging/sardine.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
# Not CMAKE_INSTALL_LIBDIR: systemd looks under lib whatever the architecture.
install(FILES packaging/sardine.service DESTINATION lib/systemd/system)
