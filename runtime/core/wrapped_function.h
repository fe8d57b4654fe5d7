// How a wrapper finds and calls the libc function that it wraps.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstdint>

#include "runtime/core/job.h"

// Declares a wrapper. It is weak, so that a program with a usleep() of its own still links with
// libckpt.a.
#define CR_WRAPPER CR_EXPORT __attribute__((weak))

// Gives a wrapper a second name, such as open64 for open, which are the same on a 64-bit processor.
#define CR_WRAPPER_ALIAS(alias, name) asm(".weak " #alias "\n.set " #alias ", " #name)

// The definition of `name` that follows the runtime's in the link order, normally libc's. The
// optional arguments are its Home and its symbol version.
#define CR_NEXT(name, ...)                                                         \
  ([] {                                                                            \
    [[gnu::section("ckpt_wrapped")]] static constinit cr::WrappedFunction wrapped( \
        #name __VA_OPT__(, ) __VA_ARGS__);                                         \
    return reinterpret_cast<decltype(&::name)>(wrapped.address());                 \
  }())

namespace cr {

enum class Library : uint8_t { kLibc, kPthread, kRealtime, kAsyncLookup };

// Where glibc keeps a function: in libc.so.6 from version 2.`since` on, and before that in
// `library` or nowhere.
struct Home {
  uint8_t since = 0;
  Library library = Library::kLibc;
};

inline constexpr Home kInLibc{};
inline constexpr Home kInPthread{34, Library::kPthread};
inline constexpr Home kInRealtime{34, Library::kRealtime};
inline constexpr Home kInAsyncLookup{34, Library::kAsyncLookup};

// One wrapped function. It is aligned to its size, so that the section of all of them is an array.
class alignas(32) WrappedFunction {
 public:
  // Before glibc 2.36 RTLD_NEXT finds a function's oldest version, so a function that has several
  // versions names the one that it wants.
  constexpr explicit WrappedFunction(const char* name, Home home = kInLibc,
                                     const char* version = nullptr)
      : name_(name), version_(version), home_(home) {}

  // Never null. If this glibc lacks the function, the result is a function that fails with ENOSYS.
  void* address() {
    void* found = address_.load(std::memory_order_relaxed);
    return found != nullptr ? found : resolve_late();
  }

  Home home() const { return home_; }
  bool resolve_in(void* handle);

 private:
  void* resolve_late();

  std::atomic<void*> address_ = nullptr;
  const char* name_;
  const char* version_;
  Home home_;
};
static_assert(sizeof(WrappedFunction) == 32);

// Looks up the wrapped functions. It runs at the start, before libc has run its constructors.
void resolve_wrapped_functions();

uint64_t glibc_minor_version();

// Turns a result of the kernel's form, a negated errno, into libc's form, -1 and errno.
inline int with_errno(long result) {
  if (result >= 0) return static_cast<int>(result);
  errno = static_cast<int>(-result);
  return -1;
}

// Maps memory for a wrapper, which has no allocator. Returns the address or a negated errno.
inline long map_anonymous(size_t size) {
  return sys(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

}  // namespace cr
