#include "ckpt/state/restoration.h"

namespace cr {

Relocation Restoration::relocation() const {
  return {snapshot.context.directory, context.directory, snapshot.context.temporary_directory,
          context.temporary_directory};
}

}  // namespace cr
