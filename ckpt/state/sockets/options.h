// Saves and restores the settings of a socket: its options, its packet filter and its multicast
// groups. Each setting is stored as the arguments of the setsockopt() call that makes it.
#pragma once

#include <array>

#include "ckpt/base/result.h"

namespace cr {

struct SocketOption {
  int level = 0;
  int name = 0;
  Bytes value;  // For SO_ATTACH_FILTER, the filter's instructions.

  template <class V>
  void fields(V& v) {
    v(1, "level", level);
    v(2, "name", name);
    v(3, "value", value);
  }
};
using SocketOptions = Vector<SocketOption>;

// An option's value in a fixed buffer. It avoids allocation, because a job may have thousands of
// sockets with a hundred options each.
struct OptionValue {
  std::array<uint8_t, 40> bytes{};
  uint32_t size = 0;

  Bytes copy() const { return {bytes.data(), bytes.data() + size}; }
  bool operator==(const OptionValue&) const = default;
};

// Finds the options in which a socket differs from a new socket of the same family and type.
class OptionReader {
 public:
  // Fails for a setting that cannot be read back. `holder` names the socket in that message.
  Result<SocketOptions> read(int fd, Text holder);

 private:
  struct Defaults {
    int family;
    int type;
    Vector<OptionValue> values;
  };
  Vector<Defaults> defaults_;
};

bool has_option(const SocketOptions& options, int level, int name);

// When a restart sets an option. The options of the last stage would alter or drop the queued data
// that the restart sends again.
enum class OptionStage : uint8_t { kBeforeBinding, kBeforeData, kAfterData };

// Sets the options of one stage. An option that this host refuses causes a warning.
void apply_options(int fd, const SocketOptions& options, OptionStage stage);
void apply_all_options(int fd, const SocketOptions& options);

// Clears SO_REUSEADDR and SO_REUSEPORT unless `options` has them. A job may clear these after
// binding, so a restart sets them wherever it needs them and calls this at the end.
void clear_port_sharing(int fd, const SocketOptions& options);

}  // namespace cr
