// Takes apart a command line of Apptainer or Singularity, so that ckpt can put itself between the
// container and the program. From outside, the runtime cannot enter the container's processes.
#pragma once

#include "ckpt/base/result.h"

namespace cr {

struct ContainerLine {
  Vector<String> launcher;  // Such as: apptainer --silent exec
  Vector<String> options;
  String image;
  Vector<String> program;  // What runs in the container, with its arguments.
};

bool is_container_launcher(Text program);

// Refuses a form in which the job could not be saved, and gives the line that works.
Result<ContainerLine> parse_container_line(const Vector<String>& command);

}  // namespace cr
