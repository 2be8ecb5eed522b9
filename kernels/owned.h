#pragma once

#include <memory>
#include <utility>

namespace sardine::kernels {

// A handle: a view of a backend's memory, together with that memory, which is freed when the handle
// is destroyed or assigned to. Moving a handle leaves the view where it is. A temporary handle
// gives no view, which would dangle at once.
template <typename View>
class Owned {
 public:
  // Holds nothing, and shows a View of default values.
  Owned() = default;

  // For backends. `view` may be of a type derived from View, and destroying `memory` frees what it
  // points to.
  template <typename Derived, typename Memory>
  Owned(Derived view, Memory memory) {
    struct Holder : Derived {
      Memory memory;
    };
    view_ = std::make_shared<Holder>(Holder{std::move(view), std::move(memory)});
  }

  Owned(Owned&&) noexcept = default;
  Owned& operator=(Owned&&) noexcept = default;

  // Keeps the memory for as long as the result is held too, so that another can choose when it
  // goes.
  std::shared_ptr<const void> Pin() const { return view_; }

  explicit operator bool() const { return view_ != nullptr; }

  const View* get() const& { return view_ == nullptr ? &kNothing : view_.get(); }
  const View* operator->() const { return get(); }
  const View& operator*() const& { return *get(); }
  operator const View&() const& { return *get(); }  // NOLINT(google-explicit-constructor)

  const View* get() const&& = delete;
  const View& operator*() const&& = delete;
  operator const View&() const&& = delete;

 private:
  static constexpr View kNothing = {};

  // Unlike a unique_ptr, it remembers how to destroy a Holder.
  std::shared_ptr<const View> view_;
};

}  // namespace sardine::kernels
