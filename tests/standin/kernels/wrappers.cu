/* Puts random words through the PTX wrappers. test_twins.c lists the results in the same order.
 *
 * Layout    words [blocks, 1 + RESULTS, THREADS] of Words: each thread's input, then its results.
 */
#include "templates/common/kernel.cuh"
#include "templates/ptx/barrier.cuh"
#include "templates/ptx/cache.cuh"
#include "templates/ptx/matrix.cuh"
#include "templates/ptx/warpgroup.cuh"

constexpr int THREADS = 128;
constexpr int RESULTS = 29;

struct Arguments {
    Words *words;
    u64 unused;
};

struct Shared {
    alignas(1024) Words tile[4 * THREADS];
    Words rows[3][THREADS];
    u32 words[THREADS];
    Barrier barriers[2];
    u64 wide_total;
    u32 total;
};

DEVICE Words bits_of(const float (&values)[4])
{
    return {{float_bits(values[0]), float_bits(values[1]), float_bits(values[2]),
             float_bits(values[3])}};
}

/* From -1 up to 1. */
DEVICE float fraction(u32 word)
{
    return static_cast<float>(static_cast<int>(word) >> 8) * 0x1p-23F;
}

/* Two bf16 of either sign, from 1 up to 4. Sums of their products are exact in a float. */
DEVICE bf16_pair tame(u32 word)
{
    return (word & 0x80ff80ffU) + 0x3f803f80U;
}

struct Results {
    Words *next;

    DEVICE void add(const Words &result)
    {
        next += THREADS;
        *next = result;
    }
};

DEVICE void convert(Results &results, const u32 (&in)[4])
{
    u32 tie = (in[2] & 0xffff0000U) | 0x8000U;
    results.add({{pack_bf16(float_from_bits(in[0]), float_from_bits(in[1])),
                  pack_bf16(float_from_bits(tie), float_from_bits(in[3] & 0x807fffffU))}});
    results.add({{multiply_pairs(in[0], in[1]), multiply_pairs(in[2] & 0x81c081c0U, in[3]),
                  multiply_pairs(tame(in[0]), tame(in[1]))}});
    results.add({{add_pairs(in[0], in[1]), add_pairs(tame(in[0]), tame(in[1])),
                  mask_and_set(in[0], in[1], in[2]), select_bits(in[0], in[1], in[2])}});
    results.add({{permute_bytes(in[0], in[1], in[2] & 0x7777U), repeat_half<false>(in[3]),
                  repeat_half<true>(in[3])}});
    results.add({{extend_bytes(in[0], 0), extend_bytes(in[1], 1)}});
    results.add(bits_of({fast_exp2(fraction(in[0]) * 160), fast_exp2(negative_infinity())}));
    results.add(bits_of({fast_reciprocal(float_from_bits(in[0])), fast_reciprocal(0)}));
}

DEVICE void copy(Results &results, const Words *inputs, bool live)
{
    Shared &shared = shared_as<Shared>();
    int thread = thread_index();
    copy_async(&shared.rows[0][thread], inputs + (thread ^ 37));
    commit_copies();
    if (thread % 2 == 0)
        copy_async(&shared.rows[1][thread], inputs + (thread ^ 5), read_once_policy());
    else
        copy_async_or_zero(&shared.rows[1][thread], inputs + (thread ^ 5), live,
                           read_once_policy());
    copy_async_or_zero(&shared.rows[2][thread], inputs + thread, live);
    copy_word_async(&shared.words[thread], inputs[thread ^ 7].word + thread % 4);
    commit_copies();
    wait_for_copies<1>();
    sync_warp();
    results.add(shared.rows[0][thread ^ 1]);
    wait_for_copies<0>();
    sync_block();
    results.add(shared.rows[1][thread ^ 32]);
    const auto *floats = reinterpret_cast<const float *>(&shared.rows[2][thread ^ 33]);
    results.add(bits_of(load_shared_four(floats).value));
    u64 low = load_once(reinterpret_cast<const u64 *>(inputs + (thread ^ 3)));
    FourFloats four = load_once(reinterpret_cast<const FourFloats *>(inputs + (thread ^ 9)));
    /* What is written after a line has been discarded counts. */
    if (thread % 8 == 0)
        discard_line(results.next + THREADS);
    sync_warp();
    results.add({{shared.words[thread ^ 34], static_cast<u32>(low >> 16),
                  float_bits(four.value[thread % 4])}});
}

