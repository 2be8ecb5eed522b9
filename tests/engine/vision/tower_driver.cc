// Lets the end-to-end tests see the vectors of pictures, as the CPU backend makes them.
//
// Usage: tower_driver MODEL HIDDEN ARITHMETIC FILE...
//
// ARITHMETIC is f32, int16 or int8. The insets of all the files are written one after the other,
// in f32.
#include <future>
#include <iostream>

#include "absl/strings/numbers.h"
#include "base/file.h"
#include "base/status.h"
#include "engine/model/formats/checkpoint.h"
#include "engine/vision/encoder.h"
#include "kernels/cpu/cpu_backend.h"

namespace sardine::vision {
namespace {

absl::Status WriteVectors(const Processor& processor, Encoder& encoder, int64_t hidden,
                          std::span<const std::string> paths) {
  std::promise<absl::StatusOr<std::vector<kernels::Inset>>> reply;
  EncodeRequest request = {.done = [&reply](auto insets) { reply.set_value(std::move(insets)); }};
  for (const std::string& path : paths) {
    ASSIGN_OR_RETURN(std::string file, ReadFile(path, 1 << 30));
    ASSIGN_OR_RETURN(const image::Size size, image::ReadSize(file));
    ASSIGN_OR_RETURN(Layout layout, processor.LayOut(size));
    request.pictures.push_back(
        {std::make_shared<std::string>(std::move(file)), std::move(layout), path});
  }
  encoder.Encode(std::move(request));
  ASSIGN_OR_RETURN(const std::vector<kernels::Inset> insets, reply.get_future().get());
  for (const kernels::Inset& inset : insets) {
    std::cout.write(reinterpret_cast<const char*>(inset.vectors.get()),
                    hidden * inset.depth * inset.rows * inset.columns * sizeof(float));
  }
  return absl::OkStatus();
}

absl::Status Run(std::span<const std::string> arguments) {
  EncoderOptions options = {.context = 1 << 15, .take_turn = [](const auto& work) { work(); }};
  if (arguments.size() < 3 || !absl::SimpleAtoi(arguments[1], &options.hidden)) {
    return Invalid("usage: tower_driver MODEL HIDDEN ARITHMETIC FILE...");
  }
  if (arguments[2] != "f32") {
    options.kv_dtype = DType::kScaled16;
    options.quantization =
        arguments[2] == "int8" ? kernels::Quantization::kInt8 : kernels::Quantization::kInt16;
  }
  const std::filesystem::path folder = arguments[0];
  ASSIGN_OR_RETURN(const Json config, Json::Load(folder / "config.json"));
  ASSIGN_OR_RETURN(const std::unique_ptr<Processor> processor, Processor::Open(folder, {}));
  if (processor == nullptr) return Invalid("the model sees no pictures");
  ASSIGN_OR_RETURN(auto quantization, model::QuantizationConfig::Read(config, folder));
  ASSIGN_OR_RETURN(auto checkpoint, model::Checkpoint::Open(folder, std::move(quantization)));
  kernels::plan::PlanCache plans;
  const auto backend = MakeCpuBackend(kernels::cpu::SupportedKernelSets().front(), 2, plans);
  RETURN_IF_ERROR(Encoder::Survey(config, *processor, checkpoint, *backend, options).status());
  ASSIGN_OR_RETURN(const std::unique_ptr<Encoder> encoder,
                   Encoder::Load(config, *processor, checkpoint, *backend, *backend, options));
  return WriteVectors(*processor, *encoder, options.hidden, arguments.subspan(3));
}

}  // namespace
}  // namespace sardine::vision

int main(int argc, char** argv) {
  const absl::Status status = sardine::vision::Run(std::vector<std::string>(argv + 1, argv + argc));
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
