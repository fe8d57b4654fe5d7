// Implements allocator.h with malloc, for the command and the unit tests.
#include <cstdlib>

#include "ckpt/base/allocator.h"
#include "ckpt/sys/log.h"

namespace cr {

void* allocate(size_t size) {
  void* block = std::malloc(size == 0 ? 1 : size);
  if (block == nullptr) die("out of memory; raise the memory limit and try again");
  return block;
}

void deallocate(void* block, size_t /*size*/) { std::free(block); }

}  // namespace cr
