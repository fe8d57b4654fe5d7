#include "supervisor/keeper_channel.h"

#include <sys/signalfd.h>

#include "ckpt/sys/signals.h"

namespace cr {

siginfo_t ReceivedSignal::info() const {
  siginfo_t info{};
  info.si_signo = signal;
  info.si_code = code;
  info.si_errno = tag;
  info.si_pid = sender;
  info.si_value.sival_ptr = pointer_to<void>(value);
  return info;
}

Result<Fd> open_signal_queue() {
  return checked_fd(
      sys(SYS_signalfd4, -1, &kAllSignals, sizeof kAllSignals, SFD_CLOEXEC | SFD_NONBLOCK),
      "cannot make a descriptor for signals");
}

std::optional<ReceivedSignal> next_signal(int queue) {
  signalfd_siginfo info{};
  while (sys(SYS_read, queue, &info, sizeof info) == sizeof info) {
    const bool from_event = info.ssi_code > 0 && info.ssi_code != SI_KERNEL;
    const bool from_own_write = (info.ssi_signo == SIGPIPE || info.ssi_signo == SIGXFSZ) &&
                                static_cast<int>(info.ssi_pid) == own_pid();
    if (from_event || from_own_write) continue;
    return ReceivedSignal{static_cast<int>(info.ssi_signo), info.ssi_code, info.ssi_errno,
                          static_cast<int>(info.ssi_pid), info.ssi_ptr};
  }
  return std::nullopt;
}

void send_message(const Channel& channel, const KeeperMessage& message) {
  ignore(channel.send(0, encode(message)));
}

void send_warning(const Channel& supervisor, String text) {
  send_message(supervisor, {.kind = KeeperMessage::Kind::kWarning, .text = std::move(text)});
}

std::optional<KeeperMessage> next_message(const Channel& channel) {
  if (!wait_readable(channel.fd(), 0)) return std::nullopt;
  const Result<Message> message = channel.receive();
  return message.ok() ? decode<KeeperMessage>(message->body).value_or({}) : KeeperMessage();
}

}  // namespace cr
