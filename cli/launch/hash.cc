#include "cli/launch/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace cr {

uint64_t hash_of(Text text, uint64_t seed) {
  return XXH3_64bits_withSeed(text.data(), text.size(), seed);
}

uint64_t hash_of(const Vector<String>& words) {
  uint64_t hash = 0;
  for (const String& word : words) hash = hash_of(word, hash);
  return hash;
}

}  // namespace cr
