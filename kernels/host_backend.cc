#include "kernels/host_backend.h"

#include <algorithm>
#include <cmath>

#include "kernels/base/status.h"

namespace sardine {

absl::StatusOr<Rows> HostBackend::Allocate(int count, int width) {
  ASSIGN_OR_RETURN(float* data, arena_.Allocate<float>(int64_t{count} * width));
  return Rows{data, count, width};
}

void HostBackend::Write(std::span<const float> values, Rows to) {
  SARDINE_CHECK(std::ssize(values) == to.size());
  std::copy(values.begin(), values.end(), to.data);
}

std::vector<float> HostBackend::Read(Rows from) { return {from.data, from.data + from.size()}; }

void HostBackend::BeginStep(const Batch& batch, std::span<const AttentionSpec> attentions) {
  batch_ = &batch;
  attentions_.assign(attentions.begin(), attentions.end());
  row_pages_.clear();
  for (int sequence = 0; sequence < batch.sequences(); ++sequence) {
    for (int row = batch.cu_seqlens[sequence]; row < batch.cu_seqlens[sequence + 1]; ++row) {
      row_pages_.push_back(batch.PageTable(sequence)[batch.positions[row] / kPageTokens]);
    }
  }
}

absl::Status HostBackend::EndStep() {
  batch_ = nullptr;
  return absl::OkStatus();
}

void HostBackend::RopeAngles(Rows frequencies, float scale, Rows out) {
  const int half = frequencies.width;
  for (int row = 0; row < out.count; ++row) {
    for (int j = 0; j < half; ++j) {
      // In f32, as transformers has it: a more exact angle would be a different answer.
      const float angle = static_cast<float>(batch_->positions[row]) * frequencies.data[j];
      out[row][j] = std::cos(angle) * scale;
      out[row][half + j] = std::sin(angle) * scale;
    }
  }
}

void HostBackend::GatherOutputs(Rows in, int first, Rows out) {
  for (int row = 0; row < out.count; ++row) {
    std::copy_n(in[batch_->output_rows[first + row]], in.width, out[row]);
  }
}

}  // namespace sardine
