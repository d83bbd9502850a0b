/* The types that kernels share. NVRTC has no standard headers. */
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

/* Only ever moved, or converted through ptx/convert.cuh. */
using bf16 = u16;
/* Two of them; the first in the low half. */
using bf16_pair = u32;
using f16_pair = u32;

/* Sixteen bytes that move as one. */
struct alignas(16) Words {
    u32 word[4];
};

struct alignas(16) FourFloats {
    float value[4];
};

struct alignas(8) TwoFloats {
    float first;
    float second;
};

constexpr int WARP = 32;

#define DEVICE __device__ __forceinline__
