// Reads what a thread has registered with the kernel: its TLS bases, the address of its id, its
// robust futex list and its rseq area.
#include <asm/prctl.h>
#include <sys/prctl.h>

#include "ckpt/state/process/thread.h"
#include "ckpt/sys/forced.h"

// glibc 2.35 and later register an rseq area for each thread.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" __attribute__((weak, visibility("default"))) const ptrdiff_t __rseq_offset;
extern "C" __attribute__((weak, visibility("default"))) const unsigned __rseq_size;
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace cr {
namespace {

constexpr uint32_t kRseqSignature = 0x53053053;
constexpr uint32_t kRseqAlignment = 32;
constexpr int kRseqUnregister = 1;

// On x86-64, glibc's NPTL has always kept the thread id at this offset from the thread pointer.
constexpr uint64_t kTidOffsetInDescriptor = 0x2d0;

void find_rseq(ThreadRegistrations& registrations) {
  if (&__rseq_size == nullptr || __rseq_size == 0) return;
  const uint64_t area = registrations.thread_pointer + __rseq_offset;
  const uint32_t rounded = (__rseq_size + kRseqAlignment - 1) / kRseqAlignment * kRseqAlignment;
  for (uint32_t size : {rounded, __rseq_size}) {
    if (!is_rseq_registered(area, size, kRseqSignature)) continue;
    registrations.rseq = area;
    registrations.rseq_size = size;
    registrations.rseq_signature = kRseqSignature;
    return;
  }
}

}  // namespace

// No system call reads an rseq registration, but repeating the registration exactly fails with
// EBUSY.
bool is_rseq_registered(uint64_t area, uint32_t size, uint32_t signature) {
  const long result = sys(SYS_rseq, area, size, 0, signature);
  if (result == 0) sys(SYS_rseq, area, size, kRseqUnregister, signature);
  return result == -EBUSY;
}

// Registering a second, different area fails with EINVAL.
bool has_rseq_area() {
  alignas(kRseqAlignment) uint8_t probe[kRseqAlignment] = {};
  const long result = sys(SYS_rseq, probe, sizeof probe, 0, kRseqSignature);
  if (result == 0) sys(SYS_rseq, probe, sizeof probe, kRseqUnregister, kRseqSignature);
  return result == -EINVAL;
}

uint64_t cached_id_offset() { return forced("other-pthread-layout") ? 0 : kTidOffsetInDescriptor; }

ThreadRegistrations capture_thread_registrations() {
  ThreadRegistrations registrations;
  sys(SYS_arch_prctl, ARCH_GET_FS, &registrations.thread_pointer);
  sys(SYS_arch_prctl, ARCH_GET_GS, &registrations.second_pointer);
  registrations.tid_address = kUnknownTidAddress;
  if (!forced("no-tid-address")) sys(SYS_prctl, PR_GET_TID_ADDRESS, &registrations.tid_address);
  sys(SYS_get_robust_list, 0, &registrations.robust_list, &registrations.robust_list_size);
  find_rseq(registrations);
  return registrations;
}

}  // namespace cr
