#include "ckpt/record/encoding.h"

#include <cstring>

#include "ckpt/sys/pages.h"

namespace cr {
namespace {

// The low bit of a field's key says what follows it.
constexpr uint64_t kNumberKey = 0;
constexpr uint64_t kBytesKey = 1;

constexpr size_t kLongestVarint = 10;

bool take_varint(ByteView& rest, uint64_t& value) {
  value = 0;
  for (unsigned shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const uint64_t byte = rest.front();
    rest = rest.subspan(1);
    if (shift == 63 && byte > 1) return false;
    value |= (byte & 0x7f) << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

}  // namespace

void Encoder::put_varint(uint64_t value) {
  for (; value >= 0x80; value >>= 7) bytes_.push_back(static_cast<uint8_t>(value | 0x80));
  bytes_.push_back(static_cast<uint8_t>(value));
}

void Encoder::put_number(uint32_t tag, uint64_t value) {
  put_varint(uint64_t{tag} << 1 | kNumberKey);
  put_varint(value);
}

void Encoder::put_bytes(uint32_t tag, ByteView bytes) {
  put_varint(uint64_t{tag} << 1 | kBytesKey);
  put_varint(bytes.size());
  bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
}

void Encoder::wrap_in_field(uint32_t tag, size_t start) {
  const size_t end = bytes_.size();
  put_varint(uint64_t{tag} << 1 | kBytesKey);
  put_varint(end - start);
  uint8_t prefix[2 * kLongestVarint];
  const size_t size = bytes_.size() - end;
  std::memcpy(prefix, &bytes_[end], size);
  std::memmove(bytes_.data() + start + size, &bytes_[start], end - start);
  std::memcpy(&bytes_[start], prefix, size);
}

size_t count_fields(ByteView fields, uint64_t tag) {
  size_t count = 0;
  for (WireField field; take_field(fields, field);) count += field.tag == tag ? 1 : 0;
  return count;
}

// Tries twice the size, because the allocator may round a request up to a power of two.
bool can_allocate(uint64_t size) { return size < kMiB || Pages::map(2 * size).ok(); }

bool take_field(ByteView& rest, WireField& field) {
  uint64_t key = 0;
  field = {};
  if (!take_varint(rest, key) || !take_varint(rest, field.number)) return false;
  field.tag = key >> 1;
  field.is_number = (key & 1) == kNumberKey;
  if (field.is_number) return true;
  if (field.number > rest.size()) return false;
  field.bytes = rest.first(field.number);
  rest = rest.subspan(field.number);
  return true;
}

}  // namespace cr
