#include "ckpt/state/tty/terminal_queues.h"

#include <termios.h>

#include <algorithm>

#include "ckpt/base/function_ref.h"
#include "ckpt/state/kind/fd_queries.h"
#include "ckpt/sys/clock.h"

namespace cr {
namespace {

constexpr unsigned long kGetModes = _IOR('T', 0x2A, TerminalModes);
constexpr unsigned long kSetModes = _IOW('T', 0x2B, TerminalModes);

// Written bytes wait in a chain of tty buffers until a kernel worker moves them into the line
// discipline's buffer. These are the sizes of the line discipline's buffer, and of a small and a
// large buffer in the chain.
constexpr size_t kLineDisciplineBuffer = 4095;
constexpr size_t kSmallBuffer = 256;
constexpr size_t kLargeBuffer = 1792;
constexpr int64_t kWorkerTimeout = 5 * kSecond;

// Runs `work` with echo and character translation switched off, so that bytes pass unchanged.
template <class Work>
void with_raw_modes(int slave, const TerminalModes& modes, const Work& work) {
  TerminalModes plain = modes;
  plain.input = 0;
  plain.output &= ~OPOST;
  plain.local &= ICANON | EXTPROC;
  plain.characters[VERASE] = plain.characters[VKILL] = 0;
  write_modes(slave, plain);
  work(plain);
  write_modes(slave, modes);
}

bool is_canonical(const TerminalModes& modes) {
  return (modes.local & (ICANON | EXTPROC)) == ICANON;
}

bool ends_line(const TerminalModes& modes, uint8_t byte) {
  return byte == '\n' || (byte != 0 && byte == modes.characters[VEOL]);
}

void drain(int fd, Bytes& into) {
  uint8_t buffer[4096];
  for (long got = 0; (got = sys(SYS_read, fd, buffer, sizeof buffer)) > 0;) {
    into.insert(into.end(), buffer, buffer + got);
  }
}

void drain_lines(int slave, const TerminalModes& modes, Bytes& into) {
  uint8_t line[4096];
  for (long got = 0; (got = sys(SYS_read, slave, line, sizeof line)) >= 0;) {
    into.insert(into.end(), line, line + got);
    if (got == 0 || !ends_line(modes, line[got - 1])) into.push_back(modes.characters[VEOF]);
    if (poll_for(slave, POLLHUP)) return;
  }
}

void wait_for_tty_worker(int reader, size_t expected) {
  poll_for(reader, POLLIN);  // If nothing is readable yet, poll() waits for the kernel's worker.
  const int64_t deadline = monotonic_now() + kWorkerTimeout;
  while (unread_bytes(reader) < expected && monotonic_now() < deadline)
    sleep_for(50 * kMicrosecond);
}

// Waits until the kernel's worker has acted on a stop character. A stop character behind a full
// queue takes effect only later, so that case is not waited for.
void await_suspension(int slave) {
  const int64_t deadline = monotonic_now() + kWorkerTimeout;
  while (poll_for(slave, POLLOUT) && unread_bytes(slave) < kLineDisciplineBuffer &&
         monotonic_now() < deadline) {
    sleep_for(50 * kMicrosecond);
  }
}

// Writes up to `most` bytes from the start of `rest` in writes of size `piece`. Removes them from
// `rest` and returns them.
ByteView write_pieces(int writer, ByteView& rest, size_t piece, size_t most) {
  most = std::min(most, rest.size());
  size_t done = 0;
  while (done < most) {
    const long put = sys(SYS_write, writer, rest.data() + done, std::min(piece, most - done));
    if (put <= 0) break;
    done += put;
  }
  return std::exchange(rest, rest.subspan(done)).first(done);
}

// Writes `bytes` back into a terminal, and returns whether they all fit. `put_head` writes the part
// that goes into the line discipline, and `empty` drains the terminal for another attempt.
//
// How much fits depends on the sizes of the writes. The kernel limits new buffers, but reuses spare
// small buffers beyond that limit, so each large write at the start makes more room. The attempts
// use as few large writes as possible, because the job would fill any room that is left. With
// enough large writes, the terminal takes as much as any sequence of writes could have put there.
bool refill_terminal(ByteView bytes, FunctionRef<void(ByteView&)> put_head, int writer,
                     FunctionRef<void()> empty) {
  constexpr size_t kMaxLargeWrites = 60;
  sys(SYS_ioctl, writer, TCXONC, TCOON);  // A suspended terminal accepts no bytes.
  for (size_t large = 0;; large += 2) {
    ByteView rest = bytes;
    put_head(rest);
    write_pieces(writer, rest, kLargeBuffer, large * kLargeBuffer);
    write_pieces(writer, rest, kSmallBuffer, rest.size());
    // The kernel's worker may not yet have freed the last tty buffer that put_head() filled, and
    // nothing signals when it has.
    for (size_t wait = 0;
         !rest.empty() && rest.size() <= 2 * kSmallBuffer && wait < 20 + large * large; wait++) {
      sleep_for(kMillisecond);
      write_pieces(writer, rest, kSmallBuffer, rest.size());
    }
    if (rest.empty() || large == kMaxLargeWrites) return rest.empty();
    empty();
  }
}

// Returns how many bytes of `head` FIONREAD will count. In canonical mode only whole lines count.
size_t readable_part(const TerminalModes& modes, ByteView head) {
  if (!is_canonical(modes)) return head.size();
  size_t readable = 0;
  size_t seen = 0;
  for (const uint8_t byte : head) {
    const bool is_end_of_file = byte != 0 && byte == modes.characters[VEOF];
    if (!is_end_of_file) seen++;
    if (is_end_of_file || ends_line(modes, byte)) readable = seen;
  }
  return readable;
}

Bytes take_input(int slave, const TerminalModes& modes) {
  Bytes input;
  with_raw_modes(slave, modes, [&](TerminalModes plain) {
    if (is_canonical(modes)) drain_lines(slave, modes, input);
    plain.local &= ~ICANON;  // Makes a half-typed line readable.
    write_modes(slave, plain);
    drain(slave, input);
  });
  return input;
}

bool put_output(int master, int slave, const TerminalModes& modes, ByteView output) {
  bool fits = false;
  const auto put_head = [&](ByteView& rest) {
    wait_for_tty_worker(master,
                        write_pieces(slave, rest, kSmallBuffer, kLineDisciplineBuffer).size());
  };
  with_raw_modes(slave, modes, [&](const TerminalModes& /*plain*/) {
    fits = refill_terminal(output, put_head, slave, [&] {
      Bytes discarded;
      drain(master, discarded);
    });
  });
  return fits;
}

// The bytes in the line discipline have been echoed and edited already, so they are written back
// unprocessed. The bytes behind them have not, and are written in the terminal's real modes.
bool put_input(int master, int slave, const TerminalModes& modes, ByteView input) {
  const auto put_head = [&](ByteView& rest) {
    with_raw_modes(slave, modes, [&](const TerminalModes& /*plain*/) {
      wait_for_tty_worker(slave, readable_part(modes, write_pieces(master, rest, kSmallBuffer,
                                                                   kLineDisciplineBuffer)));
    });
  };
  return refill_terminal(input, put_head, master, [&] { take_input(slave, modes); });
}

}  // namespace

TerminalModes read_modes(int terminal) {
  TerminalModes modes;
  sys(SYS_ioctl, terminal, kGetModes, &modes);
  return modes;
}

long write_modes(int terminal, const TerminalModes& modes) {
  return sys(SYS_ioctl, terminal, kSetModes, &modes);
}

TerminalQueues take_queues(int master, int slave) {
  const auto master_flags = without_blocking(master);
  const auto slave_flags = without_blocking(slave);
  TerminalQueues queues;
  poll_for(slave, POLLIN);  // Lets the kernel's worker echo pending input.
  // Switch off packet mode, in which each read would start with a status byte.
  const int packets = static_cast<int>(ioctl_count(master, TIOCGPKT));
  const int off = 0;
  sys(SYS_ioctl, master, TIOCPKT, &off);
  drain(master, queues.output);
  // Now that the output is drained, the terminal is unwritable only if it is suspended.
  if (!poll_for(slave, POLLOUT)) {
    sys(SYS_ioctl, slave, TCXONC, TCOON);
    queues.stop = poll_for(slave, POLLOUT) ? OutputStop::kByTcflow : OutputStop::kByStopCharacter;
  }
  queues.input = take_input(slave, read_modes(slave));
  drain(master, queues.output);
  sys(SYS_ioctl, master, TIOCPKT, &packets);
  return queues;
}

Status put_queues(int master, int slave, const TerminalQueues& queues) {
  const auto master_flags = without_blocking(master);
  const auto slave_flags = without_blocking(slave);
  const TerminalModes modes = read_modes(slave);
  const bool output_fits = queues.output.empty() || put_output(master, slave, modes, queues.output);
  const bool input_fits = queues.input.empty() || put_input(master, slave, modes, queues.input);
  if (queues.stop == OutputStop::kByTcflow) sys(SYS_ioctl, slave, TCXONC, TCOOFF);
  if (queues.stop == OutputStop::kByStopCharacter && (modes.input & IXON) != 0) {
    sys(SYS_write, master, &modes.characters[VSTOP], 1);
    await_suspension(slave);
  }
  if (output_fits && input_fits) return {};
  return failure("a pseudo-terminal did not take back all of the bytes that were in flight");
}

}  // namespace cr
