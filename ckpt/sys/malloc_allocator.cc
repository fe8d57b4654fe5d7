// Implements allocator.h with malloc, for the command and the unit tests.
#include <cstdlib>

#include <malloc.h>
#include <unistd.h>

#include "ckpt/base/allocator.h"
#include "ckpt/sys/log.h"
#include "ckpt/sys/pages.h"

namespace cr {
namespace {

const uint64_t heap_start = address_of(sbrk(0));

}  // namespace

void* allocate(size_t size) {
  void* block = std::malloc(size == 0 ? 1 : size);
  if (block == nullptr) die("out of memory; raise the memory limit and try again");
  return block;
}

void deallocate(void* block, size_t /*size*/) { std::free(block); }

void discard_free_memory() { malloc_trim(0); }

void pack_into_huge_pages() {
  const uint64_t end = address_of(sbrk(0));
  collapse_to_huge_pages({heap_start, end});
}

}  // namespace cr
