#include "ckpt/state/sockets/unix/unix_backlog.h"

#include <linux/sockios.h>

#include <algorithm>

#include "ckpt/state/events/epoll.h"
#include "ckpt/state/kind/stopped_job.h"
#include "ckpt/state/paths/path_utils.h"
#include "ckpt/state/sockets/in_flight.h"

namespace cr {
namespace {

// Captures the queue of one listener. A client that has closed is listed with inode 0, and counts
// as having written, because its socket can no longer be asked.
class Backlog {
 public:
  Backlog(CaptureContext& capture, std::span<const LiveFile> files, uint32_t listener,
          Vector<UnixSocket>& sockets)
      : capture_(capture), files_(files), listener_(listener), sockets_(sockets) {}

  Status capture(const UnixLinks& links, const InodeIndex& index) {
    bool any_wrote = false;
    bool has_outside_client = false;
    for (const uint64_t inode : links.waiting) {
      std::optional<uint32_t> client = index.find(inode);
      any_wrote |= inode == 0 || (client && ioctl_count(files_[*client].fd, SIOCOUTQ) > 0);
      if (inode == 0) {
        client = sockets_.size();
        sockets_.push_back({.type = sockets_[listener_].type});
      }
      has_outside_client |= !client;
      if (!client) continue;
      sockets_[*client].state = UnixState::kWaiting;
      sockets_[*client].peer = listener_;
      sockets_[*client].place = clients_.size();
      clients_.push_back(*client);
    }
    sockets_[listener_].has_outside_clients = has_outside_client;
    if (!any_wrote) return {};
    if (has_outside_client) return refusal("a client from outside the job waits too");
    CR_TRY(prepare());
    for (size_t place = 0; place < clients_.size(); place++) CR_TRY(requeue(place));
    return has_descriptors_ ? refusal("the client has sent descriptors") : Status();
  }

 private:
  // False for a client that has closed its socket while it waits.
  bool is_open(uint32_t client) const { return client < files_.size(); }

  Error refusal(Text reason) const {
    return transient_failure(
        "the Unix socket at ", describe_holder(capture_, files_[listener_].holders[0]),
        " has not accepted a client that has already written, and ", reason, "; save once it has");
  }

  // Does everything that can fail before the listener's queue is changed.
  Status prepare() {
    const UnixSocket& listener = sockets_[listener_];
    if (listener.reading_shut || (listener.has_path() && !listener.has_file) ||
        clients_.size() > static_cast<size_t>(listener.backlog) + 1) {
      return refusal("takes no new connections");
    }
    if (listener.has_path()) {
      const String start = listener.directory.empty() ? "" : cat(listener.directory, "/");
      CR_ASSIGN(listener_file_, open_file(cat(start, listener.name), O_PATH));
      address_ = unix_address(descriptor_path(listener_file_.get()));
      if (sys(SYS_faccessat, AT_FDCWD, unix_name(address_).c_str(), W_OK) < 0) {
        return refusal("takes no new connections");
      }
    } else {
      address_ = unix_address(listener.name);
    }
    for (const uint32_t client : clients_) {
      if (is_open(client) &&
          (!sockets_[client].name.empty() || (files_[client].flags & O_ASYNC) != 0 ||
           capture_.in_flight->is_holder(files_[client].holders.back()))) {
        return refusal("a client has a name, has O_ASYNC set or is in flight itself");
      }
      CR_ASSIGN(replacements_.emplace_back(), new_socket(AF_UNIX, listener.type));
    }
    return {};
  }

  Status requeue(size_t place) {
    const Result<Fd> server = accept_from(files_[listener_].fd);
    if (!server.ok() && place == 0) return server.error();
    const Status status = server.ok()
                              ? replace(clients_[place], server->get(), replacements_[place].get())
                              : Status(server.error());
    replacements_[place].close();
    return status.ok() ? Status() : job_data_lost(status.error());
  }

  Status replace(uint32_t client, int server, int replacement) {
    if (poll_for(server, POLLPRI)) set_int_option(server, SOL_SOCKET, SO_OOBINLINE, 1);
    CR_ASSIGN(const Packets packets, peek_packets(server));
    if (is_open(client)) {
      CR_TRY(capture_.job->replace_socket(
          {files_[client].holders, replacement, listener_file_.get(), address_}));
    } else {
      CR_TRY(check(connect_to(replacement, address_), "cannot connect a Unix socket again"));
    }
    CR_TRY(send_with_large_buffer(replacement, packets));
    for (const Packet& packet : packets) has_descriptors_ |= !packet.descriptors.empty();
    UnixSocket& socket = sockets_[client];
    socket.sent = store_packets(capture_, packets);
    if (!is_open(client)) return {};
    apply_final_state(replacement, socket);
    sys(SYS_fcntl, replacement, F_SETFL, files_[client].flags);
    return copy_epoll_watches(capture_, files_[client].status, replacement);
  }

  CaptureContext& capture_;
  std::span<const LiveFile> files_;
  uint32_t listener_;
  Vector<UnixSocket>& sockets_;
  Vector<uint32_t> clients_;  // Indices into sockets_, in the order of the queue.
  Vector<Fd> replacements_;   // One new socket for each of `clients_`.
  Fd listener_file_;
  Bytes address_;
  bool has_descriptors_ = false;
};

}  // namespace

Status capture_backlog(CaptureContext& capture, std::span<const LiveFile> files, uint32_t listener,
                       const UnixLinks& links, const InodeIndex& index,
                       Vector<UnixSocket>& sockets) {
  return Backlog(capture, files, listener, sockets).capture(links, index);
}

}  // namespace cr
