// Copies memory of the job without memcpy().
#pragma once

#include <emmintrin.h>

#include <cstddef>
#include <cstdint>

namespace cr::storage {

// memcpy() will not do. In a job built with AddressSanitizer it refuses to read the red zones, and
// glibc's is five times slower on AMD processors at certain distances between the two addresses.
inline void copy_from_job(uint8_t* to, const uint8_t* from, size_t size) {
  constexpr size_t kLine = 64;
  constexpr size_t kPrefetchDistance = 2048;  // The hardware prefetcher stops at the end of a page.
  size_t at = 0;
  for (; at + kLine <= size; at += kLine) {
    asm("prefetcht0 %c1(%0)" : : "r"(from + at), "i"(kPrefetchDistance));
#pragma GCC unroll 4
    for (size_t part = 0; part < kLine; part += sizeof(__m128i)) {
      __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at + part));
      asm("" : "+x"(bytes));  // Keeps the compiler from making a memcpy() of the loop.
      _mm_storeu_si128(reinterpret_cast<__m128i*>(to + at + part), bytes);
    }
  }
  for (; at < size; at++) to[at] = static_cast<const volatile uint8_t*>(from)[at];
}

}  // namespace cr::storage
