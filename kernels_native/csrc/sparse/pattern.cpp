#include "sparse/pattern.h"

#include <stdexcept>
#include <string>

namespace opcheck::sparse {
namespace {

// About a tenth of a millisecond of work.
constexpr Index kEntriesPerShare = 1 << 17;

template <class I>
bool ever_falls(const Axis& axis) {
  const I* const pointers = static_cast<const I*>(axis.index);
  I falls = 0;
  for (Index i = 0; i < axis.extent; ++i) falls |= -I(pointers[i] > pointers[i + 1]);
  return falls;
}

}  // namespace

bool pointers_ascend(const Axis& axis, Index count) {
  const bool falls =
      axis.is_int64 ? ever_falls<std::int64_t>(axis) : ever_falls<std::int32_t>(axis);
  return !falls && axis[0] == 0 && axis[axis.extent] == count;
}

Index slice_holding(const Axis& axis, Index entry) {
  Index low = 0, high = axis.extent;
  while (high - low > 1) {
    const Index middle = low + (high - low) / 2;
    (axis[middle] <= entry ? low : high) = middle;
  }
  return low;
}

std::vector<Share> shares_of(const Pattern& pattern, Index outputs) {
  const Axis* slices = nullptr;
  for (const Axis& axis : pattern.axes) {
    if (axis.kept && !axis.compressed) return {{0, pattern.count, 0, outputs}};
    if (axis.kept) slices = &axis;
  }
  std::vector<Share> shares;
  Index begin = 0, first = 0;
  while (slices && pattern.count - begin > kEntriesPerShare) {
    const Index next = slice_holding(*slices, begin + kEntriesPerShare) + 1;
    shares.push_back({begin, (*slices)[next], first, next});
    begin = (*slices)[next];
    first = next;
  }
  shares.push_back({begin, pattern.count, first, outputs});
  return shares;
}

void throw_out_of_range(const Pattern& pattern, Index begin, Index end) {
  using std::to_string;
  for (Index entry = begin; entry < end; ++entry) {
    for (std::size_t number = 0; number < pattern.axes.size(); ++number) {
      const Axis& axis = pattern.axes[number];
      if (axis.compressed || (0 <= axis[entry] && axis[entry] < axis.extent)) continue;
      throw std::out_of_range("has index " + to_string(axis[entry]) + " on axis " +
                              to_string(number) + ", in entry " + to_string(entry) +
                              ", which is out of range; expected 0 <= index < " +
                              to_string(axis.extent));
    }
  }
  throw std::out_of_range("was changed while it was being read");
}

}  // namespace opcheck::sparse
