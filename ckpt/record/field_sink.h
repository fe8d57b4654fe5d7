// FieldSink visits the fields of any record by name, for code that does not know the record's type,
// such as `ckpt inspect --json`.
#pragma once

#include "ckpt/record/encoding.h"

namespace cr {

// The items of a list have an empty name.
class FieldSink {
 public:
  virtual void flag(Text name, bool value) = 0;
  virtual void signed_number(Text name, int64_t value) = 0;
  virtual void unsigned_number(Text name, uint64_t value) = 0;
  virtual void text(Text name, Text value) = 0;
  virtual void bytes(Text name, ByteView value) = 0;
  virtual void begin_list(Text name) = 0;
  virtual void begin_record(Text name) = 0;
  virtual void end() = 0;

  template <class T>
  void operator()(uint32_t tag, Text name, const T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      flag(name, value);
    } else if constexpr (Number<T>) {
      if (std::is_signed_v<IntegerOf<T>>) return signed_number(name, static_cast<int64_t>(value));
      unsigned_number(name, static_cast<uint64_t>(value));
    } else if constexpr (std::is_same_v<T, String>) {
      text(name, value);
    } else if constexpr (std::is_same_v<T, Bytes>) {
      bytes(name, value);
    } else if constexpr (List<T>) {
      begin_list(name);
      for (const auto& item : value) (*this)(tag, "", item);
      end();
    } else {
      begin_record(name);
      const_cast<T&>(value).fields(*this);
      end();
    }
  }

 protected:
  ~FieldSink() = default;
};

}  // namespace cr
