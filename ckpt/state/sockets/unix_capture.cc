#include <linux/sockios.h>
#include <sys/un.h>

#include <algorithm>

#include "ckpt/state/sockets/unix.h"
#include "ckpt/state/sockets/unix_peers.h"

namespace cr {
namespace {

constexpr size_t kNameOffset = offsetof(sockaddr_un, sun_path);

// A relative name started from the directory that its process was in at the time.
void find_file(const Capture& capture, const LiveFile& file, const UnixLinks& links,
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
                    .reading_shut = polls(file.fd, POLLRDHUP),
                    .writing_shut = links.writing_shut};
  if (int_option(file.fd, SOL_SOCKET, SO_ACCEPTCONN) == 1) {
    socket.state = UnixState::kListening;
    socket.backlog = links.backlog;
  } else if (const auto peer = index.find(links.peer)) {
    socket.state = UnixState::kConnected;
    socket.peer = *peer;
  } else if (!peer_address(file.fd).empty()) {
    const bool closed = links.peer == 0 && (socket.type == SOCK_DGRAM || polls(file.fd, POLLHUP));
    socket.state = closed ? UnixState::kPeerClosed : UnixState::kPeerOutside;
  }
  return socket;
}

// What a client has sent before it was accepted is out of reach, and accepting cannot be undone.
Status note_waiting(const Capture& capture, std::span<const LiveFile> files, uint32_t listener,
                    const UnixLinks& links, const InodeIndex& index, Vector<UnixSocket>& sockets) {
  uint32_t place = 0;
  for (const uint64_t inode : links.waiting) {
    const auto client = index.find(inode);
    if (inode == 0 || (client && ask_count(files[*client].fd, SIOCOUTQ) > 0)) {
      return not_yet("the Unix socket at ", name_holder(capture, files[listener].holders[0]),
                     " has not accepted a client that has already written; save once it has");
    }
    if (!client) continue;
    sockets[*client].state = UnixState::kWaiting;
    sockets[*client].peer = listener;
    sockets[*client].place = place++;
  }
  return {};
}

// The kernel shows an empty packet to only one peek, so the next checkpoint would miss it. Sent
// again in the same order, the packets fit as they did before.
void renew_packets(int fd, int sender, std::span<const Packet> packets) {
  for (size_t i = 0; i < packets.size(); i++) sys(SYS_recvfrom, fd, nullptr, 0, MSG_DONTWAIT, 0, 0);
  const int room = int_option(sender, SOL_SOCKET, SO_SNDBUF);
  set_int_option(sender, SOL_SOCKET, SO_SNDBUF, INT32_MAX / 2);
  for (const Packet& packet : packets) send_packet(sender, packet.body);
  set_int_option(sender, SOL_SOCKET, SO_SNDBUF, room / 2);
}

Status capture_queue(Capture& capture, std::span<const LiveFile> files, uint32_t i,
                     Vector<UnixSocket>& sockets) {
  UnixSocket& socket = sockets[i];
  const int fd = files[i].fd;
  if (socket.state == UnixState::kListening || !polls(fd, POLLIN)) return {};
  const String holder = name_holder(capture, files[i].holders[0]);
  if (polls(fd, POLLPRI)) return not_yet(holder, " has urgent data, which cannot be saved");
  const Vector<Packet> packets =
      socket.type == SOCK_STREAM ? Vector<Packet>{peek_stream(fd)} : peek_packets(fd);
  if (std::ranges::any_of(packets, &Packet::has_descriptors)) {
    return not_yet(holder, " has descriptors in flight; save once the job has received them");
  }
  socket.queue = store_packets(capture, packets);

  if (socket.type == SOCK_STREAM || socket.state != UnixState::kConnected) return {};
  const UnixSocket& peer = sockets[socket.peer];
  const auto from_peer = [&](const Packet& packet) {
    return unix_name(packet.sender) == peer.name;
  };
  if (peer.state == UnixState::kConnected && peer.peer == i && !peer.writing_shut &&
      !socket.reading_shut && std::ranges::all_of(packets, from_peer) &&
      std::ranges::any_of(packets, [](const Packet& packet) { return packet.body.empty(); })) {
    renew_packets(fd, files[socket.peer].fd, packets);
  }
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

Result<UnixSockets::Record> UnixSockets::capture(Capture& capture,
                                                 std::span<const LiveFile> files) {
  Record record;
  if (files.empty()) return record;
  CR_ASSIGN(const Vector<UnixLinks> links, find_unix_links(capture, files));
  const InodeIndex index(files);
  OptionReader options;
  for (size_t i = 0; i < files.size(); i++) {
    UnixSocket socket = describe(files[i], links[i], index);
    socket.options = options.read(files[i].fd);
    if (socket.has_path()) find_file(capture, files[i], links[i], socket);
    const String name = socket.name.empty() ? unix_name(peer_address(files[i].fd)) : socket.name;
    set_label(capture, files[i], cat("Unix socket", name.empty() ? "" : " ", show_unix_name(name)));
    record.sockets.push_back(std::move(socket));
  }
  for (uint32_t i = 0; i < files.size(); i++) {
    CR_TRY(note_waiting(capture, files, i, links[i], index, record.sockets));
    CR_TRY(capture_queue(capture, files, i, record.sockets));
  }
  return record;
}

extern const Kind kUnixSocketKind = make_kind<UnixSockets>(31, "Unix socket");

}  // namespace cr
