// Chooses at run time among the copies of a function that NAME.isa.cpp compiles.
//
//   family.h         OPCHECK_DECLARE_PER_ISA(template <class T> void scale(T* x, Index n);)
//   family.isa.cpp   namespace opcheck::OPCHECK_ISA { /* define and instantiate scale */ }
//   bindings.cpp     OPCHECK_DISPATCH(scale<float>)(x, n);
//
// A NAME.isa.cpp file must have no global with a constructor: it would run on every processor.
#pragma once

#include <string>
#include <vector>

#include "common/macros.h"

namespace opcheck {

enum class Isa { kBaseline, kAvx2, kAvx512 };

// The best that this processor runs, or the one that the variable OPCHECK_ISA names. Throws if that
// is no instruction set, or one that the processor lacks.
Isa active_isa();
std::string active_isa_name();
std::vector<std::string> supported_isa_names();
void select_isa(const std::string& name);

// The register width of the code that is dispatched to; tests hold it to the name.
int active_vector_bytes();

// Of one core; 0 if the system does not say.
Index level_2_cache_bytes();

}  // namespace opcheck

// Use inside `namespace opcheck`, or a namespace within it.
#define OPCHECK_DECLARE_PER_ISA(...) \
  namespace baseline {               \
  __VA_ARGS__                        \
  }                                  \
  namespace avx2 {                   \
  __VA_ARGS__                        \
  }                                  \
  namespace avx512 {                 \
  __VA_ARGS__                        \
  }

#ifdef OPCHECK_X86
#define OPCHECK_DISPATCH(...)                                                \
  (::opcheck::active_isa() == ::opcheck::Isa::kAvx512 ? &avx512::__VA_ARGS__ \
   : ::opcheck::active_isa() == ::opcheck::Isa::kAvx2 ? &avx2::__VA_ARGS__   \
                                                      : &baseline::__VA_ARGS__)
#else
// There is no choice to make, but a wrong OPCHECK_ISA is still refused.
#define OPCHECK_DISPATCH(...)                                                    \
  (::opcheck::active_isa() == ::opcheck::Isa::kBaseline ? &baseline::__VA_ARGS__ \
                                                        : &baseline::__VA_ARGS__)
#endif

namespace opcheck {
OPCHECK_DECLARE_PER_ISA(int vector_bytes();)
}  // namespace opcheck
