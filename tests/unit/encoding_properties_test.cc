// Property tests of the record encoding, with random values in every field.
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "ckpt/record/field_sink.h"
#include "ckpt/state/snapshot/snapshot.h"

namespace cr {
namespace {

// Gives every field of any record an arbitrary value, so new fields are covered as they come.
class Randomizer {
 public:
  template <class T>
  void operator()(uint32_t tag, Text name, T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      value = number() % 2 == 0;
    } else if constexpr (Number<T>) {
      value = static_cast<T>(number());
    } else if constexpr (ByteString<T>) {
      value.resize(number() % 200);
      for (auto& byte : value) byte = static_cast<typename T::value_type>(random_.next());
    } else if constexpr (List<T>) {
      value.clear();
      for (uint64_t count = random_.next() % 3; count > 0; count--)
        (*this)(tag, name, value.emplace_back());
    } else {
      value.fields(*this);
    }
  }

 private:
  // Numbers of any bit length, and often small negative ones.
  uint64_t number() {
    const uint64_t bits = random_.next() >> random_.next() % 64;
    return random_.next() % 2 == 0 ? bits : ~bits;
  }

  rc::Random random_{*rc::gen::arbitrary<uint64_t>()};
};

Snapshot arbitrary_snapshot() {
  Snapshot snapshot;
  Randomizer randomizer;
  snapshot.fields(randomizer);
  return snapshot;
}

// Lists a record's values without the encoder's help.
class Listing final : public FieldSink {
 public:
  static std::string of(Snapshot snapshot) {
    Listing listing;
    snapshot.fields(listing);
    return listing.lines_;
  }

 private:
  void flag(Text name, bool value) override { text(name, value ? "yes" : "no"); }
  void signed_number(Text name, int64_t value) override { text(name, cat(value)); }
  void unsigned_number(Text name, uint64_t value) override { text(name, cat(value)); }
  void text(Text name, Text value) override { lines_ += cat(name, '=', quote(value), '\n'); }
  void bytes(Text name, ByteView value) override { text(name, text_of(value)); }
  void begin_list(Text name) override { text(name, "["); }
  void begin_record(Text name) override { text(name, "{"); }
  void end() override { text("", "}"); }

  std::string lines_;
};

// The seed is fixed, so that a failure is caused by a change to the code and can be reproduced.
template <class Property>
void holds(Property property) {
  rc::detail::TestParams parameters;
  parameters.seed = 85;
  const rc::detail::TestResult result =
      rc::detail::checkTestable(property, rc::detail::TestMetadata(), parameters);
  if (!result.is<rc::detail::SuccessResult>()) FAIL() << result;
}

TEST(EncodingProperties, EverySnapshotSurvivesARoundTrip) {
  holds([] {
    const Snapshot snapshot = arbitrary_snapshot();
    const Result<Snapshot> decoded = decode<Snapshot>(encode(snapshot));
    RC_ASSERT(decoded.ok());
    RC_ASSERT(Listing::of(*decoded) == Listing::of(snapshot));
  });
}

TEST(EncodingProperties, FieldsFromALaterVersionAreSkipped) {
  holds([] {
    Snapshot snapshot = arbitrary_snapshot();
    const auto unknown = *rc::gen::inRange<uint32_t>(1000, UINT32_MAX);
    Encoder encoder;
    encoder(unknown, "", *rc::gen::arbitrary<int64_t>());
    snapshot.fields(encoder);
    encoder(unknown, "", arbitrary_snapshot());
    const Result<Snapshot> decoded = decode<Snapshot>(encoder.take());
    RC_ASSERT(decoded.ok());
    RC_ASSERT(Listing::of(*decoded) == Listing::of(snapshot));
  });
}

TEST(EncodingProperties, ARecordCutShortIsNeverTakenForTheWhole) {
  holds([] {
    const Snapshot snapshot = arbitrary_snapshot();
    Bytes bytes = encode(snapshot);
    bytes.resize(*rc::gen::inRange<size_t>(0, bytes.size()));
    const Result<Snapshot> decoded = decode<Snapshot>(bytes);
    // RC_ASSERT evaluates both sides of ||.
    if (decoded.ok()) RC_ASSERT(Listing::of(*decoded) != Listing::of(snapshot));
  });
}

TEST(EncodingProperties, ANumberTooWideForItsFieldIsRefused) {
  holds([] {
    const auto number = *rc::gen::arbitrary<int64_t>();
    Encoder encoder;
    encoder(1, "number", number);
    const Result<Descriptor> decoded = decode<Descriptor>(encoder.take());
    RC_ASSERT(decoded.ok() == (number >= INT32_MIN && number <= INT32_MAX));
    if (decoded.ok()) RC_ASSERT(decoded->number == number);
  });
}

}  // namespace
}  // namespace cr
