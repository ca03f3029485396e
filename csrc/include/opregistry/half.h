// The two 16-bit float types. They only store: arithmetic happens in float.
#pragma once

#include <cstdint>
#include <cstring>

#include "opregistry/macros.h"

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

namespace opregistry {

template <class To, class From>
OPREGISTRY_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

struct Half {
  uint16_t bits;

  Half() = default;

  OPREGISTRY_INLINE Half(float value) {
#ifdef __CUDA_ARCH__
    bits = __half_as_ushort(__float2half_rn(value));
#else
    const uint32_t word = bit_cast<uint32_t>(value), magnitude = word & 0x7fffffff;
    uint32_t result;
    if (magnitude > 0x7f800000) {
      result = 0x7e00;
    } else if (magnitude >= 0x47800000) {
      result = 0x7c00;
    } else if (magnitude < 0x38800000) {
      // A float near 0.5 has the spacing of a subnormal half, so the addition does the rounding.
      result = bit_cast<uint32_t>(bit_cast<float>(magnitude) + 0.5f) - bit_cast<uint32_t>(0.5f);
    } else {
      result = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    }
    bits = static_cast<uint16_t>(result | (word >> 16 & 0x8000));
#endif
  }

  OPREGISTRY_INLINE operator float() const {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(bits));
#else
    const uint32_t magnitude = bits & 0x7fffu, rebias = magnitude >= 0x7c00 ? 224 : 112;
    const uint32_t word = magnitude < 0x400 ? bit_cast<uint32_t>(float(magnitude) * 0x1p-24f)
                                            : (magnitude << 13) + (rebias << 23);
    return bit_cast<float>(word | (bits & 0x8000u) << 16);
#endif
  }
};

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;

  OPREGISTRY_INLINE BFloat16(float value) {
#ifdef __CUDA_ARCH__
    bits = __nv_bfloat16_raw(__float2bfloat16_rn(value)).x;
#else
    const uint32_t word = bit_cast<uint32_t>(value);
    bits =
        value != value ? 0x7fc0 : static_cast<uint16_t>((word + 0x7fff + (word >> 16 & 1)) >> 16);
#endif
  }

  OPREGISTRY_INLINE operator float() const { return bit_cast<float>(uint32_t{bits} << 16); }
};

}  // namespace opregistry
