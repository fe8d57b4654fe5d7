#include "ckpt/state/descriptions.h"

#include <linux/kcmp.h>

#include <algorithm>
#include <csignal>
#include <tuple>

#include "ckpt/state/paths/path_utils.h"
#include "ckpt/sys/forced.h"

namespace cr {
namespace {

struct DescriptorEntry {
  Holder holder;
  FdRef fd;
  int flags = 0;
  FileStatus status{};
  // Among entries with the same identity(), the entries that share an open file description have
  // the same value.
  size_t description = 0;

  auto identity() const { return std::tuple(status.st_dev, status.st_ino, flags, !fd.valid()); }
};

auto position(Holder holder) { return std::pair(holder.process, holder.number); }

String link_path(const CaptureContext& capture, const DescriptorEntry& entry) {
  if (entry.fd >= 0) return descriptor_path(entry.fd);
  return cat(capture.processes[entry.holder.process].proc, "/fd/", entry.holder.number);
}

Result<Vector<DescriptorEntry>> list_entries(const CaptureContext& capture) {
  Vector<DescriptorEntry> entries;
  for (size_t process = 0; process < capture.processes.size(); process++) {
    for (const LiveDescriptor& live : capture.processes[process].descriptors) {
      DescriptorEntry entry{.holder = {process, live.number}, .fd = live.duplicate};
      entry.description = entries.size();
      if (entry.fd >= 0) {
        const long result = sys(SYS_fstat, entry.fd, &entry.status);
        if (result < 0) {
          return system_failure(result, "cannot examine ", describe_holder(capture, entry.holder));
        }
        entry.flags = static_cast<int>(sys(SYS_fcntl, entry.fd, F_GETFL));
      }
      entries.push_back(entry);
    }
  }
  return entries;
}

// Returns 0 if the entries share an open file description. Otherwise returns 1 or 2, which sorts
// them in an order that the kernel chooses.
long compare_descriptions(int pid, const DescriptorEntry& a, const DescriptorEntry& b) {
  return a.fd.is(b.fd) ? 0 : sys(SYS_kcmp, pid, pid, KCMP_FILE, a.fd, b.fd);
}

bool group_by_kcmp(std::span<DescriptorEntry> alike) {
  const int self = own_tid();
  if (forced("no-kcmp") || sys(SYS_kcmp, self, self, KCMP_FILE, alike[0].fd, alike[1].fd) < 0)
    return false;
  std::ranges::sort(alike, [&](const DescriptorEntry& a, const DescriptorEntry& b) {
    return compare_descriptions(self, a, b) == 1;
  });
  for (size_t i = 1; i < alike.size(); i++) {
    if (compare_descriptions(self, alike[i - 1], alike[i]) == 0) {
      alike[i].description = alike[i - 1].description;
    }
  }
  return true;
}

// The fallback for kernels without kcmp(). The F_SETSIG value belongs to the open file description,
// and the values 0 and SIGIO select the same signal, so it can hold one bit harmlessly. Every entry
// writes its index there one bit at a time, and reads back the index of the last entry that shares
// its description.
void group_by_marking(std::span<DescriptorEntry> alike) {
  Vector<long> signals;
  for (DescriptorEntry& entry : alike) {
    signals.push_back(sys(SYS_fcntl, entry.fd, F_GETSIG));
    entry.description = 0;
  }
  for (size_t bit = 1; bit < alike.size(); bit *= 2) {
    for (size_t i = 0; i < alike.size(); i++) {
      sys(SYS_fcntl, alike[i].fd, F_SETSIG, (i & bit) != 0 ? SIGIO : 0);
    }
    // An O_PATH description rejects both calls, but it has no state that could be shared.
    for (DescriptorEntry& entry : alike) {
      if (sys(SYS_fcntl, entry.fd, F_GETSIG) == SIGIO) entry.description |= bit;
    }
  }
  for (size_t i = 0; i < alike.size(); i++) sys(SYS_fcntl, alike[i].fd, F_SETSIG, signals[i]);
}

Status add_descriptions(const CaptureContext& capture, std::span<DescriptorEntry> alike,
                        Vector<LiveFile>& files) {
  if (alike.size() > 1 && alike[0].fd >= 0 && !group_by_kcmp(alike)) {
    group_by_marking(alike);
  }
  std::ranges::sort(alike, {}, [](const DescriptorEntry& e) {
    return std::pair(e.description, position(e.holder));
  });
  for (size_t i = 0; i < alike.size(); i++) {
    const DescriptorEntry& entry = alike[i];
    if (i == 0 || entry.description != alike[i - 1].description) {
      Result<String> link = read_link(link_path(capture, entry));
      if (!link.ok()) {
        return system_failure(link.error().code, "cannot find the path of ",
                              describe_holder(capture, entry.holder));
      }
      files.push_back({kNoOpenFile, entry.fd, entry.flags, entry.status, std::move(*link), {}});
    }
    files.back().holders.push_back(entry.holder);
  }
  return {};
}

}  // namespace

Result<Vector<LiveFile>> find_descriptions(const CaptureContext& capture) {
  CR_ASSIGN(Vector<DescriptorEntry> entries, list_entries(capture));
  std::ranges::sort(entries, {}, &DescriptorEntry::identity);
  Vector<LiveFile> files;
  for (auto first = entries.begin(); first != entries.end();) {
    const auto last = std::find_if(first, entries.end(), [&](const DescriptorEntry& e) {
      return e.identity() != first->identity();
    });
    CR_TRY(add_descriptions(capture, {first, last}, files));
    first = last;
  }
  std::ranges::sort(files, {}, [](const LiveFile& file) { return position(file.holders[0]); });
  return files;
}

}  // namespace cr
