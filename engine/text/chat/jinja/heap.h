// What one rendering owns and what it may spend.
#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <initializer_list>

#include "engine/text/chat/jinja/stopped_clock.h"
#include "engine/text/chat/jinja/value.h"

namespace sardine::jinja {

inline constexpr int64_t kMaxSteps = 50'000'000;
inline constexpr int kMaxDepth = 1000;
inline constexpr size_t kMaxMemory = size_t{256} << 20;
inline constexpr size_t kMaxTextBytes = size_t{64} << 20;  // Of any string, and so of the output.

// Nothing is freed before the heap is. So values may form cycles or nest to any depth, and a view
// of a string or a list stays good. The memory limit is thus on all that was ever made.
class Heap {
 public:
  // Counts one level of recursion while it lives.
  class Level {
   public:
    explicit Level(Heap& heap) : heap_(heap) {
      if (heap.depth_ == kMaxDepth) Fail("nested more than ", kMaxDepth, " deep");
      ++heap.depth_;
    }
    Level(const Level&) = delete;
    ~Level() { --heap_.depth_; }

   private:
    Heap& heap_;
  };

  // With no `clock`, it has the system's.
  explicit Heap(const std::atomic<bool>* cancelled = nullptr, StoppedClock* clock = nullptr)
      : cancelled_(cancelled), clock_(clock) {}
  Heap(const Heap&) = delete;

  LocalTime Now() const { return clock_ != nullptr ? clock_->Read() : LocalTime::Now(); }

  void LowerMaxSteps(int64_t steps) { max_steps_ = std::min(max_steps_, steps); }

  // These fail past a limit. Call them before the work that they count.
  void Step(size_t count = 1) {
    steps_ += static_cast<int64_t>(count);
    if (steps_ >= next_check_) CheckSteps();
  }
  void Scan(size_t bytes) { Step(1 + bytes / 8); }
  void Use(size_t bytes);

  Text NewText(std::string_view bytes, bool typed = false);
  Value NewString(std::string_view bytes) { return Value::String(NewText(bytes)); }
  Value NewList(std::initializer_list<Value> items, Kind kind);
  Dict* NewDict();
  Loop* NewLoop();
  Value NewMethod(const Builtin* builtin, const Value& self);

  // If `a` ends its buffer, that grows in place, so that adding in a loop takes linear time.
  Text Concat(Text a, Text b);
  List Concat(List a, List b);

 private:
  friend class ListBuilder;
  friend class TextBuilder;

  void CheckSteps();
  TextBuffer& NewTextBuffer();
  ListBuffer& NewListBuffer();
  void Append(Text text, TextBuffer& buffer);
  void MarkTyped(Range range, TextBuffer& buffer);

  const std::atomic<bool>* cancelled_;
  StoppedClock* clock_;
  int64_t max_steps_ = kMaxSteps;
  int64_t steps_ = 0;
  int64_t next_check_ = 0;
  int depth_ = 0;
  size_t memory_ = 0;
  std::deque<TextBuffer> texts_;
  std::deque<ListBuffer> lists_;
  std::deque<Dict> dicts_;
  std::deque<Loop> loops_;
  std::deque<Method> methods_;
};

class TextBuilder {
 public:
  explicit TextBuilder(Heap& heap) : heap_(heap), buffer_(heap.NewTextBuffer()) {}

  void Add(Text text);
  void Add(std::string_view bytes, bool typed = false);
  void Repeat(Text text, int64_t count);

  Text text() const { return {&buffer_, 0, static_cast<uint32_t>(buffer_.bytes.size())}; }
  Value value() const { return Value::String(text()); }

 private:
  Heap& heap_;
  TextBuffer& buffer_;
};

class ListBuilder {
 public:
  explicit ListBuilder(Heap& heap) : heap_(heap), buffer_(heap.NewListBuffer()) {}

  void Add(const Value& item);
  void Reverse();

  List list() const { return {&buffer_, 0, static_cast<uint32_t>(buffer_.items.size())}; }
  Value value(Kind kind = Kind::kList) const { return Value::Of(list(), kind); }

 private:
  Heap& heap_;
  ListBuffer& buffer_;
};

}  // namespace sardine::jinja
