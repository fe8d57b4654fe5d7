#include "runtime/wrappers/common/job_addresses.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstring>

#include "ckpt/protocol/agent_link.h"
#include "runtime/core/wrapped_function.h"

namespace cr {
namespace {

bool is_ip(const sockaddr* address) {
  return address != nullptr && (address->sa_family == AF_INET || address->sa_family == AF_INET6);
}

bool is_stream(int fd) {
  int type = 0;
  socklen_t size = sizeof type;
  return sys(SYS_getsockopt, fd, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_STREAM;
}

void translate(AgentMessage type, void* address, size_t size, bool has_tcp_port) {
  translate_address(job.membership.supervisor, type, {static_cast<uint8_t*>(address), size},
                    has_tcp_port);
}

// A restart between a call and the translation of its result would mix the addresses of two runs.
class NoCheckpoint : SignalsBlocked {
 public:
  NoCheckpoint() : SignalsBlocked(signal_bit(kControlSignal)) {}
};

template <class Function>
int ask_for_address(Function function, int fd, sockaddr* address, socklen_t* size) {
  if (!job.membership.spans_nodes || size == nullptr) return function(fd, address, size);
  const NoCheckpoint undisturbed;
  const socklen_t room = *size;
  const int result = function(fd, address, size);
  if (result == 0) show_job_address(fd, address, room);
  return result;
}

void show_first_host_name(utsname& names) {
  char name[sizeof names.nodename] = {};
  if (has_job_addresses() && ask_agent(job.membership.supervisor, kAskHostName, {},
                                       {reinterpret_cast<uint8_t*>(name), sizeof name - 1}) > 0)
    std::memcpy(names.nodename, name, sizeof name);
}

}  // namespace

int with_real_address(int fd, const sockaddr* address, socklen_t size,
                      FunctionRef<int(const sockaddr*)> call) {
  if (!job.membership.spans_nodes || size < sizeof(sockaddr_in) ||
      size > sizeof(sockaddr_storage) || !is_ip(address))
    return call(address);
  // A blocking connect() delays a checkpoint, which could not save the half-made connection anyway.
  const NoCheckpoint undisturbed;
  sockaddr_storage real;
  std::memcpy(&real, address, size);
  if (has_job_addresses()) translate(kAskRealAddress, &real, size, is_stream(fd));
  return call(reinterpret_cast<const sockaddr*>(&real));
}

void show_job_address(int fd, sockaddr* address, socklen_t room) {
  if (!has_job_addresses() || room < sizeof(sockaddr_in) || !is_ip(address)) return;
  const size_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  translate(kAskJobAddress, address, std::min<size_t>(room, size), is_stream(fd));
}

void show_job_interfaces(unsigned long request, void* argument) {
  std::span<ifreq> interfaces;
  if (request == SIOCGIFADDR) interfaces = {static_cast<ifreq*>(argument), 1};
  if (const auto* list = static_cast<ifconf*>(argument);
      request == SIOCGIFCONF && list->ifc_req != nullptr)
    interfaces = {list->ifc_req, list->ifc_len / sizeof(ifreq)};
  for (ifreq& interface : interfaces) show_job_address(-1, &interface.ifr_addr, sizeof(sockaddr));
}

}  // namespace cr

using namespace cr;

CR_WRAPPER int getsockname(int fd, sockaddr* address, socklen_t* size) {
  return ask_for_address(CR_NEXT(getsockname), fd, address, size);
}

CR_WRAPPER int getpeername(int fd, sockaddr* address, socklen_t* size) {
  return ask_for_address(CR_NEXT(getpeername), fd, address, size);
}

CR_WRAPPER int getifaddrs(ifaddrs** list) {
  if (!job.membership.spans_nodes) return CR_NEXT(getifaddrs)(list);
  const NoCheckpoint undisturbed;
  const int result = CR_NEXT(getifaddrs)(list);
  for (ifaddrs* entry = result == 0 ? *list : nullptr; entry != nullptr; entry = entry->ifa_next)
    show_job_address(-1, entry->ifa_addr, sizeof(sockaddr_in6));
  return result;
}

CR_WRAPPER int uname(utsname* names) {
  const int result = CR_NEXT(uname)(names);
  if (result == 0) show_first_host_name(*names);
  return result;
}

CR_WRAPPER int gethostname(char* name, size_t size) {
  if (!job.membership.spans_nodes) return CR_NEXT(gethostname)(name, size);
  utsname names{};
  sys(SYS_uname, &names);
  show_first_host_name(names);
  const size_t needed = std::strlen(names.nodename) + 1;
  std::memcpy(name, names.nodename, std::min(size, needed));
  return with_errno(size < needed ? -ENAMETOOLONG : 0);
}
