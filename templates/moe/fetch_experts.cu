/* Copies experts from the host's memory into the slots that assign_slots.cu has given them.
 *
 * Computes  The copies for this layer, or with AHEAD those for the next.
 * Layout    See runtime/plan/expert_cache.h. All threads share each matrix, 16 bytes at a time.
 * Bound by  The link to the host. Each thread has several loads in flight to hide its latency. */
#include "runtime/plan/expert_cache.h"
#include "templates/common/kernel.cuh"
#include "templates/ptx/cache.cuh"

CONSTANT(AHEAD, 0);

constexpr int THREADS = 512;
constexpr int LOADS = 8;

struct Arguments {
    u64 *clock;
    const expert_cache *cache;
    const expert_cache_layer *layers;
    const u64 *addresses;
    const int *copies;
};

DEVICE void copy_matrix(const FourFloats *from, FourFloats *to, u64 count)
{
    u64 stride = static_cast<u64>(gridDim.x) * THREADS;
    for (u64 first = blockIdx.x * THREADS + threadIdx.x; first < count; first += LOADS * stride) {
        FourFloats pieces[LOADS];
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            if (first + i * stride < count)
                pieces[i] = load_once(from + first + i * stride);
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            if (first + i * stride < count)
                to[first + i * stride] = pieces[i];
    }
}

KERNEL(fetch_experts, THREADS, 96, 0)
{
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    const expert_cache &cache = *arguments.cache;
    int pitch = cache.pitch;
    int entries = cache.layer_count * pitch;
    for (int copy = AHEAD ? cache.copy_ends[0] : 0, end = cache.copy_ends[AHEAD]; copy < end;
         copy++) {
        int entry = arguments.copies[copy];
        const expert_cache_layer &layer = arguments.layers[entry / pitch];
        for (int matrix = 0; matrix < EXPERT_MATRICES; matrix++) {
            u64 from = layer.on_host[matrix] + entry % pitch * layer.bytes[matrix];
            copy_matrix(
                reinterpret_cast<const FourFloats *>(from),
                reinterpret_cast<FourFloats *>(arguments.addresses[matrix * entries + entry]),
                layer.bytes[matrix] / sizeof(FourFloats));
        }
    }
}
