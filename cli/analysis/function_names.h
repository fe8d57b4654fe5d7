// Finds the name of the function at an address of a module, using only the image.
#pragma once

#include "cli/analysis/module.h"

namespace cr {

struct Function {
  Range range;
  String symbol;
};

class FunctionNames {
 public:
  // Takes the symbol table that the image carries, or else the dynamic symbols in memory.
  static Result<FunctionNames> read(SavedMemory& memory, const Module& module);

  const Function* at(uint64_t address) const;

 private:
  Vector<Function> functions_;  // In order of address.
};

// The name as the C++ or Fortran source has it.
String demangle(const String& symbol);

}  // namespace cr
