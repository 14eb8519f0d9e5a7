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

// The entries whose position has the same hash as another's, in order: every duplicate, and about
// one in twenty of the rest. This is quicker than sorting them all, in far less memory.
std::vector<Item> possible_duplicates(const Pattern& pattern) {
  constexpr int kBatch = 256;
  const int hash_bits = std::bit_width(std::uint64_t(pattern.count)) + 4;
  // For each hash, one bit says that it has occurred and the next that it has occurred again.
  std::vector<std::uint8_t> table(std::size_t{1} << (hash_bits - 2));
  const auto for_each_hash = [&](auto visit) {
    for (Index begin = 0; begin < pattern.count; begin += kBatch) {
      const int size = static_cast<int>(std::min<Index>(kBatch, pattern.count - begin));
      std::uint64_t hashes[kBatch] = {};
      for (const Axis& axis : pattern.axes) {
        for (int i = 0; i < size; ++i) {
          const std::uint64_t mixed = hashes[i] ^ hashes[i] >> 32;
          hashes[i] = (mixed + axis[begin + i]) * 0x9e3779b97f4a7c15u;  // 2^64 / the golden ratio
        }
      }
      for (int i = 0; i < size; ++i) __builtin_prefetch(&table[(hashes[i] >>= 64 - hash_bits) / 4]);
      for (int i = 0; i < size; ++i) visit(begin + i, table[hashes[i] / 4], 1 << hashes[i] % 4 * 2);
    }
  };
  for_each_hash([](Index, std::uint8_t& bits, int once) { bits |= once | (bits & once) << 1; });
  std::vector<Item> items;
  for_each_hash([&](Index entry, std::uint8_t bits, int once) {
    if (bits & once << 1) items.push_back({0, entry});
  });
  return items;
}

template <class Visitor>
void for_each_position(const Pattern& pattern, std::vector<Item> items, Visitor visit) {
  const Buffer<Item> spare(items.size());
  for_each_position(pattern, 0, items.data(), spare.data(), items.size(), visit);
}

}  // namespace

Index label_positions(const Pattern& pattern, bool ascending, Index* labels, Index* firsts) {
  const Index count = pattern.count;
  if (count == 0) return 0;
  for (const Axis& axis : pattern.axes) {
    if (axis.extent == 0) throw_out_of_range(pattern, 0, count);
  }
  Index distinct = 0;
  if (ascending) {
    std::vector<Item> items(count);
    for (Index entry = 0; entry < count; ++entry) items[entry].entry = entry;
    for_each_position(pattern, std::move(items), [&](const Item* group, Index size) {
      for (Index i = 0; i < size; ++i) labels[group[i].entry] = distinct;
      firsts[distinct++] = group[0].entry;
    });
    return distinct;
  }

  // Point each duplicate at the first entry of its group: few writes land at random.
  std::iota(labels, labels + count, Index{0});
  for_each_position(pattern, possible_duplicates(pattern), [&](const Item* group, Index size) {
    for (Index i = 1; i < size; ++i) labels[group[i].entry] = group[0].entry;
  });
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
