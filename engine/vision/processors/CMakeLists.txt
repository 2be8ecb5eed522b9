sardine_library(processors
  SOURCES family.cc gemma3.cc gemma4.cc idefics3.cc processor.cc processor_files.cc qwen_vl.cc
  DEPS sardine::image
  PRIVATE_DEPS sardine::files)
