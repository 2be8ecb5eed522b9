#include "kernels/cpu/attention_runner.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "base/status.h"

namespace sardine::kernels::cpu {
namespace {

// Enough rows to pay for fetching a key tile, and few enough to leave tasks for every thread.
constexpr int kRowsPerQueryTile = 16 * kTileRows;

// Up to so many rows wait for memory, and take several KV heads together.
constexpr int kMostRowsTogether = 2 * kTileRows;

// Fetching a key tile takes about as long as one more query.
int64_t CostOf(int queries, int64_t key_tiles) { return (queries + 1) * key_tiles; }

Range SplitsCovering(const plan::KeyRun& run) {
  return plan::TilesCovering(run.tiles, kTilesPerSplit);
}

}  // namespace

int AttentionRunner::TileQueries() const { return std::max(1, kRowsPerQueryTile / group()); }

int64_t AttentionRunner::StateFloats(int queries) const {
  return int64_t{queries} * group() * StateSize(spec_.value_dim());
}

void AttentionRunner::Prepare(const Batch& batch, const AttentionSpec& spec,
                              plan::PlanCache& plans) {
  SARDINE_CHECK(!spec.opens || spec.mask.right == 0);
  batch_ = &batch;
  spec_ = spec;
  rows_.resize(batch.rows());
  std::iota(rows_.begin(), rows_.end(), 0);
  attends_.clear();
  folds_.clear();
  fold_of_.assign(batch.sequences(), -1);
  waiting_.clear();
  split_states_.clear();
  state_floats_ = 0;
  plans_.clear();
  AddPlanned(spec.mask, plans);
  if (spec.opens) AddPlanned({spec.mask.left, Band::kUnbounded}, plans);
  all_short_ = attends_.empty();
  AddShortChunks();
  CutIntoTasks();
  can_store_.assign(batch.tables.size(), std::nullopt);
  splits_done_.resize(std::max(splits_done_.size(), folds_.size() * spec.kv_heads));
  heads_done_.resize(std::max<size_t>(heads_done_.size(), batch.sequences()));
  states_.Resize(spec.kv_heads, state_floats_);
  const int most_rows = std::max(TileQueries(), kShortChunk) * group();
  head_floats_ = AttentionScratchSize(kMostRowsTogether, spec.head_dim, spec.value_dim());
  scratch_.Resize(pool_.threads(),
                  std::max(kMostHeadsTogether * head_floats_,
                           AttentionScratchSize(most_rows, spec.head_dim, spec.value_dim())));
}

void AttentionRunner::AddPlanned(Band mask, plan::PlanCache& plans) {
  plan::PlanKey key = {.mask = mask, .tile = {TileQueries(), kKeyTile}};
  std::vector<int32_t> planned;
  for (int32_t sequence = 0; sequence < batch_->sequences(); ++sequence) {
    if (batch_->QueryLength(sequence) <= kShortChunk || MaskOf(sequence) != mask) continue;
    planned.push_back(sequence);
    key.query_lengths.push_back(batch_->QueryLength(sequence));
    key.key_lengths.push_back(batch_->key_lengths[sequence]);
  }
  if (planned.empty()) return;
  const plan::Plan& made = *plans_.emplace_back(plans.Get(key));
  for (const plan::QueryTile& tile : made.tiles) {
    const int32_t sequence = planned[tile.sequence];
    const int queries = tile.queries.size();
    attends_.push_back({.sequence = sequence,
                        .rows = tile.queries.From(-batch_->cu_seqlens[sequence]),
                        .runs = made.RunsOf(tile),
                        .cost = CostOf(queries, tile.cost / queries)});
  }
}

void AttentionRunner::AddShortChunks() {
  std::vector<Item> chunks;
  int64_t total = 0;
  for (const Item& item : attends_) total += item.cost;
  for (int32_t sequence = 0; sequence < batch_->sequences(); ++sequence) {
    const Range rows = {batch_->cu_seqlens[sequence], batch_->cu_seqlens[sequence + 1]};
    if (rows.empty() || rows.size() > kShortChunk) continue;
    const int32_t length = batch_->key_lengths[sequence];
    const Band mask = MaskOf(sequence);
    const Range tiles = plan::TilesCovering(
        {mask.Visible(length - rows.size(), length).begin, mask.Visible(length - 1, length).end},
        kKeyTile);
    chunks.push_back({sequence, rows, {}, {tiles}, CostOf(rows.size(), tiles.size())});
    total += chunks.back().cost;
  }
  const int64_t per_thread = total * spec_.kv_heads / pool_.threads();

  const std::vector<plan::SharedSplit> shared =
      plan::FindSharedSplits(*batch_, spec_, kTilesPerSplit * kKeyTile, kShortChunk);
  std::vector<bool> shares(batch_->sequences());
  for (const plan::SharedSplit& split : shared) {
    for (const int32_t sequence : split.sequences) shares[sequence] = true;
  }
  int64_t room = state_bytes_ / spec_.kv_heads / int64_t{sizeof(float)};
  for (Item& chunk : chunks) {
    const int32_t splits = SplitsCovering(chunk.direct).size();
    const bool too_long = pool_.threads() > 1 && splits > 1 && 4 * chunk.cost > per_thread;
    const int64_t floats = splits * StateFloats(chunk.rows.size());
    if (!(too_long || shares[chunk.sequence]) || floats > room) {
      attends_.push_back(chunk);
      continue;
    }
    room -= floats;
    const auto first = static_cast<int32_t>(split_states_.size());
    split_states_.resize(first + splits, -1);
    chunk.splits = {first, first + splits};
    fold_of_[chunk.sequence] = static_cast<int32_t>(folds_.size());
    folds_.push_back(chunk);
  }

  // A group that is more than a thread's share is cut up.
  const int64_t fair = std::max<int64_t>(2, per_thread / kTilesPerSplit);
  for (const plan::SharedSplit& split : shared)
    AddShared(split, std::min<int64_t>(fair, TileQueries()));
  for (const Item& fold : folds_) {
    const Range splits = SplitsCovering(fold.direct);
    for (int32_t split = splits.begin; split < splits.end; ++split) {
      if (StatesOf(fold, split) >= 0) continue;
      Item own = fold;
      own.folds = {static_cast<int32_t>(waiting_.size()),
                   static_cast<int32_t>(waiting_.size()) + 1};
      waiting_.push_back(fold_of_[fold.sequence]);
      StatesOf(fold, split) = AddSplit(own, split);
    }
  }
}

// The chunks' rows go together, as if they were queries of the first that all see the whole split.
void AttentionRunner::AddShared(const plan::SharedSplit& shared, int most_queries) {
  Item item;
  for (const int32_t sequence : shared.sequences) {
    if (fold_of_[sequence] < 0) continue;
    const Item& fold = folds_[fold_of_[sequence]];
    if (!item.rows.empty() && item.rows.size() + fold.rows.size() > most_queries) {
      AddSplit(std::exchange(item, {}), shared.split);
    }
    if (item.rows.empty()) {
      const auto next = static_cast<int32_t>(rows_.size());
      item = {sequence, {next, next}, {}, {fold.direct.tiles, /*full=*/true}};
      item.folds.begin = static_cast<int32_t>(waiting_.size());
    }
    StatesOf(fold, shared.split) = state_floats_ + StateFloats(item.rows.size());
    for (int32_t row = fold.rows.begin; row < fold.rows.end; ++row) rows_.push_back(row);
    item.rows.end += fold.rows.size();
    waiting_.push_back(fold_of_[sequence]);
    item.folds.end = static_cast<int32_t>(waiting_.size());
  }
  if (!item.rows.empty()) AddSplit(item, shared.split);
}

// Adds the part of `item` that lies in one split, and gives the offset of its states.
int64_t AttentionRunner::AddSplit(Item item, int32_t split) {
  Range& tiles = item.direct.tiles;
  tiles = tiles.Intersect({split * kTilesPerSplit, (split + 1) * kTilesPerSplit});
  item.cost = CostOf(item.rows.size(), tiles.size());
  item.states = state_floats_;
  state_floats_ += StateFloats(item.rows.size());
  attends_.push_back(item);
  return item.states;
}

int64_t& AttentionRunner::StatesOf(const Item& fold, int32_t split) {
  return split_states_[fold.splits.begin + split - SplitsCovering(fold.direct).begin];
}

// Each task is half a thread's share of what is left. So threads finish together, and yet mostly
// know their next keys in time to ask memory for them.
void AttentionRunner::CutIntoTasks() {
  std::stable_sort(attends_.begin(), attends_.end(),
                   [](const Item& a, const Item& b) { return a.cost > b.cost; });
  int64_t left = 0;
  for (const Item& item : attends_) left += item.cost * spec_.kv_heads;
  starts_.assign(1, 0);
  int64_t taken = 0;
  for (int index = 0; index < std::ssize(attends_) * spec_.kv_heads; ++index) {
    taken += attends_[index / spec_.kv_heads].cost;
    if (taken * 2 * pool_.threads() < left) continue;
    starts_.push_back(index + 1);
    left -= std::exchange(taken, 0);
  }
}

bool AttentionRunner::CanStore(int table) {
  if (!all_short_ || !folds_.empty()) return false;
  std::optional<bool>& known = can_store_[table];
  if (!known) known = attends_.size() == 1 || !SharesStoredPages(table);
  return *known;
}

// A task reads whole tiles, and so some pages that are outside its window.
bool AttentionRunner::SharesStoredPages(int table) const {
  constexpr int kPagesPerTile = kKeyTile / kPageTokens;
  const std::vector<int32_t> pages = batch_->PagesOfRows(table);
  std::vector<int32_t> writers(pages.empty() ? 0 : std::ranges::max(pages) + 1, -1);
  for (const Item& chunk : attends_) {
    for (const int32_t page : std::span(pages).subspan(chunk.rows.begin, chunk.rows.size())) {
      if (page != kStoredAlready) writers[page] = chunk.sequence;
    }
  }
  return std::ranges::any_of(attends_, [&](const Item& chunk) {
    const auto read =
        batch_->PageTable(chunk.sequence, table).subspan(chunk.direct.tiles.begin * kPagesPerTile);
    return std::ranges::any_of(read, [&](int32_t page) {
      return static_cast<size_t>(page) < writers.size() && writers[page] >= 0 &&
             writers[page] != chunk.sequence;
    });
  });
}

PagedTask AttentionRunner::TaskOf(const Item& item, int kv_head, int thread) {
  const PagedKv cache = {*kv_.cache};
  const int head = kv_head * group();
  return {
      .attention = {.queries = item.rows.size(),
                    .group = group(),
                    .head_dim = spec_.head_dim,
                    .value_dim = spec_.value_dim(),
                    .mask = MaskOf(item.sequence),
                    .position = batch_->positions[rows_[item.rows.begin]],
                    .key_length = batch_->key_lengths[item.sequence],
                    .runs = item.runs.empty() ? std::span(&item.direct, 1) : item.runs,
                    .scratch = scratch_[thread]},
      .scale = spec_.scale,
      .softcap = spec_.softcap,
      .queries = {queries_[0] + head * spec_.head_dim, queries_.count, queries_.width},
      .out = {out_[0] + head * spec_.value_dim(), out_.count, out_.width},
      .rows = &rows_[item.rows.begin],
      .page_table = batch_->PageTable(item.sequence, kv_.table).data(),
      .blocks = cache.Block(0, kv_.layer, kv_head),
      .page_bytes = cache.page_bytes,
      .dtype = cache.shape.dtype,
      .sinks = kv_.sinks.empty() ? nullptr : kv_.sinks[0] + head,
      .distance_bias = kv_.distance_bias.empty() ? Rows() : kv_.distance_bias.Slice(head, group())};
}

void AttentionRunner::Run(Rows queries, KvLayer kv, Rows out, const Errands& errands) {
  queries_ = queries;
  out_ = out;
  kv_ = kv;
  pool_.ParallelFor(static_cast<int>(starts_.size()) - 1, [&](int part, int thread) {
    const int end = starts_[part + 1];
    for (int index = starts_[part]; index < end;) index += RunHeads(index, end, thread, errands);
  });
}

// Runs one item for one or more KV heads, from `index` of the loop on, and says for how many.
int AttentionRunner::RunHeads(int index, int end, int thread, const Errands& errands) {
  const Item& item = attends_[index / spec_.kv_heads];
  const int first = index % spec_.kv_heads;
  const int most = item.rows.size() * group() <= kMostRowsTogether ? kMostHeadsTogether : 1;
  const int heads = std::min({most, spec_.kv_heads - first, end - index});
  std::array<PagedTask, kMostHeadsTogether + 1> tasks;
  for (int i = 0; i < heads; ++i) {
    PagedTask& task = tasks[i] = TaskOf(item, first + i, thread);
    task.attention.scratch += i * head_floats_;
    if (item.states >= 0) task.states = states_[first + i] + item.states;
    task.first_head = tasks.data();
    if (i + 1 < heads) task.next_head = &tasks[i + 1];
    for (int row = item.rows.begin; errands.store && row < item.rows.end; ++row) {
      (*errands.store)(row, first + i);
    }
  }
  if (const int next = index + heads; next < end) {
    tasks[heads] = TaskOf(attends_[next / spec_.kv_heads], next % spec_.kv_heads, thread);
    tasks[heads - 1].next = &tasks[heads];
  }
  kernels_.attend(std::span(tasks).first(heads));
  for (int i = 0; i < heads; ++i) {
    if (item.states < 0) FinishHead(item, thread, errands);
    if (item.states >= 0) FinishSplit(item, first + i, thread, errands);
  }
  return heads;
}

void AttentionRunner::FinishSplit(const Item& item, int kv_head, int thread,
                                  const Errands& errands) {
  for (const int32_t waiter : std::span(waiting_).subspan(item.folds.begin, item.folds.size())) {
    const Item& fold = folds_[waiter];
    if (!splits_done_[waiter * spec_.kv_heads + kv_head].Add(fold.splits.size())) continue;
    kernels_.fold_splits(TaskOf(fold, kv_head, thread), states_[kv_head],
                         std::span(split_states_).subspan(fold.splits.begin, fold.splits.size()));
    FinishHead(fold, thread, errands);
  }
}

void AttentionRunner::FinishHead(const Item& item, int thread, const Errands& errands) {
  if (!errands.use || !heads_done_[item.sequence].Add(spec_.kv_heads)) return;
  for (int row = item.rows.begin; row < item.rows.end; ++row) (*errands.use)(row, thread);
}

}  // namespace sardine::kernels::cpu
