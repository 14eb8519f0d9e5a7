#include "common/isa.h"
#include "common/simd.h"

namespace opcheck::OPCHECK_ISA {

int vector_bytes() { return sizeof(Vec<float>); }

}  // namespace opcheck::OPCHECK_ISA
