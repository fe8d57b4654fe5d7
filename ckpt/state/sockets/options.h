// The settings of a socket: its options, its packet filter and its multicast groups. Each is kept
// as the arguments of the setsockopt() that makes it.
#pragma once

#include <array>

#include "ckpt/sys/result.h"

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

// Needs no allocation, since a job may have thousands of sockets with a hundred options each.
struct OptionValue {
  std::array<uint8_t, 40> bytes{};
  uint32_t size = 0;

  Bytes copy() const { return {bytes.data(), bytes.data() + size}; }
  bool operator==(const OptionValue&) const = default;
};

// Finds the options in which sockets differ from a new one of their sort.
class OptionReader {
 public:
  // Refuses a setting that cannot be read back. `holder` names the socket in that message.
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

// Options of the last stage would change or drop the queued data that a restart sends again.
enum class OptionStage : uint8_t { kBeforeBinding, kBeforeData, kAfterData };

// Warns of an option that this host refuses, and leaves it at its default.
void apply_options(int fd, const SocketOptions& options, OptionStage stage);
void apply_all_options(int fd, const SocketOptions& options);

// A job may clear SO_REUSEADDR and SO_REUSEPORT after they have let it bind. So a restart sets them
// where it must, and at the end calls this to clear those that `options` lacks.
void clear_port_sharing(int fd, const SocketOptions& options);

}  // namespace cr