DEVICE void use_tensor_cores(Results &results, const u32 (&in)[4])
{
    const Words *row = &shared_as<Shared>().rows[0][in[0] % THREADS];
    results.add(load_matrices(row));
    results.add(load_matrices_transposed(row));
    float sums[4] = {1, -2, static_cast<float>(thread_index()), 0.5F};
    Words a = {{tame(in[0]), tame(in[1]), tame(in[2]), tame(in[3])}};
    multiply_add(sums, a, tame(in[0] >> 4), tame(in[1] >> 4));
    results.add(bits_of(sums));
}

/* Weighs each group differently, so that a result shows their order. */
DEVICE Words mix_groups(const float (&sums)[8][4])
{
    float mixed[4] = {};
    for (int i = 0; i < 32; i++)
        mixed[i % 4] += sums[i / 4][i % 4] * (i / 4 % 2 ? -1.0F : 1.0F) * (i < 16 ? 1.0F : 0.5F) *
                        (i / 8 % 2 ? 0.25F : 1.0F);
    return bits_of(mixed);
}

/* As FP16, tame numbers lie from 1.875 up to 2.25, and sums of their products are exact too. */
template <bool IS_F16>
DEVICE void use_warpgroup(Results &results, const u32 (&in)[4])
{
    float sums[3][8][4] = {{{1, -2, 3, 0.5F}, {static_cast<float>(thread_index())}}, {{7}}, {{5}}};
#if __CUDA_ARCH__ == 900
    Words *tile = shared_as<Shared>().tile;
    auto operands = [&](int shift) {
        Words words;
        for (int i = 0; i < 4; i++)
            words.word[i] = tame(in[i] >> shift & (IS_F16 ? 0x80f880f8U : ~0U));
        return words;
    };
    sync_block();
    for (int part = 0; part < 4; part++)
        tile[part * THREADS + thread_index()] = operands(part);
    publish_to_warpgroups();
    sync_block();
    Words a = operands(4);
    warpgroup_begin();
    warpgroup_multiply_add<2, IS_F16>(sums[0], a, tile, 1);
    warpgroup_multiply_add<2, IS_F16>(sums[0], a, tile, 2);
    warpgroup_multiply<8, IS_F16>(sums[1], a, tile, 3);
    warpgroup_multiply_add_rows<IS_F16>(sums[2], a, tile, 2);
    warpgroup_commit();
    warpgroup_wait<0>();
#endif
    for (const float(&product)[8][4] : sums)
        results.add(mix_groups(product));
}

/* Four E4M3 of either sign, from 1 up to 2. Even the hardware's sums of their products are exact.
 */
DEVICE u32 tame_codes(u32 word)
{
    return (word & 0x86868686U) | 0x38383838U;
}

DEVICE Words tame_codes(const u32 (&in)[4], int shift)
{
    return {{tame_codes(in[0] >> shift), tame_codes(in[1] >> shift), tame_codes(in[2] >> shift),
             tame_codes(in[3] >> shift)}};
}

/* Numbers of a few digits, to meet ties, from below the smallest code to above the largest. */
DEVICE float near_codes(u32 word, u32 lowest_exponent, u32 exponents)
{
    return float_from_bits((word & 0x807c0000U) | (lowest_exponent + word % exponents) << 23);
}

DEVICE void use_fp8(Results &results, const u32 (&in)[4])
{
    Words codes = {};
    Words halves = {};
    float sums[4] = {1, -2, static_cast<float>(thread_index()), 0.5F};
#if __CUDA_ARCH__ >= 890
    codes = {{pack_e4m3(near_codes(in[0], 115, 23), near_codes(in[1], 115, 23)),
              pack_e4m3(fraction(in[2]) * 500, negative_infinity())}};
    halves = {{unpack_e4m3<false>(in[0]), unpack_e4m3<true>(in[0]),
               pack_f16(near_codes(in[1], 100, 50), fraction(in[2]))}};
    multiply_add_e4m3(sums, tame_codes(in, 0), tame_codes(in[0] >> 3), tame_codes(in[1] >> 3));
#endif
    results.add(codes);
    results.add(halves);
    results.add(bits_of(sums));
}

DEVICE void use_fp8_warpgroup(Results &results, const u32 (&in)[4])
{
    float sums[8][4] = {{1, -2, 3, 0.5F}};
#if __CUDA_ARCH__ == 900
    Words *tile = shared_as<Shared>().tile;
    sync_block();
    for (int part = 0; part < 4; part++)
        tile[part * THREADS + thread_index()] = tame_codes(in, part);
    publish_to_warpgroups();
    sync_block();
    warpgroup_begin();
    warpgroup_multiply_e4m3<8>(sums, tame_codes(in, 4), tile, 1);
    warpgroup_multiply_add_e4m3<8>(sums, tame_codes(in, 5), tile, 2);
    warpgroup_commit();
    warpgroup_wait<0>();
#endif
    results.add(mix_groups(sums));
}

