# The tests link these objects a second time, with an emulated GPU.
add_library(sardine_cli OBJECT
  batch.cc batch_meter.cc batch_settings.cc client.cc command_line.cc connect.cc explain.cc
  follow.cc hosted_models.cc local_server.cc log.cc main.cc mask_picture.cc node.cc operator_new.cc
  rendezvous.cc request_log.cc serve.cc signals.cc verify.cc)
target_link_libraries(sardine_cli PUBLIC
  sardine::batch sardine::bench_command sardine::cpu sardine::grpc sardine::http sardine::hub
  sardine::metrics sardine::proto sardine::settings sardine::verify
  absl::str_format CLI11::CLI11 spdlog::spdlog)
sardine_cold_code(sardine_cli)

add_executable(sardine)
target_link_libraries(sardine PRIVATE sardine_cli sardine::cuda)
