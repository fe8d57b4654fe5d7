// Where String and Vector get memory. The runtime links arena.cc, because it may not call the
// job's malloc; the command and the unit tests link malloc_allocator.cc.
#pragma once

#include <cstddef>

namespace cr {

// Returns 16-byte aligned memory, or ends the calling process if there is none. Large buffers that
// may be refused come from Pages instead.
void* allocate(size_t size);
void deallocate(void* block, size_t size);

template <class T>
struct Allocator {
  using value_type = T;
  Allocator() = default;
  template <class U>
  Allocator(const Allocator<U>& /*other*/) {}
  // NOLINTBEGIN(bugprone-sizeof-expression): T may be a pointer.
  T* allocate(size_t count) { return static_cast<T*>(cr::allocate(count * sizeof(T))); }
  void deallocate(T* block, size_t count) { cr::deallocate(block, count * sizeof(T)); }
  // NOLINTEND(bugprone-sizeof-expression)
  bool operator==(const Allocator& /*other*/) const { return true; }
};

}  // namespace cr
