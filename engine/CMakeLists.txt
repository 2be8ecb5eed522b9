add_subdirectory(adapters)
add_subdirectory(grammar)
add_subdirectory(group)
add_subdirectory(hub)
add_subdirectory(image)
add_subdirectory(text)
add_subdirectory(text/chat)
add_subdirectory(vision)

sardine_library(cache
  SOURCES cache/cache_layout.cc cache/page_pool.cc cache/sequence_cache.cc
          cache/sequence_state.cc cache/snapshots.cc
  DEPS sardine::backend absl::flat_hash_map absl::inlined_vector)

sardine_library(scheduler
  SOURCES scheduler/drafts.cc scheduler/ngram_drafter.cc scheduler/packing.cc
          scheduler/placing.cc scheduler/scheduler.cc scheduler/step_cost.cc
  DEPS sardine::cache absl::flat_hash_set absl::node_hash_map)

sardine_library(admission
  SOURCES admission/admission.cc admission/forecast.cc admission/patience.cc admission/workload.cc
  DEPS sardine::scheduler
  PRIVATE_DEPS absl::str_format)

sardine_library(formats
  SOURCES model/formats/checkpoint.cc model/formats/coded_matrix.cc model/formats/float_codes.cc
          model/formats/gguf_blocks.cc model/formats/gguf_file.cc model/formats/integer_codes.cc
          model/formats/packed_codes.cc model/formats/quantization_config.cc
          model/formats/quantized_modules.cc model/formats/safetensors.cc
          model/formats/scale_grid.cc model/formats/tensor_digest.cc model/formats/tensor_table.cc
  DEPS sardine::backend sardine::files)

# A new family is listed once, in families.h.
file(GLOB families CONFIGURE_DEPENDS model/families/*.cc model/families/common/*.cc)
sardine_library(model
  SOURCES model/generation_config.cc model/insets.cc
          model/layers/activations.cc model/layers/attention.cc model/layers/convolution.cc
          model/layers/dense.cc model/layers/experts.cc model/layers/latent_attention.cc
          model/layers/layer.cc model/layers/layer_inputs.cc model/layers/scan.cc
          model/layers/shared_attention.cc
          model/layers/short_convolution.cc model/layers/state_layout.cc
          model/layers/weight_loader.cc
          model/model.cc model/place.cc model/random_weights.cc model/rope_config.cc
          model/shares/share.cc model/shares/sources.cc model/vector_config.cc
          model/weight_survey.cc model/weights.cc ${families}
  DEPS sardine::cache sardine::formats)

sardine_library(engine
  SOURCES active_request.cc engine.cc executor.cc split_step.cc step_history.cc
  DEPS sardine::admission sardine::backend sardine::scheduler)

find_package(OpenSSL REQUIRED COMPONENTS Crypto)

sardine_library(drafters
  SOURCES drafters/drafter.cc drafters/head_drafter.cc drafters/model_drafter.cc
  DEPS sardine::model
  PRIVATE_DEPS absl::flat_hash_set)

sardine_library(runtime
  SOURCES compute.cc drafter_source.cc fingerprint.cc follower.cc leader.cc memory_plan.cc
          model_source.cc node_reads.cc path_cases.cc path_trial.cc runtime.cc same_model.cc
          served_weights.cc tower_source.cc version_loader.cc
  DEPS sardine::adapters sardine::chat sardine::drafters sardine::engine sardine::group
       sardine::model sardine::processors sardine::text sardine::vision
  PRIVATE_DEPS sardine::cpu sardine::reference OpenSSL::Crypto)
