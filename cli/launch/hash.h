// Hashes that name images and recognise inputs. They are stored, so they must never change.
#pragma once

#include "ckpt/base/containers.h"

namespace cr {

uint64_t hash_of(Text text, uint64_t seed = 0);
uint64_t hash_of(const Vector<String>& words);

}  // namespace cr
