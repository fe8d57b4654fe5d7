#include <asm/prctl.h>
#include <sys/prctl.h>

#include "ckpt/state/thread.h"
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

// For kernels that will not say. glibc has kept a thread's id here since NPTL came to x86-64.
constexpr uint64_t kTidOffsetInDescriptor = 0x2d0;

// The kernel has no call that reads a registration, but says EBUSY to one that is repeated exactly.
bool is_registered(uint64_t area, uint32_t size) {
  const long result = sys(SYS_rseq, area, size, 0, kRseqSignature);
  if (result == 0) sys(SYS_rseq, area, size, kRseqUnregister, kRseqSignature);
  return result == -EBUSY;
}

void find_rseq(ThreadAnchors& anchors) {
  if (&__rseq_size == nullptr || __rseq_size == 0) return;
  const uint64_t area = anchors.thread_pointer + __rseq_offset;
  const uint32_t rounded = (__rseq_size + kRseqAlignment - 1) / kRseqAlignment * kRseqAlignment;
  for (uint32_t size : {rounded, __rseq_size}) {
    if (!is_registered(area, size)) continue;
    anchors.rseq = area;
    anchors.rseq_size = size;
    anchors.rseq_signature = kRseqSignature;
    return;
  }
}

}  // namespace

ThreadAnchors capture_anchors() {
  ThreadAnchors anchors;
  sys(SYS_arch_prctl, ARCH_GET_FS, &anchors.thread_pointer);
  sys(SYS_arch_prctl, ARCH_GET_GS, &anchors.second_pointer);
  if (forced("no-tid-address") || sys(SYS_prctl, PR_GET_TID_ADDRESS, &anchors.tid_address) < 0) {
    anchors.tid_address = anchors.thread_pointer + kTidOffsetInDescriptor;
  }
  sys(SYS_get_robust_list, 0, &anchors.robust_list, &anchors.robust_list_size);
  find_rseq(anchors);
  return anchors;
}

}  // namespace cr
