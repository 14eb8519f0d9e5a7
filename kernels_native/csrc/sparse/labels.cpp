// Finds the entries that share a position, by a stable radix sort from the most significant bit.
//
// Coordinates are packed into 64-bit words, as many as the shape needs. A later word is read only
// for entries that agree in the earlier ones. Time and memory follow the number of entries alone.
#include <bit>
#include <numeric>

#include "common/buffer.h"
#include "sparse/pattern.h"

namespace opcheck::sparse {
namespace {

// The write positions of 2^11 buckets still fit in the caches.
constexpr int kDigitBits = 11;
constexpr Index kInsertionLimit = 24;

struct Item {
  std::uint64_t key;
  Index entry;
};

void insertion_sort(Item* items, Index count) {
  for (Index i = 1; i < count; ++i) {
    const Item item = items[i];
    Index hole = i;
    for (; hole > 0 && items[hole - 1].key > item.key; --hole) items[hole] = items[hole - 1];
    items[hole] = item;
  }
}

// Sorts `items`; `spare` has room for as many.
void sort_items(Item* items, Item* spare, Index count) {
  if (count <= kInsertionLimit) return insertion_sort(items, count);
  std::uint64_t differing = 0;
  bool sorted = true;
  for (Index i = 1; i < count; ++i) {
    differing |= items[i].key ^ items[0].key;
    sorted &= items[i - 1].key <= items[i].key;
  }
  if (sorted) return;

  const int width = std::bit_width(differing);
  const int bits = std::min({kDigitBits, width, int(std::bit_width(std::uint64_t(count)))});
  const auto digit = [=](const Item& item) {
    return item.key >> (width - bits) & ((1 << bits) - 1);
  };
  std::vector<Index> next(1 << bits);
  for (Index i = 0; i < count; ++i) ++next[digit(items[i])];
  std::exclusive_scan(next.begin(), next.end(), next.begin(), Index{0});
  for (Index i = 0; i < count; ++i) spare[next[digit(items[i])]++] = items[i];

  // One insertion sort finishes all the short buckets, with fewer branches than one for each.
  Index begin = 0;
  for (const Index end : next) {
    if (end - begin > kInsertionLimit) sort_items(spare + begin, items, end - begin);
    begin = end;
  }
  insertion_sort(spare, count);
  std::copy_n(spare, count, items);
}

int bits_of(const Axis& axis) { return std::bit_width(std::uint64_t(axis.extent - 1)); }

// Orders the items by the axes from `first_axis` on, and calls visit(items, count) on each group
// that shares a position, in ascending order.
template <class Visitor>
void for_each_position(const Pattern& pattern, std::size_t first_axis, Item* items, Item* spare,
                       Index count, Visitor& visit) {
  std::size_t end_axis = first_axis;
  for (int bits = 0; end_axis < pattern.axes.size(); ++end_axis) {
    if ((bits += bits_of(pattern.axes[end_axis])) > 64) break;
  }
  for (Index i = 0; i < count; ++i) {
    std::uint64_t key = 0;
    for (std::size_t number = first_axis; number < end_axis; ++number) {
      const Axis& axis = pattern.axes[number];
      key = key << bits_of(axis) | std::uint64_t(axis[items[i].entry]);
    }
    items[i].key = key;
  }
  sort_items(items, spare, count);

  for (Index begin = 0, end; begin < count; begin = end) {
    for (end = begin + 1; end < count && items[end].key == items[begin].key;) ++end;
    if (end_axis < pattern.axes.size() && end - begin > 1) {
      for_each_position(pattern, end_axis, items + begin, spare, end - begin, visit);
    } else {
      visit(items + begin, end - begin);
    }
  }
}

}  // namespace

Index label_positions(const Pattern& pattern, bool ascending, Index* labels, Index* firsts) {
  const Index count = pattern.count;
  if (count == 0) return 0;
  for (const Axis& axis : pattern.axes) {
    if (axis.extent == 0) throw_out_of_range(pattern, 0, count);
  }
  Index distinct = 0;
  const Buffer<Item> items(count), spare(count);
  for (Index entry = 0; entry < count; ++entry) items[entry].entry = entry;

  if (ascending) {
    auto label = [&](const Item* group, Index size) {
      for (Index i = 0; i < size; ++i) labels[group[i].entry] = distinct;
      firsts[distinct++] = group[0].entry;
    };
    for_each_position(pattern, 0, items.data(), spare.data(), count, label);
    return distinct;
  }

  // Point each duplicate at the first entry of its group: few writes land at random.
  std::iota(labels, labels + count, Index{0});
  auto point = [&](const Item* group, Index size) {
    for (Index i = 1; i < size; ++i) labels[group[i].entry] = group[0].entry;
  };
  for_each_position(pattern, 0, items.data(), spare.data(), count, point);
  for (Index entry = 0; entry < count; ++entry) {
    if (labels[entry] == entry) {
      labels[entry] = distinct;
      firsts[distinct++] = entry;
    } else {
      labels[entry] = labels[labels[entry]];
    }
  }
  return distinct;
}

}  // namespace opcheck::sparse
