// The handler of the control signal, through which every checkpoint begins.
#pragma once

#include <csignal>

namespace cr {

void on_control_signal(int signal, siginfo_t* info, void* frame);

}  // namespace cr
