#include "ckpt/state/sockets/unix/unix_peers.h"

#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <linux/sock_diag.h>
#include <linux/unix_diag.h>

#include <algorithm>
#include <cstring>

#include "ckpt/state/sockets/unix/unix.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

constexpr uint8_t kSendShutdown = 2;

uint32_t word_at(ByteView bytes, size_t index) {
  uint32_t word = 0;
  if (bytes.size() >= (index + 1) * 4) std::memcpy(&word, bytes.data() + index * 4, 4);
  return word;
}

UnixLinks parse_attributes(ByteView rest) {
  UnixLinks links;
  for (rtattr header{}; rest.size() >= sizeof header;) {
    std::memcpy(&header, rest.data(), sizeof header);
    if (header.rta_len < sizeof header || header.rta_len > rest.size()) break;
    const ByteView value = rest.subspan(sizeof header, header.rta_len - sizeof header);
    rest = rest.subspan(std::min<size_t>(RTA_ALIGN(header.rta_len), rest.size()));
    if (header.rta_type == UNIX_DIAG_PEER) links.peer = word_at(value, 0);
    if (header.rta_type == UNIX_DIAG_VFS) links.file_inode = word_at(value, 0);
    if (header.rta_type == UNIX_DIAG_RQLEN) links.backlog = static_cast<int>(word_at(value, 1));
    if (header.rta_type == UNIX_DIAG_SHUTDOWN) links.writing_shut = (value[0] & kSendShutdown) != 0;
    for (size_t i = 0; header.rta_type == UNIX_DIAG_ICONS && i < value.size() / 4; i++) {
      links.waiting.push_back(word_at(value, i));
    }
  }
  return links;
}

