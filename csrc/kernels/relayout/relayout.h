// Moves elements between layouts and float types, for kernels that want channels side by side.
#pragma once

#include "opregistry/host.h"

namespace opregistry::kernels {

// out[b][column][row] = in[b][row][column] + bias[column]
struct Transposition {
  DType from;
  const void* in;
  DType to;
  void* out;
  int64_t batch, rows, columns;
  const void* bias = nullptr;  // of the type `to`
};

inline Transposition conversion(DType from, const void* in, DType to, void* out, int64_t count) {
  return {from, in, to, out, 1, 1, count};
}

void transpose(const Cpu& cpu, const Transposition& move);
void transpose(const Cuda& cuda, const Transposition& move);

void fill_zeros(const Cpu& cpu, void* data, int64_t bytes);
void fill_zeros(const Cuda& cuda, void* data, int64_t bytes);

// A matrix in the CPU's memory, with strides in elements.
template <class Real>
struct Block {
  Real* data;
  int64_t row_stride, column_stride;
};

// On the calling thread, for float and double. It is fast where each side has a stride of 1.
template <class Real>
void copy_block(Block<const Real> from, Block<Real> to, int64_t rows, int64_t columns);

}  // namespace opregistry::kernels
