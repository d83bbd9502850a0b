/* position.cu, the attention kernels, and the projections that fill the cache. */
#include <math.h>
#include <stdio.h>

#include "runtime/base/numbers.h"
#include "tests/kernels/steps.h"

enum {
    WINDOW = 21,        /* No multiple of any tile, and few enough keys that each one matters. */
    SHORT_WINDOW = 128, /* The longest for attend_short.cu. */
    LONG_WINDOW = 523,  /* Long enough for attend_wgmma.cu. */
};

static ir_id project(test_rig *rig, int heads, float gain)
{
    ir_graph *graph = &rig->module.graph;
    matrix_wish wish = {WEIGHT_BF16, 0, heads * shape.head_size, shape.hidden, gain};
    return ir_linear(graph, rig->normed, random_matrix(graph, wish));
}

static test_rig *load(int window, bool is_chunked, bool has_sinks, bool is_fp8,
                      const char *overrides)
{
    test_rig *rig = rig_start(shape.vocabulary);
    ir_graph *graph = &rig->module.graph;
    ir_id angles = ir_position(graph, random_vector(graph, shape.head_size / 2, 0, 1), 1.2F);
    ir_id q = ir_rotate(graph, project(rig, shape.heads, 1), angles);
    ir_id k = ir_rotate(graph, project(rig, shape.kv_heads, 1), angles);
    ir_id v = project(rig, shape.kv_heads, 1);
    if (is_fp8) {
        q = ir_apply(graph, (ir_op){IR_HADAMARD, {q}, .as.hadamard = {shape.head_size}});
        k = ir_apply(graph, (ir_op){IR_HADAMARD, {k}, .as.hadamard = {shape.head_size}});
    }
    float scale = 1 / sqrtf(shape.head_size);
    ir_attention heads = {shape.head_size, scale, window, is_chunked};
    heads.sinks = has_sinks ? random_vector(graph, shape.heads, 0, 4) : NULL;
    if (is_fp8) {
        heads.key_scale = 1.0F / 150; /* Some keys then saturate, */
        heads.value_scale = 24;       /* and many values are subnormal. */
    }
    ir_id mixed = ir_attend(graph, q, k, v, heads);
    matrix_wish out = {WEIGHT_BF16, 0, shape.hidden, shape.heads * shape.head_size, 2};
    rig_add_branch(rig, ir_linear(graph, mixed, random_matrix(graph, out)));
    rig_add_head(rig);
    if (window > 0)
        rig->target.multiprocessors = RIG_FEW_MULTIPROCESSORS;
    rig->overrides = overrides;
    rig_load(rig, (bucket_list){{1, 32}, 2}, (bucket_list){{window > 0 ? 256 : 136}, 1}, NULL);
    return rig;
}

static int load_full(void **state)
{
    *state = load(0, false, false, false, NULL);
    return 0;
}

static int load_fp8_with_sinks(void **state)
{
    *state = load(0, false, true, true, NULL);
    return 0;
}

/* With an FP8 cache attend_decode.cu finishes its own heads, so it also adds up their splits. */
static int load_split_heads(void **state)
{
    static char overrides[96];
    snprintf(overrides, sizeof overrides,
             "gemm_qkv.SPLITS=%d,gemm_qkv.STAGE_TILES=1,gemm_qkv.K_WARPS=1",
             MOEC_MIN((shape.hidden + 63) / 64, 3));
    *state = load(0, false, false, true, overrides);
    return 0;
}

static int load_window_with_sinks(void **state)
{
    *state = load(WINDOW, false, true, false, NULL);
    return 0;
}

static int load_short_window(void **state)
{
    *state = load(SHORT_WINDOW, false, false, false, NULL);
    return 0;
}

static int load_long_window_with_sinks(void **state)
{
    *state = load(LONG_WINDOW, false, true, false, NULL);
    return 0;
}

static int load_long_chunks(void **state)
{
    *state = load(LONG_WINDOW, true, false, false, NULL);
    return 0;
}

static void check_sequence(test_rig *rig, plan_program_kind kind, int sequence, int rows)
{
    test_step step = {kind, .tolerance = ATTENTION_TOLERANCE};
    step.rows[sequence] = rows;
    check_step(rig, step);
}

static void decode_matches_from_the_first_key_past_the_window_and_a_page(void **state)
{
    for (int position = 0; position < PAGE_TOKENS + WINDOW + 2; position++)
        check_sequence(*state, PLAN_PROGRAM_DECODE, 0, 1);
}

