// Saves and restores the bytes that are buffered in a pseudo-terminal. They cannot be peeked at, so
// they are read out and written back. The descriptors that are passed in may be blocking.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

// The kernel's struct termios2. libc's struct termios has a different layout.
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

// What has suspended a terminal's output, which determines what can resume it.
enum class OutputStop : uint8_t { kNone = 0, kByTcflow = 1, kByStopCharacter = 2 };

struct TerminalQueues {
  Bytes output;  // Waiting to be read from the master.
  // Waiting to be read from the slave. In canonical mode, VEOF ends a line that has no newline.
  Bytes input;
  OutputStop stop = OutputStop::kNone;

  template <class V>
  void fields(V& v) {
    v(1, "output", output);
    v(2, "input", input);
    v(3, "stop", stop);
  }
};

// Empties the terminal. The caller must call put_queues() before the job runs again.
TerminalQueues take_queues(int master, int slave);
Status put_queues(int master, int slave, const TerminalQueues& queues);

}  // namespace cr
