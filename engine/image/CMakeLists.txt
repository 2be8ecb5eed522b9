pkg_check_modules(IMAGE_LIBRARIES REQUIRED IMPORTED_TARGET
                  libexif libjpeg libpng libwebp libwebpdemux zlib)

# By itself, so that the golden bits need no image library.
sardine_library(resize
  SOURCES resize.cc
  DEPS sardine::base)

sardine_library(image
  SOURCES image_file.cc jpeg_file.cc orientation.cc png_file.cc png_metadata.cc webp_file.cc
  DEPS sardine::resize
  PRIVATE_DEPS PkgConfig::IMAGE_LIBRARIES)
