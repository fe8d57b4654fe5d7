#include "cli/nodes/messages.h"

#include <sys/random.h>

namespace cr {

Result<Bytes> make_secret() {
  constexpr size_t kSize = 32;
  Bytes secret(kSize);
  if (getrandom(secret.data(), kSize, 0) != kSize)
    return system_failure(-errno, "cannot get random bytes");
  return secret;
}

bool is_same_secret(ByteView shown, ByteView expected) {
  if (shown.size() != expected.size() || expected.empty()) return false;
  volatile uint8_t difference = 0;
  for (size_t i = 0; i < shown.size(); i++) difference = difference | (shown[i] ^ expected[i]);
  return difference == 0;
}

}  // namespace cr
