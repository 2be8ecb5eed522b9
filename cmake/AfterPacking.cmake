# Run by cpack, once the packages are made. CPack gives a library's package scripts that run
# ldconfig, and cannot be told not to. Debian's policy asks for a trigger in their place.
foreach(deb IN LISTS CPACK_PACKAGE_FILES)
  if(deb MATCHES "/libsardine-attention[^/]*\\.deb$")
    execute_process(COMMAND sh -ec [[
      umask 022
      dpkg-deb --raw-extract "$0" "$0.files"
      rm -f "$0.files/DEBIAN/postinst" "$0.files/DEBIAN/postrm"
      echo 'activate-noawait ldconfig' >"$0.files/DEBIAN/triggers"
      dpkg-deb --root-owner-group -Zgzip --build "$0.files" "$0"
      rm -r "$0.files"]] ${deb} OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
  endif()
endforeach()