// Dumps all Unix sockets of the host, since the kernel would walk all of them even to find a single
// socket. A dump may skip a socket while other programs close theirs, so `reported` marks the
// sockets that a dump has covered.
bool dump_links(const InodeIndex& index, Vector<UnixLinks>& links, Bytes& reported) {
  const Fd kernel(sys(SYS_socket, AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  struct {
    nlmsghdr header;
    unix_diag_req body;
  } request{{sizeof request, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST | NLM_F_DUMP},
            {.sdiag_family = AF_UNIX,
             .udiag_states = ~0U,
             .udiag_show = UDIAG_SHOW_PEER | UDIAG_SHOW_ICONS | UDIAG_SHOW_VFS | UDIAG_SHOW_RQLEN}};
  if (sys(SYS_write, kernel.get(), &request, sizeof request) < 0) return false;
  for (Bytes buffer(32 * kKiB);;) {
    const long size = sys_retry(SYS_read, kernel.get(), buffer.data(), buffer.size());
    if (size <= 0) return false;
    for (long at = 0; at < size;) {
      const auto* header = reinterpret_cast<const nlmsghdr*>(buffer.data() + at);
      const ByteView body(buffer.data() + at + sizeof *header, header->nlmsg_len - sizeof *header);
      at += NLMSG_ALIGN(header->nlmsg_len);
      if (header->nlmsg_type != SOCK_DIAG_BY_FAMILY) return word_at(body, 0) == 0;
      if (const auto found = index.find(word_at(body, 1))) {
        links[*found] = parse_attributes(body.subspan(sizeof(unix_diag_msg)));
        reported[*found] = 1;
      }
    }
  }
}

struct SocketTraits {
  int type;
  Bytes local;
  Bytes peer;
  int peer_pid;
  bool open;  // Connected, and the peer has not closed.
};

SocketTraits read_traits(int fd) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  sys(SYS_getsockopt, fd, SOL_SOCKET, SO_PEERCRED, &credentials, &size);
  SocketTraits traits{int_option(fd, SOL_SOCKET, SO_TYPE), local_address(fd), peer_address(fd),
                      credentials.pid};
  traits.open = !traits.peer.empty() && !poll_for(fd, POLLHUP);
  return traits;
}

bool may_be_peers(const SocketTraits& a, const SocketTraits& b) {
  if (!b.open && a.type != SOCK_DGRAM) return false;
  return a.type == b.type && a.peer == b.local && (a.type == SOCK_DGRAM || a.local == b.peer);
}

bool is_unnamed_pair(const SocketTraits& traits) {
  return unix_name(traits.local).empty() && unix_name(traits.peer).empty();
}

Error cannot_tell(const CaptureContext& capture, const LiveFile& file) {
  return transient_failure("cannot tell which socket ", describe_holder(capture, file.holders[0]),
                           " is connected to; have the host load the kernel module unix_diag");
}

// Infers connections without unix_diag. socketpair() gives its two ends consecutive inodes, and
// named ends can be matched by their names.
Result<Vector<UnixLinks>> infer_links(const CaptureContext& capture,
                                      std::span<const LiveFile> files, const InodeIndex& index) {
  Vector<UnixLinks> links(files.size());
  Vector<SocketTraits> traits;
  for (const LiveFile& file : files) traits.push_back(read_traits(file.fd));
  for (const auto& [inode, i] : index.entries()) {
    if (int_option(files[i].fd, SOL_SOCKET, SO_ACCEPTCONN) == 1 && poll_for(files[i].fd, POLLIN)) {
      return cannot_tell(capture, files[i]);
    }
    links[i].writing_shut =
        traits[i].open && !poll_for(files[i].fd, POLLERR) && is_shut_for_writing(files[i].fd);
    if (!traits[i].open || links[i].peer != 0) continue;
    if (is_unnamed_pair(traits[i])) {
      const auto next = index.find(inode + 1);
      if (next && may_be_peers(traits[i], traits[*next]) &&
          traits[i].peer_pid == traits[*next].peer_pid) {
        links[i].peer = inode + 1;
        links[*next].peer = inode;
      }
      continue;
    }
    for (size_t other = 0; other < files.size(); other++) {
      if (!may_be_peers(traits[i], traits[other]) || other == i) continue;
      if (traits[i].type == SOCK_DGRAM && unix_name(traits[i].peer).empty() &&
          traits[other].peer != traits[i].local) {
        continue;
      }
      if (links[i].peer != 0) return cannot_tell(capture, files[i]);
      links[i].peer = files[other].status.st_ino;
    }
  }
  for (size_t i = 0; i < files.size(); i++) {
    const auto& processes = capture.snapshot.processes;
    const bool made_by_job =
        std::ranges::find(processes, traits[i].peer_pid, &Process::pid) != processes.end();
    if (!traits[i].open || links[i].peer != 0) continue;
    if (made_by_job && traits[i].type != SOCK_DGRAM) return cannot_tell(capture, files[i]);
    if (!made_by_job) links[i].peer = UINT64_MAX;
  }
  return links;
}

}  // namespace

InodeIndex::InodeIndex(std::span<const LiveFile> files) {
  for (const LiveFile& file : files) entries_.emplace_back(file.status.st_ino, entries_.size());
  std::ranges::sort(entries_);
}

std::optional<uint32_t> InodeIndex::find(uint64_t inode) const {
  const auto found = std::ranges::lower_bound(entries_, std::pair<uint64_t, uint32_t>(inode, 0));
  if (found == entries_.end() || found->first != inode) return {};
  return found->second;
}

Result<Vector<UnixLinks>> find_unix_links(const CaptureContext& capture,
                                          std::span<const LiveFile> files) {
  constexpr int kMaxDumps = 4;
  const InodeIndex index(files);
  Vector<UnixLinks> links(files.size());
  Bytes reported(files.size());
  for (int dumps = 0; dumps < kMaxDumps && std::ranges::count(reported, 0) > 0; dumps++) {
    if (forced("no-unix-diag") || !dump_links(index, links, reported)) {
      return infer_links(capture, files, index);
    }
  }
  // A socket that no dump has reported belongs to another network namespace.
  for (size_t i = 0; i < files.size(); i++) {
    if (reported[i] == 0 && read_traits(files[i].fd).open) links[i].peer = UINT64_MAX;
  }
  return links;
}

}  // namespace cr
