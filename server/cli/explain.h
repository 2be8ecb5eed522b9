// `sardine explain`, which needs no server.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/cli/settings.h"

namespace sardine::cli {

// A list for the axes of a grid may have one entry for all.
struct ExplainOptions {
  std::vector<int32_t> lengths;
  std::vector<int32_t> key_lengths;
  std::vector<int32_t> key_starts;
  std::vector<int32_t> page_table;
  int32_t page_size = 0;
  std::optional<int32_t> key_rows;

  std::string causal;
  std::vector<int32_t> offsets;
  std::optional<int32_t> left;
  std::optional<int32_t> right;
  int32_t window = 0;
  int32_t chunk = 0;
  int32_t sink_tokens = 0;

  std::vector<int32_t> grid;
  std::vector<int32_t> kernel_size;
  std::vector<int32_t> stride;
  std::vector<int32_t> dilation;
  std::vector<int32_t> causal_axes;
  int32_t additional_keys = 0;

  int32_t heads = 1;
  std::optional<int32_t> kv_heads;
  int32_t head_size = 64;
  std::string dtype = "f32";
  float softcap = 0;
  std::string kernel;
  std::optional<int32_t> gpu;
  std::optional<int32_t> tile;
};

// Prints the mask, its tiles, the kernel and the work. It fails if no kernel can do the job.
absl::Status RunExplain(const Settings& settings, const ExplainOptions& options);

}  // namespace sardine::cli
