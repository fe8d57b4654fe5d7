// Finds the longest Collatz chain, with a checkpoint now and then. Its cache is left out of the
// image, since it can be filled again.
//
//   ckpt compile c++ collatz.cc -o collatz
//   ./collatz                         # finishes
//   ./collatz -_restart collatz.ckpt  # finishes again, from the last checkpoint
#include <ckpt.h>

#include <cstdint>
#include <iostream>
#include <vector>

namespace {

constexpr uint32_t kLimit = 1'000'000;
constexpr uint32_t kSaveEvery = 300'000;

// Zero, which excluded memory holds after a restart, means "not known".
uint32_t chain_length(uint32_t start, std::vector<uint32_t>& cache) {
  uint32_t steps = 0;
  uint64_t number = start;
  for (; number != 1 && (number >= start || cache[number] == 0); steps++) {
    number = number % 2 == 0 ? number / 2 : 3 * number + 1;
  }
  return cache[start] = steps + (number == 1 ? 1 : cache[number]);
}

}  // namespace

int main() {
  std::vector<uint32_t> cache(kLimit);
  const size_t cache_size = cache.size() * sizeof cache[0];
  ckpt_exclude(cache.data(), cache_size);

  uint32_t best = 1;
  uint32_t longest = 1;
  for (uint32_t start = 2; start < kLimit; start++) {
    if (const uint32_t length = chain_length(start, cache); length > longest) {
      best = start;
      longest = length;
    }
    if (start % kSaveEvery == 0 && ckpt() == CKPT_FAILED) std::cerr << ckpt_last_error() << '\n';
  }

  ckpt_include(cache.data(), cache_size);
  std::cout << best << " starts a chain of " << longest << "; restarts: " << ckpt_restart_count()
            << '\n';
}
