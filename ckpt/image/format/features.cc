#include "ckpt/image/format/features.h"

#include "ckpt/record/encoding.h"

namespace cr::storage {
namespace {

// In the order of their bits.
constexpr Text kFeatureNames[] = {"file journal", "traced processes", "several nodes"};

struct NamedFeature {
  uint32_t bit = 0;
  String name;

  template <class V>
  void fields(V& v) {
    v(1, "bit", bit);
    v(2, "name", name);
  }
};

// These bytes are appended to the encoded Snapshot, so the field's number must not be one that
// Snapshot uses.
struct FeatureNames {
  Vector<NamedFeature> features;

  template <class V>
  void fields(V& v) {
    v(100, "features", features);
  }
};

}  // namespace

FeatureSet known_features() { return (FeatureSet{1} << std::size(kFeatureNames)) - 1; }

Bytes encode_feature_names(FeatureSet features) {
  FeatureNames names;
  for (uint32_t bit = 0; bit < std::size(kFeatureNames); bit++) {
    if ((features >> bit & 1) != 0) names.features.push_back({bit, String(kFeatureNames[bit])});
  }
  return encode(names);
}

Error unknown_features(Text image, FeatureSet unknown, ByteView record) {
  const Vector<NamedFeature> named = decode<FeatureNames>(record).value_or({}).features;
  String list;
  for (uint32_t bit = 0; bit < 64; bit++) {
    if ((unknown >> bit & 1) == 0) continue;
    const auto found = std::ranges::find(named, bit, &NamedFeature::bit);
    list += list.empty() ? "" : ", ";
    list += found != named.end() ? quote(found->name) : cat("feature ", bit);
  }
  return failure("the image ", quote(image),
                 " needs what this ckpt (" CKPT_VERSION ") lacks: ", list,
                 "; use the ckpt that wrote it, or a later one");
}

}  // namespace cr::storage
