add_library(sardine_images INTERFACE)
add_library(sardine::images ALIAS sardine_images)
