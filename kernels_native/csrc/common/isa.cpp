#include "common/isa.h"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <stdexcept>

namespace opcheck {
namespace {

constexpr const char* kNames[] = {"baseline", "avx2", "avx512"};
constexpr int kUnchosen = -1;
std::atomic<int> chosen{kUnchosen};

Isa best_isa() {
#ifdef OPCHECK_X86
  // These also ask whether the operating system saves the wide registers. Every processor with AVX2
  // and FMA has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::kBaseline;
#ifdef OPCHECK_EMULATE_AVX512
  return Isa::kAvx512;
#else
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  return avx512 ? Isa::kAvx512 : Isa::kAvx2;
#endif
#else
  return Isa::kBaseline;
#endif
}

// A message must be valid UTF-8 to become a Python exception; the environment need not be.
std::string printable(std::string text) {
  for (char& c : text) {
    if (c < ' ' || c > '~') c = '?';
  }
  return text;
}

}  // namespace

std::vector<std::string> supported_isa_names() {
  return {kNames, kNames + static_cast<int>(best_isa()) + 1};
}

void select_isa(const std::string& name) {
  std::string choices;
  int index = 0;
  for (const std::string& supported : supported_isa_names()) {
    if (name == supported) {
      chosen = index;
      return;
    }
    choices += (index++ ? ", " : "") + supported;
  }
  const bool known = name == kNames[1] || name == kNames[2];
  throw std::invalid_argument("OPCHECK_ISA is '" + printable(name) + "', which " +
                              (known ? "this processor cannot run" : "is not an instruction set") +
                              "; unset it, or choose from: " + choices);
}

Isa active_isa() {
  if (chosen == kUnchosen) {
    const char* wanted = std::getenv("OPCHECK_ISA");
    select_isa(wanted && *wanted ? wanted : kNames[static_cast<int>(best_isa())]);
  }
  return static_cast<Isa>(chosen.load());
}

std::string active_isa_name() { return kNames[static_cast<int>(active_isa())]; }

Index level_2_cache_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const Index bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return bytes > 0 ? bytes : 0;
#else
  return 0;
#endif
}

int active_vector_bytes() { return OPCHECK_DISPATCH(vector_bytes)(); }

}  // namespace opcheck
