// Moves matrices between the caller's memory and Packs.
#pragma once

#include <algorithm>

#include "common/batch.h"
#include "ormqr/arithmetic.h"

namespace opcheck::ormqr {
inline namespace OPCHECK_TARGET {

// Shuffles are cheap while they stay inside a block of 16 bytes, so all of these do.
template <class V>
inline constexpr int kBlockLanes = 16 / sizeof(Lane<V>);

enum class Shuffle { kZipLow, kZipHigh, kEvens, kOdds };

// Where a lane of the result comes from; the second vector's lanes follow the first's.
template <class V>
constexpr int source_lane(Shuffle kind, int lane) {
  constexpr int kBlock = kBlockLanes<V>;
  const int start = lane - lane % kBlock, i = lane % kBlock;
  if (kind == Shuffle::kZipLow || kind == Shuffle::kZipHigh) {
    return start + i % 2 * kWidth<V> + i / 2 + (kind == Shuffle::kZipHigh ? kBlock / 2 : 0);
  }
  return start + 2 * i / kBlock * kWidth<V> + 2 * i % kBlock + (kind == Shuffle::kOdds);
}

template <Shuffle Kind, class V, int... Lanes>
OPCHECK_INLINE V shuffle(V a, V b, std::integer_sequence<int, Lanes...>) {
  return pick_lanes<source_lane<V>(Kind, Lanes)...>(a, b);
}

template <Shuffle Kind, class V>
OPCHECK_INLINE V shuffle(V a, V b) {
  return shuffle<Kind>(a, b, std::make_integer_sequence<int, kWidth<V>>());
}

// Transposes each square of blocks: 4 x 4 floats, or 2 x 2 doubles.
template <class V>
OPCHECK_INLINE void transpose_blocks(V* rows) {
  constexpr int kBlock = kBlockLanes<V>;
  OPCHECK_UNROLL
  for (int round = 1; round < kBlock; round *= 2) {
    V zipped[kBlock];
    OPCHECK_UNROLL
    for (int i = 0; i < kBlock / 2; ++i) {
      zipped[2 * i] = shuffle<Shuffle::kZipLow>(rows[i], rows[i + kBlock / 2]);
      zipped[2 * i + 1] = shuffle<Shuffle::kZipHigh>(rows[i], rows[i + kBlock / 2]);
    }
    OPCHECK_UNROLL
    for (int i = 0; i < kBlock; ++i) rows[i] = zipped[i];
  }
}

// Block b of the result is at base + offsets[b * kBlockLanes<V>].
template <class V, class T>
OPCHECK_INLINE V load_blocks(const T* base, const Index* offsets) {
  const auto block = [=](int b) {
    return reinterpret_cast<const float*>(base + offsets[b * kBlockLanes<V>]);
  };
#ifdef __AVX512F__
  return (V)_mm512_insertf32x8(_mm512_castps256_ps512(_mm256_loadu2_m128(block(1), block(0))),
                               _mm256_loadu2_m128(block(3), block(2)), 1);
#elif defined(__AVX2__) && OPCHECK_VECTOR_BYTES == 32
  return (V)_mm256_loadu2_m128(block(1), block(0));
#else
  V value;
  for (int b = 0; b < OPCHECK_VECTOR_BYTES / 16; ++b) {
    std::memcpy(reinterpret_cast<char*>(&value) + 16 * b, block(b), 16);
  }
  return value;
#endif
}

template <class V, class T>
OPCHECK_INLINE void store_blocks(T* base, const Index* offsets, V value) {
  OPCHECK_UNROLL
  for (int b = 0; b < OPCHECK_VECTOR_BYTES / 16; ++b) {
    std::memcpy(base + offsets[b * kBlockLanes<V>], reinterpret_cast<char*>(&value) + 16 * b, 16);
  }
}

// Neighbouring elements as one Pack. Complex ones land in an order that only store_pack undoes.
template <class T>
OPCHECK_INLINE Pack<T> load_pack(const T* from) {
  using V = Vec<Real<T>>;
  const auto* parts = reinterpret_cast<const Real<T>*>(from);
  if constexpr (kIsComplex<T>) {
    const V a = load<V>(parts), b = load<V>(parts + kWidth<V>);
    return {shuffle<Shuffle::kEvens>(a, b), shuffle<Shuffle::kOdds>(a, b)};
  } else {
    return load<V>(parts);
  }
}

template <class T>
OPCHECK_INLINE void store_pack(T* to, Pack<T> value) {
  auto* parts = reinterpret_cast<Real<T>*>(to);
  if constexpr (kIsComplex<T>) {
    store(parts, shuffle<Shuffle::kZipLow>(value.re, value.im));
    store(parts + kLanes<Real<T>>, shuffle<Shuffle::kZipHigh>(value.re, value.im));
  } else {
    store(parts, value);
  }
}

// One matrix for each lane: `shape`, moved by that lane's offset. Spare lanes repeat the last one,
// so they compute and store the same values again.
template <class T>
struct LaneMatrices {
  MatrixView<T> shape;
  Index offsets[kLanes<Real<std::remove_const_t<T>>>];
};

template <class T, int... Lanes>
OPCHECK_INLINE Pack<T> gather_element(const T* at, const Index* offsets,
                                      std::integer_sequence<int, Lanes...>) {
  using V = Vec<Real<T>>;
  if constexpr (kIsComplex<T>) {
    return {V{at[offsets[Lanes]].re...}, V{at[offsets[Lanes]].im...}};
  } else {
    return V{at[offsets[Lanes]]...};
  }
}

// to[i * to_stride] = the elements i * stride after each lane's start, for i below count.
template <class T>
OPCHECK_INLINE void gather_run(const T* from, const Index* offsets, Index stride, Index count,
                               Pack<T>* to, Index to_stride) {
  using V = Vec<Real<T>>;
  constexpr int kPerBlock = 16 / sizeof(T);
  if (stride != 1 || count < kPerBlock) {
    for (Index i = 0; i < count; ++i) {
      to[i * to_stride] =
          gather_element(from + i * stride, offsets, std::make_integer_sequence<int, kWidth<V>>());
    }
    return;
  }
  for (Index next = 0; next < count; next += kPerBlock) {
    const Index i = std::min(next, count - kPerBlock);  // The last block may overlap.
    V rows[kBlockLanes<V>];
    OPCHECK_UNROLL
    for (int r = 0; r < kBlockLanes<V>; ++r) {
      rows[r] = load_blocks<V>(from + i, offsets + r);
    }
    transpose_blocks(rows);
    OPCHECK_UNROLL
    for (int e = 0; e < kPerBlock; ++e) {
      if constexpr (kIsComplex<T>) {
        to[(i + e) * to_stride] = {rows[2 * e], rows[2 * e + 1]};
      } else {
        to[(i + e) * to_stride] = rows[e];
      }
    }
  }
}

template <class T>
OPCHECK_INLINE void scatter_run(T* to, const Index* offsets, Index stride, Index count,
                                const Pack<T>* from, Index from_stride) {
  using V = Vec<Real<T>>;
  constexpr int kPerBlock = 16 / sizeof(T);
  if (stride != 1 || count < kPerBlock) {
    for (Index i = 0; i < count; ++i) {
      const Pack<T>& value = from[i * from_stride];
      for (int lane = 0; lane < kWidth<V>; ++lane) {
        if constexpr (kIsComplex<T>) {
          to[i * stride + offsets[lane]] = {value.re[lane], value.im[lane]};
        } else {
          to[i * stride + offsets[lane]] = value[lane];
        }
      }
    }
    return;
  }
  for (Index next = 0; next < count; next += kPerBlock) {
    const Index i = std::min(next, count - kPerBlock);
    V rows[kBlockLanes<V>];
    OPCHECK_UNROLL
    for (int e = 0; e < kPerBlock; ++e) {
      if constexpr (kIsComplex<T>) {
        rows[2 * e] = from[(i + e) * from_stride].re;
        rows[2 * e + 1] = from[(i + e) * from_stride].im;
      } else {
        rows[e] = from[(i + e) * from_stride];
      }
    }
    transpose_blocks(rows);
    OPCHECK_UNROLL
    for (int r = 0; r < kBlockLanes<V>; ++r) {
      store_blocks(to + i, offsets + r, rows[r]);
    }
  }
}

// Reshapes two views alike so that the rows of the first are its longest contiguous runs.
template <class A, class B>
OPCHECK_INLINE void make_rows_runs(MatrixView<A>& memory, MatrixView<B>& packs) {
  if (memory.cols == 1 || (memory.rows > 1 && memory.row_stride == 1)) {
    memory = memory.transposed();
    packs = packs.transposed();
  }
  if (memory.row_stride == memory.cols * memory.col_stride &&
      packs.row_stride == packs.cols * packs.col_stride) {
    memory.cols *= memory.rows;
    memory.rows = 1;
  }
}

template <class T>
OPCHECK_INLINE void gather(const LaneMatrices<const T>& lanes, MatrixView<Pack<T>> to) {
  const LaneMatrices<const T> local = lanes;  // A copy can stay in registers across the stores.
  MatrixView<const T> from = local.shape;
  make_rows_runs(from, to);
  for (Index row = 0; row < from.rows; ++row) {
    gather_run(&from(row, 0), local.offsets, from.col_stride, from.cols, &to(row, 0),
               to.col_stride);
  }
}

// As `gather`, but it skips the blocks that have no entry below the diagonal.
template <class T>
OPCHECK_INLINE void gather_below_diagonal(const LaneMatrices<const T>& lanes,
                                          MatrixView<Pack<T>> to) {
  constexpr Index kPerBlock = 16 / sizeof(T);
  const LaneMatrices<const T> local = lanes;
  const MatrixView<const T> from = local.shape;
  const auto in_blocks = [](Index count, Index most) {
    return std::min(most, (count + kPerBlock - 1) & -kPerBlock);
  };
  if (from.col_stride == 1 && from.cols >= kPerBlock) {
    for (Index row = 1; row < from.rows; ++row) {
      gather_run(&from(row, 0), local.offsets, 1, in_blocks(row, from.cols), &to(row, 0),
                 to.col_stride);
    }
  } else if (from.row_stride == 1 && from.rows >= kPerBlock) {
    for (Index col = 0; col < std::min(from.cols, from.rows - 1); ++col) {
      const Index top = from.rows - in_blocks(from.rows - 1 - col, from.rows);
      gather_run(&from(top, col), local.offsets, 1, from.rows - top, &to(top, col), to.row_stride);
    }
  } else {
    gather(lanes, to);
  }
}

template <class T>
OPCHECK_INLINE void scatter(const LaneMatrices<T>& lanes, MatrixView<Pack<T>> from) {
  const LaneMatrices<T> local = lanes;
  MatrixView<T> to = local.shape;
  make_rows_runs(to, from);
  for (Index row = 0; row < to.rows; ++row) {
    scatter_run(&to(row, 0), local.offsets, to.col_stride, to.cols, &from(row, 0), from.col_stride);
  }
}

template <class V>
void conjugate_if(bool wanted, const MatrixView<V> matrix) {
  if constexpr (kIsComplex<V>) {
    if (!wanted) return;
    for (Index row = 0; row < matrix.rows; ++row) {
      for (Index col = 0; col < matrix.cols; ++col) matrix(row, col).im = -matrix(row, col).im;
    }
  }
}

constexpr Index kTileCols = 32;

// From columns to rows, in squares of 16 bytes a side. The last ones overlap those before them.
template <class T>
void transpose_in_squares(const MatrixView<const T> from, const MatrixView<T> to) {
  using V = std::conditional_t<sizeof(T) == 4, Vec<float, 4>, Vec<double, 2>>;
  constexpr int kSide = kWidth<V>;
  for (Index left = 0; left < to.cols; left += kTileCols) {
    const Index right = std::min(to.cols, left + kTileCols);
    for (Index top = 0; top < to.rows; top += kSide) {
      const Index row = std::min(top, to.rows - kSide);
      for (Index next = left; next < right; next += kSide) {
        const Index col = std::min(next, to.cols - kSide);
        V square[kSide];
        OPCHECK_UNROLL
        for (int i = 0; i < kSide; ++i) {
          std::memcpy(square + i, from.data + row + (col + i) * from.col_stride, sizeof(V));
        }
        transpose_blocks(square);
        OPCHECK_UNROLL
        for (int i = 0; i < kSide; ++i) {
          std::memcpy(to.data + (row + i) * to.row_stride + col, square + i, sizeof(V));
        }
      }
    }
  }
}

// Copies between any two layouts, in tiles so that a transposition stays in the cache.
template <class T>
void copy_matrix(MatrixView<const T> from, MatrixView<T> to) {
  if (to.cols == 1 || (to.rows > 1 && to.row_stride == 1)) {
    from = from.transposed();
    to = to.transposed();
  }
  if (from.col_stride == 1 && to.col_stride == 1) {
    for (Index row = 0; row < to.rows; ++row) std::copy_n(&from(row, 0), to.cols, &to(row, 0));
    return;
  }
  if constexpr (sizeof(T) < 16) {
    const bool has_square = std::min(to.rows, to.cols) >= Index{16 / sizeof(T)};
    if (has_square && from.row_stride == 1 && to.col_stride == 1) {
      return transpose_in_squares(from, to);
    }
  }
  constexpr Index kTileRows = 64 / sizeof(T);
  for (Index left = 0; left < to.cols; left += kTileCols) {
    const Index right = std::min(to.cols, left + kTileCols);
    for (Index top = 0; top < to.rows; top += kTileRows) {
      const Index bottom = std::min(to.rows, top + kTileRows);
      for (Index row = top; row < bottom; ++row) {
        for (Index col = left; col < right; ++col) to(row, col) = from(row, col);
      }
    }
  }
}

}  // namespace OPCHECK_TARGET
}  // namespace opcheck::ormqr
