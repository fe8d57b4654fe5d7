// How a wrapper reaches the function that it wraps.
#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstdint>

#include "runtime/job.h"

// Weak, so that a program with a usleep() of its own still links with libckpt.a.
#define CR_WRAPPER CR_EXPORT __attribute__((weak))

// A second name for a wrapper, such as the one with "64" that means the same on this processor.
#define CR_WRAPPER_ALIAS(alias, name) asm(".weak " #alias "\n.set " #alias ", " #name)

// The next definition of `name`. Optional arguments are its Home and its symbol version.
#define CR_NEXT(name, ...)                                                         \
  ([] {                                                                            \
    [[gnu::section("ckpt_wrapped")]] static constinit cr::WrappedFunction wrapped( \
        #name __VA_OPT__(, ) __VA_ARGS__);                                         \
    return reinterpret_cast<decltype(&::name)>(wrapped.address());                 \
  }())

namespace cr {

enum class Library : uint8_t { kLibc, kPthread, kRealtime, kAsyncLookup };

// A function is in libc.so.6 from glibc 2.`since` on. Before, it is in `library` or nowhere.
struct Home {
  uint8_t since = 0;
  Library library = Library::kLibc;
};

inline constexpr Home kInLibc{};
inline constexpr Home kInPthread{34, Library::kPthread};
inline constexpr Home kInRealtime{34, Library::kRealtime};
inline constexpr Home kInAsyncLookup{34, Library::kAsyncLookup};

// Aligned to its size, so that the section is an array.
class alignas(32) WrappedFunction {
 public:
  // Before glibc 2.36 RTLD_NEXT finds a function's oldest version, so one that has changed names
  // the version that it means.
  constexpr explicit WrappedFunction(const char* name, Home home = kInLibc,
                                     const char* version = nullptr)
      : name_(name), version_(version), home_(home) {}

  // Never null: what this host lacks fails with ENOSYS.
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

uint64_t glibc_minor_version();

// Turns the kernel's result into libc's.
inline int with_errno(long result) {
  if (result >= 0) return static_cast<int>(result);
  errno = static_cast<int>(-result);
  return -1;
}

// Wrappers have no allocator. Returns the address or a negated errno.
inline long map_anonymous(size_t size) {
  return sys(SYS_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

}  // namespace cr
