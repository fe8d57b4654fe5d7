#pragma once

namespace cr {

void reset_set_id_after_fork();

}  // namespace cr
