#pragma once

#include <cmath>
#include <deque>
#include <vector>

namespace sardine::admission {

// Learns how long one tenant's clients wait, from those that leave. Times and ages are in seconds.
//
// There is a limit only once most of the clients that reached some age have left by then, and at
// several moments. So it is not set by a few cancellations, nor by one program that ends with many
// requests open. It then grows while nobody leaves, and is forgotten when the overload is over.
class Patience {
 public:
  // With `timeouts_only`, clients must leave at about one age, as they do at a timeout. That is for
  // streams, which a client may also close because it has read enough.
  explicit Patience(bool timeouts_only = false) : timeouts_only_(timeouts_only) {}

  void NoteLeft(double now, double age);
  void NoteServed(double now, double age);
  void NoteRefused(double now) { last_trouble_ = now; }

  // Whether a client has left since the last Learn.
  bool has_news() const { return has_news_; }
  // `waiting` has the ages of the clients that still wait.
  void Learn(const std::vector<double>& waiting);
  // `idle` is whether the model has no work at all.
  void ForgetIfOver(double now, bool idle);

  bool empty() const { return left_.empty(); }
  // The age that nine clients in ten reach, or infinity.
  double Limit(double now) const;

 private:
  struct Sample {
    double time = 0;
    double age = 0;
  };

  bool LeftAtSeveralMoments() const;

  bool timeouts_only_;
  std::deque<Sample> left_;
  std::deque<Sample> served_;
  bool has_news_ = false;
  double last_trouble_ = 0;
  double limit_ = INFINITY;
};

}  // namespace sardine::admission