static void prefill_matches_in_chunks_that_end_around_page_boundaries(void **state)
{
    static const int chunks[] = {1, 62, 1, 1, 63, 136, 17};
    for (size_t i = 0; i < MOEC_COUNT(chunks); i++)
        check_sequence(*state, PLAN_PROGRAM_PREFILL, 1, chunks[i]);
}

static void decode_matches_when_its_keys_are_split_among_blocks(void **state)
{
    for (int chunk = 0; chunk < 5; chunk++) {
        check_sequence(*state, PLAN_PROGRAM_PREFILL, 2, 126);
        for (int i = 0; i < 3; i++)
            check_sequence(*state, PLAN_PROGRAM_DECODE, 2, 1);
    }
}

static void ragged_steps_keep_their_sequences_apart(void **state)
{
    check_step(*state,
               (test_step){PLAN_PROGRAM_PREFILL, {1, 7, 1, 33, 0, 64, 1, 29}, ATTENTION_TOLERANCE});
    test_step riders = {PLAN_PROGRAM_PREFILL, .tolerance = ATTENTION_TOLERANCE};
    for (int i = 0; i < REFERENCE_MAX_SEQUENCES; i++)
        riders.rows[i] = 1 + i % 2;
    check_step(*state, riders);
    check_decode(*state, 7, ATTENTION_TOLERANCE);
    check_decode(*state, 32, ATTENTION_TOLERANCE);
}

/* The second step shows that the skipped rows' keys were written. */
static void cache_only_rows_are_skipped_and_harm_no_other(void **state)
{
    const test_rig *rig = *state;
    bool is_of_fp8 = false;
    for (size_t i = 0; i < rig->module.graph.states.count; i++)
        is_of_fp8 |= ir_is_fp8_cache(&rig->module.graph.states.items[i]);
    /* With an FP8 cache, attend_wgmma.cu skips none. */
    int skipped = device.target->warpgroups && is_of_fp8 ? 0 : 129;
    check_step(*state, (test_step){PLAN_PROGRAM_PREFILL,
                                   {130, 2, 4},
                                   ATTENTION_TOLERANCE,
                                   .cache_only_rows = {skipped, 2, 1}});
    check_decode(*state, 3, ATTENTION_TOLERANCE);
}

/* Blocks take several jobs each. The window's start passes the borders of pages and of key tiles,
 * and the last step has a short sequence on either side of the long one. */
static void prefill_matches_past_a_long_window(void **state)
{
    static const int chunks[] = {256, 250, 81, 65};
    for (size_t i = 0; i < MOEC_COUNT(chunks); i++)
        check_sequence(*state, PLAN_PROGRAM_PREFILL, 1, chunks[i]);
    check_step(*state, (test_step){PLAN_PROGRAM_PREFILL, {1, 70, 3}, ATTENTION_TOLERANCE});
    check_decode(*state, 3, ATTENTION_TOLERANCE);
}

int test_attention(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decode_matches_from_the_first_key_past_the_window_and_a_page),
        cmocka_unit_test(prefill_matches_in_chunks_that_end_around_page_boundaries),
        cmocka_unit_test(decode_matches_when_its_keys_are_split_among_blocks),
        cmocka_unit_test(ragged_steps_keep_their_sequences_apart),
        cmocka_unit_test(cache_only_rows_are_skipped_and_harm_no_other),
    };
    const struct CMUnitTest long_tests[] = {cmocka_unit_test(prefill_matches_past_a_long_window)};
    const struct CMUnitTest split_tests[] = {
        cmocka_unit_test(ragged_steps_keep_their_sequences_apart)};
    return cmocka_run_group_tests_name("split heads", split_tests, load_split_heads, rig_close) +
           cmocka_run_group_tests_name("full attention", tests, load_full, rig_close) +
           cmocka_run_group_tests_name("FP8 cache", tests, load_fp8_with_sinks, rig_close) +
           cmocka_run_group_tests_name("window", tests, load_window_with_sinks, rig_close) +
           cmocka_run_group_tests_name("short window", long_tests, load_short_window, rig_close) +
           cmocka_run_group_tests_name("long window", long_tests, load_long_window_with_sinks,
                                       rig_close) +
           cmocka_run_group_tests_name("long chunks", long_tests, load_long_chunks, rig_close);
}
