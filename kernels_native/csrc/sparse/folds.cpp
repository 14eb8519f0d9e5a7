#include <functional>
#include <stdexcept>

#include "common/parallel.h"
#include "sparse/arithmetic.h"
#include "sparse/kernels.h"

namespace opcheck::sparse {
namespace {

// Visits the blocks of each share in order, and the shares on any thread.
void for_each_block(const Pattern& pattern, Index outputs,
                    const std::function<void(const Block&)>& visit) {
  const auto read = OPCHECK_DISPATCH(read_block);
  const std::vector<Share> shares = shares_of(pattern, outputs);
  parallel_for(shares.size(), 1, [&](Index first, Index last) {
    Block block;
    const Index end = shares[last - 1].end;
    for (block.begin = shares[first].begin; block.begin < end; block.begin += Block::kCapacity) {
      block.size = static_cast<int>(std::min<Index>(Block::kCapacity, end - block.begin));
      read(pattern, block);
      visit(block);
    }
  });
}

template <class T, class Fold>
void fold_block(const Block& block, const T* values, Fold fold, T* results, Index* stored) {
  for (int i = 0, scattered = block.runs ? 0 : block.size; i < scattered; ++i) {
    const Index output = block.output[i];
    results[output] = fold(results[output], values[i]);
    ++stored[output];
  }
  for (int run = 0, i = 0; run < block.runs; ++run) {
    const Index output = block.output[run];
    const int end = block.run_end[run];
    stored[output] += end - i;
    T folded = results[output];
    for (; i < end; ++i) folded = fold(folded, values[i]);
    results[output] = folded;
  }
}

}  // namespace

template <class T>
void fold_values(const std::string& name, const Pattern& pattern, const T* values, Index terms,
                 Index outputs, T* results, Index* stored) {
  const auto run = [&](auto fold) {
    std::fill_n(results, outputs, fold.identity());
    std::fill_n(stored, outputs, 0);
    for_each_block(pattern, outputs, [&](const Block& block) {
      fold_block(block, values + block.begin, fold, results, stored);
    });
    for (Index output = 0; output < outputs; ++output) {
      results[output] = with_absent_zeros(fold, results[output], stored[output], terms);
    }
  };
  if (name == "add") return run(Add<T>{});
  if (name == "max") return run(Extreme<T, true>{});
  if (name == "min") return run(Extreme<T, false>{});
  if constexpr (std::is_same_v<T, float>) {
    if (name == "add_float16") return run(AddNarrow{11, 65504});
    if (name == "add_bfloat16") return run(AddNarrow{8, HUGE_VALF});
  }
  throw std::invalid_argument("no such fold");
}

template <class T>
bool mark_nans(const T* values, Index count, T limit, bool* results) {
  int exceeded = 0;
  for (Index i = 0; i < count; ++i) {
    results[i] = is_nan(values[i]);
    exceeded |= absolute(values[i]) > limit;
  }
  return exceeded;
}

#define OPCHECK_FOLDS(T) \
  template void fold_values(const std::string&, const Pattern&, const T*, Index, Index, T*, Index*);
OPCHECK_FOLDS(std::uint8_t)
OPCHECK_FOLDS(std::int32_t)
OPCHECK_FOLDS(std::int64_t)
OPCHECK_FOLDS(float)
OPCHECK_FOLDS(double)

template bool mark_nans(const float*, Index, float, bool*);
template bool mark_nans(const double*, Index, double, bool*);

}  // namespace opcheck::sparse
