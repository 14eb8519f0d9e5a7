// The kernels on stored values. None of them merges duplicates: each takes every entry as a term.
#pragma once

#include "sparse/pattern.h"

namespace opcheck::sparse {

// Folds the values of each output in the order of storage, with zeros for the rest of its `terms`,
// and counts them in `stored`. The fold is "add", "max" or "min"; or for floats that hold
// narrower numbers, "add_float16" or "add_bfloat16".
template <class T>
void fold_values(const std::string& name, const Pattern& pattern, const T* values, Index terms,
                 Index outputs, T* results, Index* stored);

// Also tells whether any value's magnitude is above `limit`.
template <class T>
bool mark_nans(const T* values, Index count, T limit, bool* results);

// What `sum_floats` knows of one output. A sum is in doubt if it could be more than 2 eps
// sum|terms| from the one that merging duplicates first would give.
enum Standing : std::uint8_t { kNoEntries, kCertain, kInDoubt };

OPCHECK_DECLARE_PER_ISA(template <class T> void sum_floats(const Pattern& pattern, const T* values,
                                                           Index outputs, T* sums,
                                                           std::uint8_t* standings);)

}  // namespace opcheck::sparse
