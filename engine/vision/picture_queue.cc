#include "engine/vision/picture_queue.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/busy.h"
#include "base/error_details.h"

namespace sardine::vision {
namespace {

using State = Encoding::State;

// A lane has so many pictures decoded, unless they are too small to fill two packs.
constexpr int kMostDecoded = 4;

}  // namespace

PictureQueue::PictureQueue(const TowerConfig& config, std::vector<int32_t> lanes,
                           int64_t cache_bytes, int64_t tenant_bytes)
    : config_(config),
      lanes_(std::move(lanes)),
      tenant_bytes_(tenant_bytes),
      cache_(cache_bytes),
      packing_(lanes_.size()) {}

int64_t PictureQueue::BytesOf(const Picture& picture) const {
  int64_t tokens = 0;
  for (const View& view : picture.layout.views) tokens += view.tokens();
  return tokens * config_.TokenFloats() * int64_t{sizeof(float)};
}

int64_t PictureQueue::BytesToLend(const QueuedRequest& request) const {
  std::set<std::string_view> seen;
  int64_t bytes = 0;
  for (size_t i = 0; i < request.keys.size(); ++i) {
    const std::shared_ptr<Encoding> found = cache_.Find(request.keys[i]);
    if (found != nullptr && VectorCache::IsLent(*found, request.request.tenant)) continue;
    if (seen.insert(request.keys[i]).second) bytes += BytesOf(request.request.pictures[i]);
  }
  return bytes;
}

// A request takes all its room at once and holds nothing until then, so none waits for ever.
void PictureQueue::Add(std::shared_ptr<QueuedRequest> request) {
  waiting_.push_back(std::move(request));
}

void PictureQueue::Admit(RequestList::iterator place) {
  QueuedRequest& request = **place;
  // Those that it will use must not make room for the others.
  std::vector<std::shared_ptr<float>> kept;
  for (const std::string& key : request.keys) {
    if (const auto found = cache_.Find(key)) kept.push_back(found->vectors);
  }
  for (size_t i = 0; i < request.keys.size(); ++i) {
    std::shared_ptr<Encoding> encoding = cache_.Find(request.keys[i]);
    if (encoding != nullptr) {
      ++hits_;
      cache_.Touch(request.keys[i]);
    } else {
      encoding = Start(request, i);
    }
    ++encoding->wanted;
    request.loans.push_back(cache_.Lend(*encoding, request.request.tenant));
    request.encodings.push_back(std::move(encoding));
  }
  admitted_.splice(admitted_.end(), waiting_, place);
}

std::shared_ptr<Encoding> PictureQueue::Start(const QueuedRequest& request, size_t index) {
  const Picture& picture = request.request.pictures[index];
  auto encoding = std::make_shared<Encoding>(Encoding{.key = request.keys[index],
                                                      .tenant = request.request.tenant,
                                                      .views = picture.layout.views,
                                                      .bytes = BytesOf(picture),
                                                      .file = picture.file});
  for (const View& view : encoding->views) {
    while (lanes_[encoding->lane] < view.patches()) ++encoding->lane;
    encoding->unpacked_rows += view.patches();
  }
  unfinished_.push_back(encoding);
  cache_.Trim(encoding->bytes);
  if (!cache_.Add(encoding)) Fail(*encoding, Busy("the server is out of memory"), false);
  return encoding;
}

// False if it must wait longer.
bool PictureQueue::SetReply(QueuedRequest& request) const {
  bool ready = true;
  for (size_t i = 0; i < request.encodings.size(); ++i) {
    const Encoding& encoding = *request.encodings[i];
    ready &= encoding.state == State::kReady;
    if (encoding.state != State::kFailed) continue;
    const Field name = Field::AsSent(request.request.pictures[i].field);
    request.reply = encoding.error_follows_name
                        ? Prepend(ErrorDetails::Of(name, " "), encoding.error)
                        : encoding.error;
    return true;
  }
  if (!ready) return false;
  std::vector<kernels::Inset> insets;
  for (size_t picture = 0; picture < request.encodings.size(); ++picture) {
    const std::shared_ptr<Encoding>& encoding = request.encodings[picture];
    const float* next = request.loans[picture].get();
    for (size_t i = 0; i < encoding->views.size(); ++i) {
      const View& view = encoding->views[i];
      insets.push_back({.rows = view.token_rows,
                        .columns = view.token_columns,
                        .key = Cat(encoding->key.substr(0, kDigestBytes), i),
                        .vectors = {request.loans[picture], next},
                        .depth = static_cast<int32_t>(config_.mergers.size())});
      next += view.tokens() * config_.TokenFloats();
    }
  }
  request.reply = std::move(insets);
  return true;
}

void PictureQueue::Release(QueuedRequest& request) {
  request.loans.clear();
  for (const auto& encoding : std::exchange(request.encodings, {})) {
    if (--encoding->wanted == 0) Fail(*encoding, absl::CancelledError(), false);
  }
}

QueuedRequests PictureQueue::Settle() {
  QueuedRequests replies;
  const auto take_replies = [&] {
    admitted_.remove_if([&](const std::shared_ptr<QueuedRequest>& request) {
      if (!SetReply(*request)) return false;
      Release(*request);
      replies.push_back(request);
      return true;
    });
  };
  take_replies();
  // Only a request that takes no more room passes one of its tenant's that waits.
  std::set<uint64_t> full;
  for (auto place = waiting_.begin(); place != waiting_.end();) {
    const auto own = place++;
    const uint64_t tenant = (*own)->request.tenant;
    const int64_t lent = cache_.LentBytes(tenant);
    const int64_t more = BytesToLend(**own);
    if (more == 0 || (!full.contains(tenant) && lent + more <= tenant_bytes_)) {
      Admit(own);
    } else {
      full.insert(tenant);
    }
  }
  take_replies();
  cache_.Trim(0);
  return replies;
}

void PictureQueue::End(const std::shared_ptr<QueuedRequest>& request) {
  waiting_.remove(request);
  admitted_.remove(request);
  Release(*request);
}

QueuedRequests PictureQueue::TakeStarted() {
  const auto under_way = [](const std::shared_ptr<Encoding>& picture) {
    return picture->state == State::kDecoding || picture->state == State::kDecoded;
  };
  QueuedRequests started;
  for (const auto& request : admitted_) {
    if (request->started || std::ranges::none_of(request->encodings, under_way)) continue;
    request->started = true;
    started.push_back(request);
  }
  return started;
}

QueuedRequests PictureQueue::Requests() const {
  QueuedRequests all(admitted_.begin(), admitted_.end());
  all.insert(all.end(), waiting_.begin(), waiting_.end());
  return all;
}

// One tenant has no more decoded than will fill its next pack, so that it leaves places for others.
std::shared_ptr<Encoding> PictureQueue::TakeToDecode() {
  std::vector<int> pictures(lanes_.size());
  std::vector<int64_t> rows(lanes_.size());
  std::map<std::pair<int, uint64_t>, int64_t> tenants_rows;
  for (const auto& picture : unfinished_) {
    if (picture->state == State::kWaiting || picture->unpacked_rows == 0) continue;
    ++pictures[picture->lane];
    rows[picture->lane] += picture->unpacked_rows;
    tenants_rows[{picture->lane, picture->tenant}] += picture->unpacked_rows;
  }
  std::shared_ptr<Encoding> best;
  for (const auto& picture : unfinished_) {
    const int lane = picture->lane;
    if (picture->state != State::kWaiting || tenants_rows[{lane, picture->tenant}] >= kPackRows ||
        (pictures[lane] >= kMostDecoded && rows[lane] >= 2 * kPackRows)) {
      continue;
    }
    if (best == nullptr || decoding_.Wait(picture->tenant) < decoding_.Wait(best->tenant)) {
      best = picture;
    }
  }
  if (best == nullptr) return nullptr;
  best->state = State::kDecoding;
  decoding_.last = best->tenant;
  return best;
}

void PictureQueue::Decoded(Encoding& picture, std::vector<image::Rgb> pixels) {
  if (picture.state != State::kDecoding) return;
  picture.state = State::kDecoded;
  picture.pixels = std::move(pixels);
}

PackOrder PictureQueue::TakePack(int lane) {
  Rota& rota = packing_[lane];
  PackOrder order;
  for (int32_t rows = 0;;) {
    std::shared_ptr<Encoding> best;
    for (const auto& picture : unfinished_) {
      if (picture->lane != lane || picture->state != State::kDecoded) continue;
      if (picture->unpacked_rows == 0) continue;
      if (best == nullptr || rota.Wait(picture->tenant) < rota.Wait(best->tenant)) best = picture;
    }
    if (best == nullptr) return order;
    const View& view = best->views[best->packed];
    if (rows > 0 && rows + view.patches() > kPackRows) return order;
    rows += view.patches();
    rota.last = best->tenant;
    order.views.push_back(
        {view, std::move(best->pixels[best->packed++]), best->vectors.get() + best->packed_floats});
    best->packed_floats += view.tokens() * config_.TokenFloats();
    best->unpacked_rows -= view.patches();
    order.pictures.push_back(std::move(best));
  }
}

void PictureQueue::ViewDone(Encoding& picture) {
  if (picture.state != State::kDecoded || ++picture.finished < picture.views.size()) return;
  ++encoded_;
  Retire(picture, State::kReady);
}

void PictureQueue::Fail(Encoding& picture, absl::Status error, bool follows_name) {
  if (picture.state == State::kReady || picture.state == State::kFailed) return;
  picture.error = std::move(error);
  picture.error_follows_name = follows_name;
  cache_.Remove(picture);
  Retire(picture, State::kFailed);
}

void PictureQueue::Retire(Encoding& picture, State state) {
  picture.state = state;
  picture.file.reset();
  picture.pixels.clear();
  unfinished_.remove_if([&picture](const auto& entry) { return entry.get() == &picture; });
}

}  // namespace sardine::vision
