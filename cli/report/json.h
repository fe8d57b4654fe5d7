// Builds a JSON document. Text goes through printable(), so the result is always valid UTF-8 and
// free of control characters, even once it has been parsed.
#pragma once

#include <memory>

#include "ckpt/base/function_ref.h"
#include "ckpt/record/field_sink.h"

namespace cr {

// Raised only when a documented key goes away or changes its meaning.
inline constexpr int kJsonVersion = 1;

class Json final : public FieldSink {
 public:
  Json();
  ~Json();

  template <class T>
  void put(Text name, const T& value) {
    if constexpr (std::is_convertible_v<T, Text>) {
      text(name, value);
    } else {
      (*this)(0, name, value);
    }
  }

  void record(Text name, FunctionRef<void()> put_fields) {
    begin_record(name);
    put_fields();
    end();
  }

  // Adds a list with one object for each item. `put_fields` fills in each object.
  template <class Items, class PutFields>
  void records(Text name, const Items& items, const PutFields& put_fields) {
    begin_list(name);
    for (const auto& item : items) record("", [&] { put_fields(item); });
    end();
  }

  void null(Text name);
  void seconds(Text name, int64_t nanoseconds);
  String render() const;

  void flag(Text name, bool value) override;
  void signed_number(Text name, int64_t value) override;
  void unsigned_number(Text name, uint64_t value) override;
  void text(Text name, Text value) override;
  void bytes(Text name, ByteView value) override;  // In hexadecimal.
  void begin_list(Text name) override;
  void begin_record(Text name) override;
  void end() override;

 private:
  // Keeps nlohmann/json's header, which is slow to compile, in one file.
  struct Tree;
  std::unique_ptr<Tree> tree_;
};

}  // namespace cr
