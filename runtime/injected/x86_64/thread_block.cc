#include "runtime/injected/thread_block.h"

#include <asm/prctl.h>
#include <elf.h>
#include <pthread.h>

#include <cstring>

#include "ckpt/base/range.h"
#include "ckpt/sys/log.h"
#include "runtime/core/wrapped_function.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("hidden")]] const Elf64_Ehdr __ehdr_start;

namespace cr {
namespace {

// On x86-64 the variables lie just below the thread pointer, which points to itself. The thread's
// id is where glibc has it, so that runtime/wrappers/ids/ finds it.
struct alignas(64) ThreadBlock {
  uint8_t variables[512];
  uint64_t self;
  uint8_t unused[0x2d0 - sizeof self];
  std::atomic<int> tid;  // 0 if the block is free.
  std::atomic<bool> is_retired;
  ThreadBlock* next;
};

std::atomic<ThreadBlock*> blocks = nullptr;

void initialise(ThreadBlock& block) {
  const uint64_t base = address_of(&__ehdr_start);
  block.self = address_of(&block.self);
  for (const Elf64_Phdr& segment :
       std::span(pointer_to<Elf64_Phdr>(base + __ehdr_start.e_phoff), __ehdr_start.e_phnum)) {
    if (segment.p_type != PT_TLS) continue;
    const uint64_t size = round_up(segment.p_memsz, segment.p_align);
    if (size > sizeof block.variables) die("internal error: too many thread-local variables");
    std::memset(block.variables, 0, sizeof block.variables);
    std::memcpy(std::end(block.variables) - size, pointer_to(base + segment.p_vaddr),
                segment.p_filesz);
  }
}

ThreadBlock* find_block(int tid) {
  ThreadBlock* block = blocks;
  while (block != nullptr && block->tid != tid) block = block->next;
  return block;
}

// Returns null if there is no memory. Blocks are never unmapped, so the list needs no lock.
ThreadBlock* claim_block(int tid) {
  for (ThreadBlock* block = blocks; block != nullptr; block = block->next) {
    int owner = block->tid;
    const bool is_free =
        owner == 0 || (block->is_retired && sys(SYS_tgkill, job.pid, owner, 0) < 0);
    if (!is_free || !block->tid.compare_exchange_strong(owner, tid)) continue;
    block->is_retired = false;
    initialise(*block);
    return block;
  }
  const long memory = map_anonymous(sizeof(ThreadBlock));
  if (memory < 0) return nullptr;
  auto* const block = pointer_to<ThreadBlock>(memory);
  initialise(*block);
  block->tid = tid;
  block->next = blocks;
  while (!blocks.compare_exchange_weak(block->next, block)) {
  }
  return block;
}

void run_with(const ThreadBlock& block, FunctionRef<void()> work) {
  uint64_t earlier = 0;
  sys(SYS_arch_prctl, ARCH_GET_FS, &earlier);
  sys(SYS_arch_prctl, ARCH_SET_FS, block.self);
  work();
  sys(SYS_arch_prctl, ARCH_SET_FS, earlier);
}

[[gnu::noinline]] void run_with_block_on_stack(int tid, FunctionRef<void()> work) {
  ThreadBlock block{.tid = tid};
  initialise(block);
  run_with(block, work);
}

}  // namespace

// The compiler takes the thread pointer for constant within a function, so this is never inlined.
[[gnu::noinline]] void with_thread_block(int tid, FunctionRef<void()> work) {
  const ThreadBlock* block = own_pid() == job.pid ? find_block(tid) : nullptr;
  if (block == nullptr && own_pid() == job.pid && tid == own_tid()) block = claim_block(tid);
  block != nullptr ? run_with(*block, work) : run_with_block_on_stack(tid, work);
}

void retire_own_thread_block() {
  if (ThreadBlock* const block = find_block(own_tid())) block->is_retired = true;
}

void free_stale_thread_block() {
  int tid = own_tid();
  if (ThreadBlock* const block = find_block(tid)) block->tid.compare_exchange_strong(tid, 0);
}

void inherit_thread_block(int forking_thread) {
  for (ThreadBlock* block = blocks; block != nullptr; block = block->next)
    block->tid = block->tid == forking_thread ? own_tid() : 0;
}

}  // namespace cr

extern "C" pthread_t pthread_self() {
  pthread_t self = 0;
  asm volatile("mov %%fs:0, %0" : "=r"(self));
  return self;
}
