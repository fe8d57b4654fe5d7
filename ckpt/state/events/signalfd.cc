// Saves and restores signalfds. A signalfd's only state is its mask, because the signals that it
// would read are saved as the process's pending signals.
#include <sys/signalfd.h>

#include "ckpt/state/kind/each_file.h"
#include "ckpt/state/kind/fdinfo.h"

namespace cr {
namespace {

struct Signalfd {
  OpenFileId file = kNoOpenFile;
  uint64_t mask = 0;

  template <class V>
  void fields(V& v) {
    v(1, "file", file);
    v(2, "mask", mask);
  }

  static bool claims(const LiveFile& live) { return live.link == "anon_inode:[signalfd]"; }

  static Result<Signalfd> capture(CaptureContext& capture, const LiveFile& live) {
    CR_ASSIGN(const String info, read_fdinfo(capture, live.holders[0]));
    const auto mask = number_field(info, "sigmask", 16);
    if (!mask)
      return failure("cannot read the signalfd at ", describe_holder(capture, live.holders[0]));
    return Signalfd{.mask = *mask};
  }

  Result<Fd> restore(const RestoreContext& /*restore_context*/) const {
    return checked_fd(sys(SYS_signalfd4, -1, &mask, sizeof mask, SFD_CLOEXEC),
                      "cannot make a signalfd");
  }
};

}  // namespace

extern const Kind kSignalfdKind = make_kind<EachFile<Signalfd>>(22, "signalfd");

}  // namespace cr