/* Lanes whose scales do not count have others, so that reading the wrong lane shows. */
DEVICE void use_nvfp4(Results &results, const u32 (&in)[4])
{
    float sums[4] = {1, -2, static_cast<float>(thread_index()), 0.5F};
    u32 codes = 0;
#if __CUDA_ARCH__ >= 1200
    codes = pack_e2m1(near_codes(in[0], 124, 7), near_codes(in[1], 124, 7));
    multiply_add_nvfp4(sums, {{in[0], in[1], in[2], in[3]}}, tame_codes(in[2] >> 3) & 0x7f7f7f7fU,
                       in[0] * 3, in[1] * 5, tame_codes(in[3] >> 3) & 0x7f7f7f7fU);
#endif
    Words bits = bits_of(sums);
    bits.word[0] ^= codes;
    results.add(bits);
}

/* The first warp copies in two phases, and all read. */
DEVICE void use_barriers(Results &results, const Words *inputs)
{
    Words seen = {};
#if __CUDA_ARCH__ >= 900
    Shared &shared = shared_as<Shared>();
    auto &[filled, emptied] = shared.barriers;
    if (thread_index() == 0) {
        start_barrier(filled, WARP);
        start_barrier(emptied, THREADS / WARP);
    }
    sync_block();
    for (u32 phase = 0; phase < 2; phase++) {
        if (warp_index() == 0) {
            wait_for_phase(emptied, phase ^ 1);
            expect_bytes(filled, WARP * sizeof(Words));
            prefetch_bulk(inputs + lane_index(), sizeof(Words));
            prefetch_line(inputs + WARP + lane_index());
            if (phase == 0)
                copy_bulk<WARP * sizeof(Words)>(shared.rows[1], inputs, filled);
            else
                copy_bulk<WARP * sizeof(Words)>(shared.rows[1], inputs + WARP, filled,
                                                read_once_policy());
            copy_async(&shared.rows[2][lane_index()], inputs + 2 * WARP + phase + lane_index());
            arrive_after_copies(filled);
        }
        wait_for_phase(filled, phase);
        seen.word[2 * phase] = shared.rows[1][lane_index() ^ 3].word[warp_index()];
        seen.word[2 * phase + 1] = shared.rows[2][lane_index() ^ 9].word[warp_index()];
        arrive(emptied);
    }
#endif
    results.add(seen);
}

DEVICE void cooperate(Results &results, const u32 (&in)[4])
{
    results.add({{shuffle(in[0], static_cast<int>(in[1] % 64)), shuffle_xor(in[0], 1),
                  shuffle_xor(in[0], 22), warp_max_unsigned(in[2])}});

    Shared &shared = shared_as<Shared>();
    u32 *counters = results.next[THREADS - thread_index()].word;
    if (thread_index() == 0) {
        shared.wide_total = 0;
        shared.total = 0;
        counters[0] = 0;
        counters[1] = 0;
        counters[2] = 0;
    }
    sync_block();
    atomic_add(&shared.total, in[0]);
    atomic_add(&shared.wide_total, static_cast<u64>(in[1]));
    atomic_add(&counters[0], in[2]);
    u32 last_ticket = warp_max_unsigned(count_arrival(&counters[1]));
    count_for_next_launch(&counters[2]);
    sync_block();
    wait_for_count(&counters[2], THREADS);
    Words totals = {{shared.total ^ counters[0], static_cast<u32>(shared.wide_total >> 8),
                     counters[1] + counters[2], last_ticket < THREADS}};
    sync_block();
    results.add(totals);
}

KERNEL(wrappers, THREADS, 128, sizeof(Shared))
{
    wait_for_previous_launch();
    let_next_launch_start();
    Words *inputs = arguments.words + blockIdx.x * (1 + RESULTS) * THREADS;
    Words input = inputs[thread_index()];
    Results results = {inputs + thread_index()};
    convert(results, input.word);
    copy(results, inputs, input.word[0] % 2 == 0);
    use_tensor_cores(results, input.word);
    use_warpgroup<false>(results, input.word);
    use_warpgroup<true>(results, input.word);
    use_fp8(results, input.word);
    use_fp8_warpgroup(results, input.word);
    use_nvfp4(results, input.word);
    use_barriers(results, inputs);
    cooperate(results, input.word);
    float sine;
    float cosine;
    sincospif(fraction(input.word[0]), &sine, &cosine);
    results.add(bits_of({sine, cosine, rsqrtf(fabsf(fraction(input.word[1])))}));
}
