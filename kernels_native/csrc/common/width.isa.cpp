#include "common/isa.h"

namespace opcheck::OPCHECK_ISA {

int vector_bytes() { return OPCHECK_VECTOR_BYTES; }

}  // namespace opcheck::OPCHECK_ISA
