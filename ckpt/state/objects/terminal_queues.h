// The bytes in flight in a pseudo-terminal. They cannot be peeked at, so they are taken out and put
// back. Both descriptors may be blocking.
#pragma once

#include "ckpt/sys/result.h"

namespace cr {

// The kernel's struct termios2. libc's has another layout.
struct TerminalModes {
  uint32_t input = 0;
  uint32_t output = 0;
  uint32_t control = 0;
  uint32_t local = 0;
  uint8_t discipline = 0;
  uint8_t characters[19] = {};
  uint32_t input_speed = 0;
  uint32_t output_speed = 0;
};
static_assert(sizeof(TerminalModes) == 44);

TerminalModes read_modes(int terminal);
long write_modes(int terminal, const TerminalModes& modes);

// What has suspended a terminal's output, which decides what can start it again.
enum class OutputStop : uint8_t { kNone = 0, kByTcflow = 1, kByStopCharacter = 2 };

struct TerminalQueues {
  Bytes output;  // For the master to read.
  Bytes input;   // For the slave. In canonical mode, VEOF ends a line that has no newline.
  OutputStop stop = OutputStop::kNone;

  template <class V>
  void fields(V& v) {
    v(1, "output", output);
    v(2, "input", input);
    v(3, "stop", stop);
  }
};

TerminalQueues take_queues(int master, int slave);
Status put_queues(int master, int slave, const TerminalQueues& queues);

}  // namespace cr
