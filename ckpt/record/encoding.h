// The encoding of records. A record lists its fields once:
//
//   template <class V> void fields(V& v) { v(1, "path", path); v(2, "size", size); }
//
// A field is an integer, a bool, an enum, a String, Bytes, another record, or a Vector of those.
// The field's number, or tag, is part of the format and is never reused. When a record is decoded,
// an absent field keeps its default value, and an unknown field is skipped. docs/image-format.md
// has the bytes.
#pragma once

#include <algorithm>
#include <type_traits>
#include <utility>

#include "ckpt/base/compact_vector.h"
#include "ckpt/base/result.h"

namespace cr {

template <class T>
concept Number = std::is_integral_v<T> || std::is_enum_v<T>;

template <class T>
concept ByteString = std::is_same_v<T, String> || std::is_same_v<T, Bytes>;

template <class T>
concept List = !ByteString<T> && (std::is_same_v<T, Vector<typename T::value_type>> ||
                                  std::is_same_v<T, CompactVector<typename T::value_type>>);

// The integer type that holds a Number.
template <Number T>
using IntegerOf = typename std::conditional_t<std::is_enum_v<T>, std::underlying_type<T>,
                                              std::type_identity<T>>::type;

class Encoder {
 public:
  template <class T>
  void operator()(uint32_t tag, Text name, const T& value) {
    if constexpr (Number<T>) {
      const auto bits = static_cast<uint64_t>(value);
      // Zigzag, so that small negative numbers stay short.
      put_number(tag, std::is_signed_v<IntegerOf<T>> ? bits << 1 ^ (0 - (bits >> 63)) : bits);
    } else if constexpr (ByteString<T>) {
      put_bytes(tag, {reinterpret_cast<const uint8_t*>(value.data()), value.size()});
    } else if constexpr (List<T>) {
      for (const auto& item : value) (*this)(tag, name, item);
    } else {
      const size_t start = bytes_.size();
      const_cast<T&>(value).fields(*this);
      wrap_in_field(tag, start);
    }
  }

  Bytes take() { return std::move(bytes_); }

 private:
  void put_varint(uint64_t value);
  void put_number(uint32_t tag, uint64_t value);
  void put_bytes(uint32_t tag, ByteView bytes);
  // Turns the bytes from `start` on into one field, by putting its key and size before them.
  void wrap_in_field(uint32_t tag, size_t start);

  Bytes bytes_;
};

// One field as it is stored.
struct WireField {
  uint64_t tag = 0;
  bool is_number = false;
  uint64_t number = 0;  // The value if `is_number`, and otherwise the size of `bytes`.
  ByteView bytes;
};

// Parses the next field and removes it from `rest`. Returns false if the bytes are malformed.
bool take_field(ByteView& rest, WireField& field);

size_t count_fields(ByteView fields, uint64_t tag);

// Whether `size` bytes can be allocated. A failed allocation ends the process, so a size that comes
// from an image is tested with this function first.
bool can_allocate(uint64_t size);

// Decodes a record. For each stored field it visits the record's fields(), and assigns the value to
// the member that has the same tag.
class Decoder {
 public:
  // `budget` is how much memory the lists in the result may still take.
  template <class Record>
  static bool decode(ByteView bytes, Record& record, uint64_t& budget) {
    for (Decoder decoder(budget); !bytes.empty();) {
      if (!take_field(bytes, decoder.field_)) return false;
      decoder.later_fields_ = bytes;
      record.fields(decoder);
      if (!decoder.valid_) return false;
    }
    return true;
  }

  template <class T>
  void operator()(uint32_t tag, Text /*name*/, T& value) {
    if (tag == field_.tag) valid_ = assign(value);
  }

 private:
  explicit Decoder(uint64_t& budget) : budget_(budget) {}

  template <class T>
  bool assign(T& value) {
    if constexpr (Number<T>) {
      uint64_t bits = field_.number;
      if (std::is_signed_v<IntegerOf<T>>) bits = bits >> 1 ^ (0 - (bits & 1));
      const auto narrowed = static_cast<IntegerOf<T>>(bits);
      value = static_cast<T>(narrowed);
      return field_.is_number && static_cast<uint64_t>(narrowed) == bits;
    } else if constexpr (ByteString<T>) {
      const auto* first = reinterpret_cast<const typename T::value_type*>(field_.bytes.data());
      value.assign(first, first + field_.bytes.size());
      return !field_.is_number;
    } else if constexpr (List<T>) {
      if (value.size() == value.capacity()) {
        // The list gets its final size at once, since growing would take up to thrice the memory.
        const uint64_t count = value.size() + 1 + count_fields(later_fields_, field_.tag);
        const uint64_t size = count * sizeof(typename T::value_type);
        if (budget_ < size || !can_allocate(size)) return false;
        budget_ -= size;
        value.reserve(count);
      }
      return assign(value.emplace_back());
    } else {
      return !field_.is_number && decode(field_.bytes, value, budget_);
    }
  }

  WireField field_;
  ByteView later_fields_;
  uint64_t& budget_;
  bool valid_ = true;
};

template <class Record>
Bytes encode(const Record& record) {
  Encoder encoder;
  const_cast<Record&>(record).fields(encoder);
  return encoder.take();
}

// Limits the memory of a decoded record to a multiple of its encoded size. In a damaged image, two
// bytes can stand for an empty record that takes hundreds of bytes in memory. A valid record
// contains every field, and so never grows by more than this factor.
inline constexpr uint64_t kMaxGrowthInDecoding = 32;
inline constexpr uint64_t kMaxDecodedRecordSize = uint64_t{1} << 30;

template <class Record>
Result<Record> decode(ByteView bytes) {
  Record record;
  uint64_t budget = std::min(kMaxGrowthInDecoding * bytes.size(), kMaxDecodedRecordSize);
  if (!Decoder::decode(bytes, record, budget)) return failure("a record is malformed or too large");
  return record;
}

}  // namespace cr
