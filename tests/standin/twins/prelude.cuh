/* What NVRTC has built in, for g++. It includes no standard header, to keep compiling quick. */
#pragma once

#include "machine.h"

#define __device__
#define __host__
#define __global__
#define __grid_constant__
#define __forceinline__ inline __attribute__((always_inline))
#define __maxnreg__(count)

/* The host compiler instruments kernels, but not what is marked with these. */
#define UNCHECKED __attribute__((noinline, no_sanitize("thread", "undefined"), optimize("O3")))
#define TWIN static inline UNCHECKED
#define CALL_SITE __builtin_return_address(0)

static const standin_machine *machine;

struct StandinIndex {
    unsigned x, y, z;
};

/* None of these changes during a thread's life. */
#define STANDIN_INDEX TWIN __attribute__((const)) StandinIndex

STANDIN_INDEX standin_thread_index()
{
    return {machine->thread, 0, 0};
}

STANDIN_INDEX standin_block_size()
{
    return {machine->threads, 1, 1};
}

STANDIN_INDEX standin_block_index()
{
    return {machine->block[0], machine->block[1], machine->block[2]};
}

STANDIN_INDEX standin_grid_size()
{
    return {machine->grid[0], machine->grid[1], machine->grid[2]};
}

#define threadIdx standin_thread_index()
#define blockDim standin_block_size()
#define blockIdx standin_block_index()
#define gridDim standin_grid_size()

extern "C" {
float fmaxf(float, float), fminf(float, float), fabsf(float), fmaf(float, float, float);
float sqrtf(float), logf(float), log2f(float), log1pf(float), expf(float), exp2f(float);
float tanhf(float), floorf(float), ceilf(float), rintf(float), copysignf(float, float);
double rint(double), floor(double), fma(double, double, double);
}

template <class A, class B>
static constexpr auto min(A a, B b)
{
    using Common = decltype(a + b);
    return a != a || Common(b) < Common(a) ? Common(b) : Common(a);
}

template <class A, class B>
static constexpr auto max(A a, B b)
{
    using Common = decltype(a + b);
    return a != a || Common(b) > Common(a) ? Common(b) : Common(a);
}

static inline float rsqrtf(float value)
{
    return 1.0F / sqrtf(value);
}

static inline void sincospif(float half_turns, float *out_sine, float *out_cosine)
{
    double angle = half_turns * 3.14159265358979323846;
    *out_sine = static_cast<float>(__builtin_sin(angle));
    *out_cosine = static_cast<float>(__builtin_cos(angle));
}

static inline int __popc(unsigned value)
{
    return __builtin_popcount(value);
}

static inline int __ffs(int value)
{
    return __builtin_ffs(value);
}

static inline int __clz(int value)
{
    return value == 0 ? 32 : __builtin_clz(value);
}

static inline unsigned __umulhi(unsigned a, unsigned b)
{
    return static_cast<unsigned>(static_cast<unsigned long long>(a) * b >> 32);
}
