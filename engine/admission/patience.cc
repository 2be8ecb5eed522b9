#include "engine/admission/patience.h"

#include <algorithm>
#include <utility>

namespace sardine::admission {
namespace {

constexpr size_t kSamples = 256;
// A client that leaves sooner has changed its mind.
constexpr double kLeastAge = 0.2;
constexpr int kMoments = 3;
// The rest are shares or multiples of an age at which clients leave.
constexpr double kBetweenMoments = 0.02;
constexpr double kTimeoutJitter = 0.05;
constexpr double kMemory = 2;
constexpr double kIdleMemory = 0.25;
constexpr double kDoubling = 40;  // The time in which the limit doubles.

}  // namespace

void Patience::NoteLeft(double now, double age) {
  if (age < kLeastAge) return;
  left_.push_back({now, age});
  if (left_.size() > kSamples) left_.pop_front();
  last_trouble_ = now;
  has_news_ = true;
}

void Patience::NoteServed(double now, double age) {
  served_.push_back({now, age});
  if (served_.size() > kSamples) served_.pop_front();
}

bool Patience::LeftAtSeveralMoments() const {
  int moments = 0;
  double last = -INFINITY;
  for (const Sample& sample : left_) {
    if (sample.time - last < kBetweenMoments * sample.age) continue;
    last = sample.time;
    ++moments;
  }
  // So many at once hide how long the leaving has gone on.
  return moments >= kMoments || (left_.size() == kSamples && limit_ < INFINITY);
}

// By Kaplan and Meier's estimate, in which a client that was served or still waits counts up to its
// age.
void Patience::Learn(const std::vector<double>& waiting) {
  if (!std::exchange(has_news_, false) || !LeftAtSeveralMoments()) return;
  std::vector<std::pair<double, bool>> clients;  // Each one's age, and whether it has left.
  clients.reserve(left_.size() + served_.size() + waiting.size());
  for (const Sample& sample : left_) clients.emplace_back(sample.age, true);
  for (const Sample& sample : served_) {
    if (sample.time >= left_.front().time - left_.front().age) {
      clients.emplace_back(sample.age, false);
    }
  }
  for (const double age : waiting) clients.emplace_back(age, false);
  std::ranges::sort(clients);

  double staying = 1;
  double first_tenth = INFINITY;
  int leavers = 0;
  for (size_t i = 0; i < clients.size(); ++i) {
    const auto [age, has_left] = clients[i];
    if (!has_left) continue;
    staying *= 1 - 1 / static_cast<double>(clients.size() - i);
    if (staying < 0.9) first_tenth = std::min(first_tenth, age);
    if (++leavers < kMoments || staying >= 0.5) continue;
    if (timeouts_only_ && first_tenth < (1 - kTimeoutJitter) * age) return;
    limit_ = std::max(first_tenth, age / 2);
    return;
  }
}

void Patience::ForgetIfOver(double now, bool idle) {
  if (left_.empty()) return;
  const double age = limit_ < INFINITY ? limit_ : left_.back().age;
  if (now - last_trouble_ > (idle ? kIdleMemory : kMemory) * age) *this = Patience(timeouts_only_);
}

double Patience::Limit(double now) const {
  if (limit_ == INFINITY) return limit_;
  return limit_ * std::exp2((now - left_.back().time) / (kDoubling * limit_));
}

}  // namespace sardine::admission
