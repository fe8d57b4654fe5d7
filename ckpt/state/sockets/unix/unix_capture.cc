// Captures Unix sockets: their names, peers, options and queued packets.
#include <sys/un.h>

#include <algorithm>

#include "ckpt/state/kind/stopped_job.h"
#include "ckpt/state/sockets/in_flight.h"
#include "ckpt/state/sockets/unix/unix_backlog.h"

namespace cr {
namespace {

constexpr size_t kNameOffset = offsetof(sockaddr_un, sun_path);

// Finds the file that the socket is bound to. A relative name was resolved against the working
// directory at the time of bind(), so the job's first and present directories are tried.
void find_file(const CaptureContext& capture, const LiveFile& file, const UnixLinks& links,
               UnixSocket& socket) {
  Vector<String> directories{String()};
  if (!socket.name.starts_with('/')) {
    directories = {capture.snapshot.context.directory};
    for (const Holder holder : file.holders) {
      directories.push_back(
          read_link(cat(capture.processes[holder.process].proc, "/cwd")).value_or({}));
    }
  }
  socket.directory = directories[0];
  for (const String& directory : directories) {
    const auto status =
        status_of(directory.empty() ? socket.name : cat(directory, "/", socket.name));
    if (!status.ok() || !S_ISSOCK(status->st_mode)) continue;
    if (links.file_inode && *links.file_inode != static_cast<uint32_t>(status->st_ino)) continue;
    socket.directory = directory;
    socket.has_file = true;
    socket.mode = status->st_mode & 0777;
    return;
  }
}

UnixSocket describe(const LiveFile& file, const UnixLinks& links, const InodeIndex& index) {
  UnixSocket socket{.file = file.id,
                    .type = int_option(file.fd, SOL_SOCKET, SO_TYPE),
                    .name = unix_name(local_address(file.fd)),
                    .reading_shut = poll_for(file.fd, POLLRDHUP),
                    .writing_shut = links.writing_shut,
                    .was_reset = poll_for(file.fd, POLLERR)};
  if (int_option(file.fd, SOL_SOCKET, SO_ACCEPTCONN) == 1) {
    socket.state = UnixState::kListening;
    socket.backlog = links.backlog;
  } else if (const auto peer = index.find(links.peer)) {
    socket.state = UnixState::kConnected;
    socket.peer = *peer;
  } else if (!peer_address(file.fd).empty()) {
    const bool closed =
        links.peer == 0 && (socket.type == SOCK_DGRAM || poll_for(file.fd, POLLHUP));
    socket.state = closed ? UnixState::kPeerClosed : UnixState::kPeerOutside;
  }
  return socket;
}

// Receives the packets and sends them again. The kernel shows an empty packet to only one peek, so
// the next checkpoint would otherwise miss it. Sent in the same order, the packets fit as before.
Status requeue_packets(int fd, int sender, std::span<const Packet> packets) {
  for (size_t i = 0; i < packets.size(); i++) sys(SYS_recvfrom, fd, nullptr, 0, MSG_DONTWAIT, 0, 0);
  const Status sent = send_with_large_buffer(sender, packets);
  return sent.ok() ? Status() : job_data_lost(sent.error());
}

Status capture_queue(CaptureContext& capture, std::span<const LiveFile> files, uint32_t i,
                     Vector<UnixSocket>& sockets) {
  UnixSocket& socket = sockets[i];
  const int fd = files[i].fd;
  if (socket.state == UnixState::kListening || !poll_for(fd, POLLIN)) return {};
  const String holder = describe_holder(capture, files[i].holders[0]);
  if (poll_for(fd, POLLPRI))
    return transient_failure(holder, " has urgent data, which cannot be saved");
  CR_ASSIGN(const Packets packets, capture.in_flight->take_queue(files[i]));
  // A restart must refill this socket before it removes the socket's file again. The sockets that
  // are in flight may not exist yet at that point.
  if (socket.type == SOCK_DGRAM && socket.has_path() && !socket.has_file &&
      std::ranges::any_of(packets, [](const Packet& packet) { return !packet.files.empty(); })) {
    return transient_failure(holder,
                             " has descriptors in flight, and its file has been removed; save once "
                             "the job has received them");
  }
  socket.queue = store_packets(capture, packets);

  if (socket.type == SOCK_STREAM) return {};
  const UnixSocket& peer = sockets[socket.peer];
  const auto from_peer = [&](const Packet& packet) {
    return unix_name(packet.sender) == peer.name;
  };
  if (socket.state == UnixState::kConnected && peer.state == UnixState::kConnected &&
      peer.peer == i && !peer.writing_shut && !socket.reading_shut &&
      std::ranges::all_of(packets, from_peer) &&
      std::ranges::any_of(packets, [](const Packet& packet) { return packet.body.empty(); })) {
    return requeue_packets(fd, files[socket.peer].fd, packets);
  }
  warn_of_empty_packets(packets, holder);
  return {};
}

}  // namespace

String unix_name(const Bytes& address) {
  if (address.size() <= kNameOffset) return {};
  Text name = text_of(address).substr(kNameOffset);
  return String(name[0] == '\0' ? name : take_until(name, '\0'));
}

Bytes unix_address(Text name) {
  Bytes address{AF_UNIX, 0};
  address.insert(address.end(), name.begin(), name.end());
  return address;
}

String show_unix_name(Text name) {
  return name.starts_with('\0') ? cat("@", name.substr(1)) : String(name);
}

Result<UnixSockets::Record> UnixSockets::capture(CaptureContext& capture,
                                                 std::span<const LiveFile> files) {
  Record record;
  if (files.empty()) return record;
  CR_ASSIGN(const Vector<UnixLinks> links, find_unix_links(capture, files));
  const InodeIndex index(files);
  OptionReader options;
  for (size_t i = 0; i < files.size(); i++) {
    UnixSocket socket = describe(files[i], links[i], index);
    CR_ASSIGN(socket.options,
              options.read(files[i].fd, describe_holder(capture, files[i].holders[0])));
    if (socket.has_path()) find_file(capture, files[i], links[i], socket);
    const String name = socket.name.empty() ? unix_name(peer_address(files[i].fd)) : socket.name;
    set_label(capture, files[i], cat("Unix socket", name.empty() ? "" : " ", show_unix_name(name)));
    record.items.push_back(std::move(socket));
  }
  for (uint32_t i = 0; i < files.size(); i++) {
    CR_TRY(capture_backlog(capture, files, i, links[i], index, record.items));
    CR_TRY(capture_queue(capture, files, i, record.items));
  }
  return record;
}

extern const Kind kUnixSocketKind = make_kind<UnixSockets>(31, "Unix socket");

}  // namespace cr
