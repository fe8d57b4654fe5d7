// Who gets which signal when a file of any kind is ready: O_ASYNC, F_SETOWN and F_SETSIG.
#include "ckpt/state/files/saved_holder.h"

namespace cr {
namespace {

struct SignalOwners {
  struct Owner {
    SavedHolder holder;
    int type = F_OWNER_PID;
    int id = 0;
    int signal = 0;
    bool async = false;

    template <class V>
    void fields(V& v) {
      v(1, "holder", holder);
      v(2, "type", type);
      v(3, "id", id);
      v(4, "signal", signal);
      v(5, "async", async);
    }
  };

  struct Record {
    Vector<Owner> owners;

    template <class V>
    void fields(V& v) {
      v(1, "owners", owners);
    }
  };

  static Result<Record> capture(Capture& capture, std::span<const LiveFile> files) {
    Record record;
    for (const LiveFile& file : files) {
      f_owner_ex owner{};
      if (sys(SYS_fcntl, file.fd, F_GETOWN_EX, &owner) < 0) continue;
      const auto signal = static_cast<int>(sys(SYS_fcntl, file.fd, F_GETSIG));
      const bool async = (file.flags & O_ASYNC) != 0;
      if (owner.pid == 0 && signal == 0 && !async) continue;
      record.owners.push_back(
          {saved_holder(capture, file.holders[0]), owner.type, owner.pid, signal, async});
    }
    return record;
  }

  static Status restore(const Record& /*record*/, Reopening& /*reopening*/) { return {}; }

  static long restore_owner(const Owner& saved, bool keep_ids) {
    const struct {
      int type;
      int id;
    } owner = {saved.type, saved.id};
    if (saved.id == 0) return 0;
    if (keep_ids && sys(SYS_fcntl, saved.holder.number, F_SETOWN_EX, &owner) == 0) return 0;
    // The process stands in for an id that has changed, and for a thread that is yet to start.
    return sys(SYS_fcntl, saved.holder.number, F_SETOWN, own_pid());
  }

  static Status finish(const Record& record, const Restoration& restoration,
                       const Process& process) {
    for (const Owner& saved : record.owners) {
      if (saved.holder.pid != process.pid) continue;
      const int fd = saved.holder.number;
      long result = sys(SYS_fcntl, fd, F_SETSIG, saved.signal);
      if (result == 0) result = restore_owner(saved, restoration.keep_ids);
      // Only now, since each signal carries the number through which this flag was set.
      if (result == 0 && saved.async) {
        result = sys(SYS_fcntl, fd, F_SETFL, sys(SYS_fcntl, fd, F_GETFL) | O_ASYNC);
      }
      CR_TRY(check(result, "cannot restore the signal of descriptor ", fd));
    }
    return {};
  }
};

}  // namespace

extern const Kind kSignalOwnerKind = make_kind<SignalOwners>(6, "signal owners");

}  // namespace cr
