# Lets tests/e2e/test_image_*.py call the libraries.
add_executable(image_driver image_driver.cc)
target_link_libraries(image_driver PRIVATE sardine::files sardine::processors)
