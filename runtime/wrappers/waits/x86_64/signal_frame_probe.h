// Tells whether a signal handler has run during a call, from the frame that the kernel leaves on
// the stack. Nothing else shows that, since sigreturn restores all other state.
#pragma once

#include <csignal>
#include <cstddef>
#include <cstdint>

namespace cr {

// The constructor zeroes some stack below the caller's frame, where the frames of the probed call
// will lie. So both methods must be inlined into the function that makes that call.
class SignalFrameProbe {
 public:
  [[gnu::always_inline]] SignalFrameProbe() {
    asm volatile("lea %c1(%%rsp), %0" : "=r"(words_) : "i"(-kWords * int{sizeof(uint32_t)}));
    uint32_t* next = words_;
    size_t count = kWords;
    asm volatile("rep stosl" : "+D"(next), "+c"(count) : "a"(0) : "memory");
  }

  // Returns false only if no handler has run on this stack. The top word of a signal frame is a
  // magic number, within 200 bytes of the interrupted stack pointer. If the call has used much
  // stack, or the CPU lacks XSAVE and so the frame lacks that number, the deeper half of the words
  // is no longer zero.
  [[gnu::always_inline]] bool may_have_seen_handler() const {
    const volatile uint32_t* words = words_;
    for (int i = 0; i < kWords; i++) {
      if (i < kWords / 2 ? words[i] != 0 : words[i] == FP_XSTATE_MAGIC2) return true;
    }
    return false;
  }

 private:
  static constexpr int kWords = 512;

  uint32_t* words_ = nullptr;
};

}  // namespace cr
