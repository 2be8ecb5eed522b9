#include "kernels/host_backend.h"

#include <algorithm>
#include <cmath>

#include "base/portable_math.h"
#include "base/status.h"

namespace sardine::kernels {

absl::StatusOr<Owned<Rows>> HostBackend::Allocate(int count, int width, DType dtype) {
  SARDINE_CHECK(dtype == DType::kF32);
  Arena::Lease memory(arena_);
  ASSIGN_OR_RETURN(float* data, memory.Allocate<float>(int64_t{count} * width));
  return Owned<Rows>(Rows{data, count, width}, std::move(memory));
}

absl::StatusOr<Owned<KvCache>> HostBackend::AllocateKv(const KvShape& shape, int32_t pages) {
  Arena::Lease memory(arena_);
  ASSIGN_OR_RETURN(std::byte * data, memory.Allocate<std::byte>(KvPageBytes(shape) * pages));
  return Owned<KvCache>(KvCache{shape, data, KvPageBytes(shape)}, std::move(memory));
}

void HostBackend::CheckAdapter(const AdapterSource& source) {
  for (const AdapterSource::Site& site : source.sites) {
    SARDINE_CHECK(std::ssize(site.terms) <= kMaxTerms && (!site.gated || site.rows % 2 == 0));
    int end = 0;
    for (const AdapterSource::Term& term : site.terms) {
      SARDINE_CHECK(term.first_row >= end && term.rows > 0 && site.inputs > 0);
      end = term.first_row + term.rows;
      SARDINE_CHECK(end <= site.rows && term.rank > 0 && term.rank <= kMaxRank);
      SARDINE_CHECK(std::ssize(term.down) == int64_t{term.rank} * site.inputs);
      SARDINE_CHECK(std::ssize(term.up) == int64_t{term.rows} * term.rank);
    }
  }
}

void HostBackend::Write(std::span<const float> values, Rows to) {
  SARDINE_CHECK(std::ssize(values) == to.size());
  std::copy(values.begin(), values.end(), to[0]);
}

std::vector<float> HostBackend::Read(Rows from) { return {from[0], from[from.count]}; }

absl::Status HostBackend::Join(Link& link) {
  link_ = &link;
  place_ = link.place();
  link_status_ = link.status();
  return link_status_;
}

void HostBackend::BeginStep(const Batch& batch, std::span<const AttentionSpec> attentions) {
  batch_ = &batch;
  attentions_.assign(attentions.begin(), attentions.end());
  row_pages_.clear();
  for (int table = 0; table < std::ssize(batch.tables); ++table) {
    row_pages_.push_back(batch.PagesOfRows(table));
  }
  overflowed_.assign(batch.rows(), 0);
}

absl::Status HostBackend::EndStep() {
  batch_ = nullptr;
  return link_status_;
}

std::vector<int32_t> HostBackend::OverflowedRows() const {
  std::vector<int32_t> rows;
  for (int row = 0; row < std::ssize(overflowed_); ++row) {
    if (overflowed_[row] != 0) rows.push_back(row);
  }
  return rows;
}

void HostBackend::RopeAngles(Rows frequencies, Rows axes, float scale, Rows out) {
  for (int row = 0; row < out.count; ++row) AnglesOfRow(frequencies, axes, scale, row, out[row]);
}

void HostBackend::AnglesOfRow(Rows frequencies, Rows axes, float scale, int row, float* out) const {
  const int half = frequencies.width;
  const float* own = frequencies[batch_->rope_sets.empty() ? 0 : batch_->rope_sets[row]];
  // In f32, as transformers has it: a more exact angle would be a different answer.
  const auto position = static_cast<float>(batch_->positions[row]);
  for (int j = 0; j < half; ++j) out[j] = position * own[j];
  for (int j = 0; !axes.empty() && !batch_->rope_positions.empty() && j < half; ++j) {
    const auto axis = static_cast<size_t>(axes[0][j]);
    out[j] = static_cast<float>(batch_->rope_positions[row][axis]) * own[j];
  }
  PortableSinCos({out, out + half}, out + half, out);
  for (int j = 0; scale != 1 && j < 2 * half; ++j) out[j] *= scale;
}

void HostBackend::GatherOutputs(Rows in, int first, Rows out) {
  for (int row = 0; row < out.count; ++row) {
    std::copy_n(in[batch_->output_rows[first + row]], in.width, out[row]);
  }
}

void HostBackend::Pool(Rows in, Pooling pooling, Rows out) {
  for (int run = 0; run < out.count; ++run) PoolRun(in, pooling, run, out[run]);
}

void HostBackend::PoolRun(Rows in, Pooling pooling, int run, float* out) const {
  const Range rows = batch_->pooled[run];
  const std::span<float> pooled(out, in.width);
  const auto fold = [&](auto combine) {
    std::copy_n(in[rows.begin], in.width, pooled.begin());
    for (int row = rows.begin + 1; row < rows.end; ++row) {
      std::transform(pooled.begin(), pooled.end(), in[row], pooled.begin(), combine);
    }
  };
  if (pooling == Pooling::kMax) {
    fold([](float best, float x) { return x > best || std::isnan(x) ? x : best; });
  } else {
    fold(std::plus<>());
    for (float& sum : pooled) sum /= static_cast<float>(rows.size());
  }
}

// Through shard 0, so that the messages grow with the number of shards, and not with its square.
void HostBackend::Gather(Rows own, std::span<const Range> shares, Rows out) {
  SARDINE_CHECK(std::ssize(shares) == place_.shards && shares.back().end == out.width);
  SARDINE_CHECK(own.count == out.count && own.width == shares[place_.shard].size());
  if (place_.shard > 0) {
    Send(0, 0, own);
    Receive(0, 0, out);
    return;
  }
  for (int shard = 0; shard < place_.shards; ++shard) {
    Rows share = own;
    if (shard > 0) {
      const size_t size = int64_t{out.count} * shares[shard].size();
      if (received_.size() < size) received_.resize(size);
      share = {received_.data(), out.count, shares[shard].size()};
      Receive(0, shard, share);
    }
    for (int row = 0; row < out.count; ++row) {
      std::copy_n(share[row], share.width, out[row] + shares[shard].begin);
    }
  }
  for (int shard = 1; shard < place_.shards; ++shard) Send(0, shard, out);
}

void HostBackend::SendOn(Rows rows) { Send(1, place_.shard, rows); }

void HostBackend::ReceiveFromBefore(Rows rows) { Receive(-1, place_.shard, rows); }

void HostBackend::Send(int stages_on, int shard, Rows rows) {
  SARDINE_CHECK(link_ != nullptr && rows.pitch == rows.width);
  if (!link_status_.ok() || rows.count == 0) return;
  link_status_ = link_->Send(place_.RankOf(place_.stage + stages_on, shard),
                             std::as_bytes(std::span(rows[0], rows.size())));
}

void HostBackend::Receive(int stages_on, int shard, Rows rows) {
  SARDINE_CHECK(link_ != nullptr && rows.pitch == rows.width);
  if (!link_status_.ok() || rows.count == 0) return;
  link_status_ = link_->Receive(place_.RankOf(place_.stage + stages_on, shard),
                                std::as_writable_bytes(std::span(rows[0], rows.size())));
}

}  // namespace sardine::kernels
