// The text that `ckpt try` prints.
#pragma once

#include "cli/launch/put_back.h"
#include "cli/trial/rehearsal.h"

namespace cr {

// The last lines of the files to which the job's standard streams went, made printable.
String last_lines_of(std::initializer_list<String> paths);

// `output` is from last_lines_of(). Paths below `directory` are shown relative to it.
String trial_report(const RehearsalResult& result, const PutBack& put_back, Text output,
                    Text directory);

}  // namespace cr
