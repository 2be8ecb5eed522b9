pkg_check_modules(IMAGE_LIBRARIES REQUIRED IMPORTED_TARGET
                  libexif libjpeg libpng libwebp libwebpdemux zlib)

sardine_library(image
  SOURCES image_file.cc jpeg_file.cc orientation.cc png_file.cc png_metadata.cc resize.cc
          webp_file.cc
  DEPS sardine::base
  PRIVATE_DEPS PkgConfig::IMAGE_LIBRARIES)
