// A LoRA adapter as peft saves it: adapter_config.json and adapter_model.safetensors.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/model/formats/tensor_table.h"
#include "engine/model/layers/weight_loader.h"
#include "kernels/adapter.h"

namespace sardine::adapters {

// The model that an adapter was trained on, as its config names it. None if the folder is not
// just an adapter's.
absl::StatusOr<std::optional<std::string>> BaseOfAdapter(const std::filesystem::path& folder);

// What an adapter must fit.
struct BaseModel {
  model::TensorNames names;
  std::vector<model::Site> sites;
  bool gguf = false;  // Whether those have GGUF's names, and not the ones that peft saw.
};

class AdapterFiles {
 public:
  // Finds the place of each tensor, and reads none that has one. `base` must outlive the result.
  static absl::StatusOr<AdapterFiles> Open(const std::filesystem::path& folder,
                                           const BaseModel& base);

  int rank() const { return rank_; }  // The highest.
  // That this rank's share can take on any backend.
  int64_t most_bytes() const { return most_bytes_; }

  // The terms for the rows that this rank holds, as the base's sites say.
  absl::StatusOr<kernels::AdapterSource> Read() const;
  // Of all that its effect follows from. Batch outputs store a hash of it, so it must be the same
  // in every release.
  absl::StatusOr<std::string> Digest() const;

 private:
  struct Module {
    model::TensorReader down;
    model::TensorReader up;
    int rank = 0;
    double scale = 0;
  };

  explicit AdapterFiles(const BaseModel& base) : base_(base) {}

  absl::Status Add(const std::string& name, Module module);
  absl::Status AddTerm(const model::Tensors::Part& part, bool continues,
                       kernels::AdapterSource::Site& site) const;

  const BaseModel& base_;
  std::multimap<std::string, std::pair<const model::Site*, const model::Tensors::Part*>> places_;
  std::map<std::string, Module> modules_;  // By the name that the sites have.
  int rank_ = 0;
  int64_t most_bytes_ = 0;
};

}  // namespace sardine::adapters
