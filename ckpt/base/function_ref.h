// FunctionRef passes a lambda on, and AtScopeExit runs one later. Neither needs an allocator.
#pragma once

#include <type_traits>
#include <utility>

namespace cr {

template <class Signature>
class FunctionRef;

// A reference to a callable, like std::function but without a copy. It is valid only as long as the
// callable exists.
template <class R, class... Args>
class FunctionRef<R(Args...)> {
 public:
  template <class F>
  requires(!std::is_same_v<F, FunctionRef>) FunctionRef(const F& callable)
      : callable_(&callable), call_([](const void* target, Args... args) -> R {
          return (*static_cast<const F*>(target))(std::forward<Args>(args)...);
        }) {}

  R operator()(Args... args) const { return call_(callable_, std::forward<Args>(args)...); }

 private:
  const void* callable_;
  R (*call_)(const void*, Args...);
};

// Runs a lambda when the scope ends, so that a change to the job is undone on every path.
template <class F>
class [[nodiscard]] AtScopeExit {
 public:
  explicit AtScopeExit(F action) : action_(std::move(action)) {}
  AtScopeExit(const AtScopeExit&) = delete;
  AtScopeExit& operator=(const AtScopeExit&) = delete;
  ~AtScopeExit() { action_(); }

 private:
  F action_;
};

}  // namespace cr
