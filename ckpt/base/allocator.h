// The allocator behind String and Vector. The runtime links the implementation in arena.cc, because
// it must not call the job's malloc. The command and the unit tests link malloc_allocator.cc.
#pragma once

#include <cstddef>

namespace cr {

// Returns memory aligned to 16 bytes, or ends the calling process if there is none. Use Pages for a
// large buffer whose allocation may fail.
void* allocate(size_t size);
void deallocate(void* block, size_t size);
// Gives the pages that hold only freed memory back to the kernel.
void discard_free_memory();
// Moves the allocated memory into huge pages where the kernel can, so that fork() has few page
// table entries to copy.
void pack_into_huge_pages();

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
