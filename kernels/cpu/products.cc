#include "kernels/cpu/products.h"

#include <algorithm>

#include "base/integers.h"

namespace sardine::kernels::cpu {
namespace {

static_assert(kMatmulTaskRows <= kMaxIntegerRows);

// Fetching a panel takes about as long as multiplying it by so many rows.
constexpr int kRowsPerFetch = 6;
constexpr int kRowsOfSweeps = 2 * kRowsPerFetch;
// A smaller matrix takes too little time to tell how fast it was read.
constexpr int64_t kLeastTimedBytes = 256 << 10;
constexpr int64_t kMostSweptBytes = 1 << 20;

int BlockRowsOf(int rows) {
  return RoundUp(CeilDiv(rows, CeilDiv(rows, kMatmulTaskRows)), kTileRows);
}

}  // namespace

void ProductRunner::Room::Add(const PackedMatrix& matrix, int64_t count) {
  if (matrix.in_groups()) groups += count * CeilDiv(matrix.inputs, kQuantizedGroup);
  if (!matrix.in_int16()) return;
  blocks += count * CeilDiv(matrix.inputs, kInt16Block);
  rows += count;
}

ProductRunner::ProductRunner(const KernelSet& kernels, ThreadPool& pool)
    : kernels_(kernels), pool_(pool), adapters_(kernels, pool) {
  sums_.Resize(pool.threads(), kMatmulTaskRows * kMatmulTaskColumns);
}

void ProductRunner::BeginStep(const Batch& batch) {
  adapters_.BeginStep(batch, BlockRowsOf(std::max(batch.rows(), 1)));
}

void ProductRunner::Run(std::span<const Product> products) {
  Prepare(products);
  if (rounds_ || adapts_) {
    ForEachRow([&](int product, int row, int thread) { RoundInputs(product, row, thread); });
  }
  Multiply();
}

void ProductRunner::Run(std::span<const Product> products, Fill fill) {
  Prepare(products);
  ForEachRow([&](int product, int row, int thread) {
    fill(product, row);
    RoundInputs(product, row, thread);
  });
  Multiply();
}

void ProductRunner::Prepare(std::span<const Product> products) {
  MakeRoom(products);
  products_.clear();
  strips_.clear();
  Room at;
  for (const Product& product : products) AddStrips(product, at);
  rounds_ = at.groups + at.blocks > 0;
  adapts_ = products.size() == 1 && !strips_.empty() && SelectAdapters(products.front());
}

bool ProductRunner::SelectAdapters(const Product& product) {
  shared_inputs_.clear();
  for (const Strip& strip : strips_) {
    if (strip.piece->form().in_int16() && std::ssize(shared_inputs_) < products_[0].blocks) {
      shared_inputs_.push_back(strip.int16);
    }
  }
  return adapters_.Select(*product.matrix, product.in, shared_inputs_);
}

void ProductRunner::MakeRoom(std::span<const Product> products) {
  Room room;
  int64_t longest_order = 0;
  for (const Product& product : products) {
    if (product.in.count == 0) continue;
    for (const PackedPiece& piece : product.matrix->pieces) {
      room.Add(piece.form(), product.in.count);
      longest_order = std::max(longest_order, std::ssize(piece.form().order));
    }
  }
  reordered_.Resize(pool_.threads(), longest_order);
  if (room.groups > std::ssize(groups_)) {
    groups_.resize(room.groups);
    factors_.resize(room.groups);
  }
  if (room.blocks > std::ssize(blocks_)) {
    blocks_.resize(room.blocks);
    scales_.resize(room.blocks);
  }
  if (room.rows > std::ssize(outliers_)) outliers_.resize(room.rows);
}

void ProductRunner::AddStrips(const Product& product, Room& at) {
  const int before = products_.empty() ? 0 : products_.back().rows_before + products_.back().rows;
  Strips& own = products_.emplace_back(Strips{.rows_before = before, .rows = product.in.count});
  if (own.rows == 0) return;
  own.first = static_cast<int>(strips_.size());
  own.pieces = static_cast<int>(product.matrix->pieces.size());
  own.block_rows = BlockRowsOf(own.rows);
  own.blocks = CeilDiv(own.rows, own.block_rows);
  for (const PackedPiece& piece : product.matrix->pieces) {
    const PackedMatrix& form = piece.form();
    // The other kernels than the integer ones like pairs of panels, but with few rows equal shares
    // matter more.
    const int bundle = form.in_groups() || own.blocks == 1 ? 1 : 2;
    for (int row = 0; row < own.rows; row += own.block_rows) {
      const int rows = std::min(own.block_rows, own.rows - row);
      Strip strip = {product.in.Slice(row, rows), &piece, product.out.Slice(row, rows), bundle};
      strip.first_row = row;
      if (form.in_groups()) strip.rounded = {&groups_[at.groups], &factors_[at.groups], rows};
      if (form.in_int16()) {
        strip.int16 = {&blocks_[at.blocks], &scales_[at.blocks], &outliers_[at.rows], rows};
      }
      at.Add(form, rows);
      strips_.push_back(strip);
    }
  }
}

void ProductRunner::ForEachRow(absl::FunctionRef<void(int product, int row, int thread)> body) {
  if (strips_.empty()) return;
  if (adapts_) return adapters_.ForEachRow([&](int row, int thread) { body(0, row, thread); });
  const int rows = products_.back().rows_before + products_.back().rows;
  const int each = RowsPerTask(rows, strips_.front().in.width, pool_.threads());
  pool_.ParallelForInShares(CeilDiv(rows, each), [&](int task, int thread) {
    for (int row = task * each; row < std::min(rows, (task + 1) * each); ++row) {
      const auto own = std::ranges::upper_bound(products_, row, {}, &Strips::rows_before) - 1;
      body(static_cast<int>(own - products_.begin()), row - own->rows_before, thread);
    }
  });
}

void ProductRunner::Round(int product, int row, int thread) {
  RoundInputs(product, row, thread);
  if (adapts_) adapters_.ProjectRow(row);
}

void ProductRunner::RoundInputs(int product, int row, int thread) {
  const Strips& own = products_[product];
  const int within = row % own.block_rows;
  for (int piece = 0; piece < own.pieces; ++piece) {
    const Strip& strip = strips_[own.first + piece * own.blocks + row / own.block_rows];
    const PackedMatrix& form = strip.piece->form();
    if (!form.in_int16() && !form.in_groups()) continue;
    std::span<const float> in(strip.in[within], form.inputs);
    if (!form.order.empty()) {
      std::ranges::transform(form.order, reordered_[thread], [in](int32_t i) { return in[i]; });
      in = {reordered_[thread], in.size()};
    }
    if (form.in_int16()) {
      kernels_.round_int16_inputs(in, strip.int16, within);
    } else {
      kernels_.integer.round(in, form.coding, strip.rounded, within);
    }
  }
}

void ProductRunner::Multiply() {
  if (adapts_) adapters_.FinishProjecting();
  ForeseeNextMatrix();
  const auto multiply = [&](int streams) {
    MultiplyPieces(/*multiplying=*/false, streams);
    MultiplyPieces(/*multiplying=*/true, streams);
  };
  if (trial_.decided() || !WaitsForMemory()) return multiply(trial_.streams());
  trial_.Run(strips_.front().piece, products_.front().rows, [&](int streams) {
    const auto start = std::chrono::steady_clock::now();
    multiply(streams);
    return std::chrono::steady_clock::now() - start;
  });
}

bool ProductRunner::WaitsForMemory() const {
  if (products_.size() != 1 || strips_.empty()) return false;
  const PackedPiece& piece = *strips_.front().piece;
  const PackedMatrix& form = piece.form();
  return products_.front().rows <= kRowsOfSweeps && (form.in_int16() || form.in_groups()) &&
         piece.panels * form.PanelBytes() >= kLeastTimedBytes;
}

// Every step multiplies by the same matrices in the same order, but for experts. So threads that
// wait for the work between two products can fetch their next weights meanwhile.
void ProductRunner::ForeseeNextMatrix() {
  if (pool_.threads() == 1) return;
  Trace* trace = nullptr;
  if (products_.size() == 1 && products_.front().blocks == 1) {
    const PackedPiece& piece = *strips_.front().piece;
    trace = &traces_[&piece];
    trace->parts.clear();
    for (const PackedMatrix& part : piece.parts) trace->parts.push_back(part.data);
    trace->panels = piece.panels;
    trace->panel_bytes = piece.form().PanelBytes();
  }
  if (last_trace_ != nullptr) last_trace_->next = trace;
  last_trace_ = trace;
  if (trace == nullptr || trace->next == nullptr) return;
  const Trace& next = *trace->next;
  for (int node = 0; node < std::ssize(next.parts); ++node) {
    pool_.ReadAhead(node, next.parts[node], next.panels, next.panel_bytes, trial_.streams());
  }
}

void ProductRunner::MultiplyPieces(bool multiplying, int streams) {
  segments_.clear();
  split_.Clear();
  for (size_t node = 0; node < pool_.nodes().size(); ++node) {
    for (const Strip& strip : strips_) {
      const PackedMatrix& part = strip.piece->parts[node];
      if (part.multiplies != multiplying) continue;
      segments_.push_back({&strip, &part});
      split_.Add(CeilDiv(part.panels, strip.bundle),
                 strip.bundle * (strip.in.count + kRowsPerFetch));
    }
  }
  // In shares, what one task asks memory for is what the same thread's next one needs.
  // Few rows wait for memory, which one core reads fastest in long runs of panels. Many cores
  // fill the bus anyway, and gain more from small tasks that others can take over.
  const int sweep = std::clamp(128 / pool_.threads(), 1, kMostStreams);
  const bool few =
      std::ranges::all_of(products_, [](const Strips& own) { return own.rows <= kRowsOfSweeps; });
  // A task visits every adapter, which is dear beside a few small panels.
  const bool small = adapts_ && strips_.size() == 1 &&
                     kMostStreams * strips_[0].piece->form().PanelBytes() <= kMostSweptBytes;
  pool_.ParallelForInShares(
      split_.Cut(pool_.threads(), few || small ? sweep : 0), [&](int task, int thread) {
        split_.ForEachRun(task, [&](int index, Range bundles) {
          const Segment& segment = segments_[index];
          const int bundle = segment.strip->bundle;
          const int most = kMatmulTaskColumns / (2 * segment.part->lanes);
          const int end = std::min(bundles.end * bundle, segment.part->panels);
          for (int first = bundles.begin * bundle; first < end; first += most) {
            MultiplyPanels(segment, {first, std::min(end, first + most)}, streams, thread);
          }
        });
      });
}

void ProductRunner::MultiplyPanels(const Segment& segment, Range panels, int streams, int thread) {
  float* const sums = sums_[thread];
  const Strip& strip = *segment.strip;
  const PackedMatrix& matrix = *segment.part;
  MatmulTask matmul = {.in = strip.in,
                       .matrix = &matrix,
                       .panels = panels,
                       .out = strip.out,
                       .sums = sums,
                       .streams = streams,
                       .first_row = strip.first_row};
  if (adapts_) adapters_.Attach(matmul, thread);
  if (matrix.in_int16()) return kernels_.multiply_int16(matmul, strip.int16);
  if (adapts_) matmul.fetches->AskForTheRest();
  if (!matrix.in_groups()) return kernels_.matmul(matmul);
  kernels_.integer.multiply({.in = strip.rounded,
                             .shape = matrix.CodedShape(),
                             .weights = matrix.data + panels.begin * matrix.PanelBytes(),
                             .panels = panels.size(),
                             .sums = sums,
                             .pitch = kMatmulTaskColumns,
                             .streams = streams});
  kernels_.finish_matmul(matmul);
}

}  // namespace sardine::kernels::cpu
