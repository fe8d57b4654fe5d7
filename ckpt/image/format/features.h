// The features that an image can require of the ckpt that reads it. The header has one bit for
// each, and the record has their names, so that an older ckpt can say which feature it lacks.
#pragma once

#include "ckpt/base/result.h"

namespace cr::storage {

// The bit numbers are part of the format.
enum class Feature : uint8_t {
  kFileJournal = 0,      // A restart must undo the job's journal of file changes.
  kTracedProcesses = 1,  // The keeper must trace the processes that have the injected runtime.
  kSeveralNodes = 2,     // The image is one part of a job that spans nodes.
};

using FeatureSet = uint64_t;

constexpr FeatureSet feature_bit(Feature feature) {
  return FeatureSet{1} << static_cast<unsigned>(feature);
}

FeatureSet known_features();

// Encodes the names of `features`. ImageWriter appends the result to the image's record.
Bytes encode_feature_names(FeatureSet features);

// The error for an image that requires `unknown` features. `record` supplies their names, and may
// be empty if this ckpt could not read it.
Error unknown_features(Text image, FeatureSet unknown, ByteView record);

}  // namespace cr::storage
