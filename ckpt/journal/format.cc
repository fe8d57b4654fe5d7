#include "ckpt/journal/format.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace cr::journal {

uint64_t hash_bytes(ByteView bytes, uint64_t seed) {
  return XXH64(bytes.data(), bytes.size(), seed);
}

uint32_t checksum_of(const RecordHead& record, Offset offset) {
  const auto* first = reinterpret_cast<const uint8_t*>(&record.type);
  const size_t size = sizeof record - offsetof(RecordHead, type) + record.facts_size;
  const uint64_t hash = hash_bytes(bytes_of(record.text()), hash_bytes({first, size}, offset));
  return std::max(static_cast<uint32_t>(hash), 1U);
}

uint64_t checksum_of(const Header::Facts& facts) {
  return hash_bytes({reinterpret_cast<const uint8_t*>(&facts), sizeof facts}, 0);
}

}  // namespace cr::journal
