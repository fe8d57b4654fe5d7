// Tells whether a signal handler has run during a call, from the frame that the kernel leaves on
// the stack. Nothing else shows that, since sigreturn restores all other state.
#pragma once

#include <csignal>
#include <cstddef>
#include <cstdint>

namespace cr {

// The probe clears some stack below its owner's frame, where the call's own frames will lie. So its
// functions must be inlined into the function that makes the call.
class SignalFrameProbe {
 public:
  [[gnu::always_inline]] SignalFrameProbe() {
    asm volatile("lea %c1(%%rsp), %0" : "=r"(words_) : "i"(-kWords * int{sizeof(uint32_t)}));
    uint32_t* next = words_;
    size_t count = kWords;
    asm volatile("rep stosl" : "+D"(next), "+c"(count) : "a"(0) : "memory");
  }

  // False only if no handler has run on this stack. The top word of a signal frame is a magic
  // number, within 200 bytes of the interrupted code's stack. If the call itself has gone deep, or
  // the CPU lacks XSAVE and so the number, then the deeper half of the words is no longer clear.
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
