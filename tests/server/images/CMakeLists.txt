pkg_check_modules(png REQUIRED IMPORTED_TARGET libpng)

sardine_test(images_test THREADED
  SOURCES chat_pictures_test.cc picture_prompt_test.cc sources_test.cc
  DEPS sardine::api sardine::image sardine::reference sardine::tiny_tokenizer PkgConfig::png)
