/* embed.cu, and matvec.cu, gemm.cu and gemm_persistent.cu on dense matrices. */
#include <stdio.h>

#include "runtime/base/numbers.h"
#include "tests/kernels/steps.h"

static test_rig *build(int vocabulary, weight_format format)
{
    test_rig *rig = rig_start(vocabulary);
    ir_graph *graph = &rig->module.graph;
    matrix_wish up = {format, 0, shape.intermediate, shape.hidden, 1};
    matrix_wish down = {format, 0, shape.hidden, shape.intermediate, 2};
    ir_id gates = ir_linear(graph, rig->normed, random_matrix(graph, up));
    ir_id ups = ir_linear(graph, rig->normed, random_matrix(graph, up));
    ir_id activations = ir_activate(graph, gates, ups, IR_SILU_GLU);
    rig_add_branch(rig, ir_linear(graph, activations, random_matrix(graph, down)));
    rig_add_head(rig);
    return rig;
}

static int load(void **state)
{
    *state = build(shape.vocabulary, chosen_format);
    rig_load(*state, (bucket_list){{1, 4, 32}, 3}, (bucket_list){{136}, 1}, NULL);
    return 0;
}

static int load_for_a_small_card(void **state)
{
    /* Whole pairs of strips, so that the largest head is persistent too. */
    test_rig *rig = *state = build(288, chosen_format);
    rig->target.multiprocessors = RIG_FEW_MULTIPROCESSORS;
    rig_load(rig, (bucket_list){{256}, 1}, (bucket_list){{400}, 1}, NULL);
    return 0;
}

/* The test shapes are too small to be split unasked. The usual one gets unequal shares. */
static int load_in_splits(void **state)
{
    static char overrides[128];
    int tiles = (shape.intermediate + 63) / 64;
    snprintf(overrides, sizeof overrides,
             "gemm_down.SPLITS=%d,gemm_down.STAGE_TILES=1,gemm_down.K_WARPS=1", MOEC_MIN(tiles, 3));
    test_rig *rig = *state = build(shape.vocabulary, chosen_format);
    rig->overrides = overrides;
    rig_load(rig, (bucket_list){{32}, 1}, (bucket_list){{136}, 1}, NULL);
    return 0;
}

/* Gate and up get tall, narrow jobs, which five blocks cannot share without cutting some. */
static int load_narrow_jobs(void **state, const char *down_constant)
{
    static char overrides[512];
    int tiles = (shape.hidden + 63) / 64;
    snprintf(overrides, sizeof overrides,
             "gemm_persistent_up.CUTS_JOBS=1,gemm_persistent_up.JOB_GROUPS=8,"
             "gemm_persistent_up.WARPGROUPS=3,gemm_persistent_up.BATCH_STEPS=2,"
             "gemm_persistent_up.STAGE_TILES=%d,gemm_persistent_down.JOB_GROUPS=8,"
             "gemm_persistent_down.%s",
             tiles % 2 == 0 ? 2 : 1, down_constant);
    test_rig *rig = *state = build(shape.vocabulary, WEIGHT_MXFP4);
    rig->target.multiprocessors = 5;
    rig->overrides = overrides;
    rig_load(rig, (bucket_list){{1}, 1}, (bucket_list){{400}, 1}, NULL);
    return 0;
}

static int load_cut_jobs(void **state)
{
    return load_narrow_jobs(state, "CUTS_JOBS=1");
}

static int load_split_jobs(void **state)
{
    return load_narrow_jobs(state, "SPLITS=2");
}

/* The first has fewer jobs than blocks, and the last has a whole wave before those that are cut. */
static void pieces_of_jobs_add_up_with_one_bias(void **state)
{
    static const int rows[] = {33, 130, 385};
    for (size_t i = 0; i < MOEC_COUNT(rows); i++)
        check_prefill(*state, rows[i], PRODUCT_TOLERANCE);
}

static void shares_of_the_columns_add_up_with_one_bias(void **state)
{
    check_decode(*state, 19, PRODUCT_TOLERANCE);
    check_prefill(*state, 131, PRODUCT_TOLERANCE);
}

static void one_token_matches_the_reference(void **state)
{
    check_decode(*state, 1, PRODUCT_TOLERANCE);
    check_prefill(*state, 1, PRODUCT_TOLERANCE);
}

static void full_and_padded_decode_buckets_match_the_reference(void **state)
{
    static const int sequences[] = {2, 3, 4, 5, 8, 9, 31, 32};
    for (size_t i = 0; i < MOEC_COUNT(sequences); i++)
        check_decode(*state, sequences[i], PRODUCT_TOLERANCE);
}

static void prefill_matches_the_reference_on_both_sides_of_a_tile(void **state)
{
    static const int rows[] = {16, 17, 63, 64, 65, 129, 136};
    for (size_t i = 0; i < MOEC_COUNT(rows); i++)
        check_prefill(*state, rows[i], PRODUCT_TOLERANCE);
}

static void prefill_matches_the_reference_when_blocks_take_many_tiles(void **state)
{
    static const int rows[] = {1, 160, 353};
    for (size_t i = 0; i < MOEC_COUNT(rows); i++)
        check_prefill(*state, rows[i], PRODUCT_TOLERANCE);
}

/* Only the persistent kernel skips. The second sequence's wanted row lies among cache-only ones. */
static void cache_only_rows_are_skipped_and_harm_no_other(void **state)
{
    int skipped = device.target->warpgroups && shape.hidden >= 256 ? 189 : 0;
    check_step(*state, (test_step){PLAN_PROGRAM_PREFILL,
                                   {190, 10, 170},
                                   PRODUCT_TOLERANCE,
                                   .cache_only_rows = {skipped, 9, 170}});
}

int test_dense(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_token_matches_the_reference),
        cmocka_unit_test(full_and_padded_decode_buckets_match_the_reference),
        cmocka_unit_test(prefill_matches_the_reference_on_both_sides_of_a_tile),
    };
    const struct CMUnitTest crowded[] = {
        cmocka_unit_test(prefill_matches_the_reference_when_blocks_take_many_tiles),
        cmocka_unit_test(cache_only_rows_are_skipped_and_harm_no_other),
    };
    const struct CMUnitTest split[] = {
        cmocka_unit_test(shares_of_the_columns_add_up_with_one_bias),
    };
    const struct CMUnitTest pieces[] = {
        cmocka_unit_test(pieces_of_jobs_add_up_with_one_bias),
        cmocka_unit_test(cache_only_rows_are_skipped_and_harm_no_other),
    };
    int failures = 0;
    if (device.target->warpgroups && shape.hidden >= 320)
        failures = cmocka_run_group_tests_name("cut jobs", pieces, load_cut_jobs, rig_close) +
                   cmocka_run_group_tests_name("split jobs", pieces, load_split_jobs, rig_close);
    return failures + cmocka_run_group_tests_name("dense", tests, load, rig_close) +
           cmocka_run_group_tests_name("splits", split, load_in_splits, rig_close) +
           cmocka_run_group_tests_name("small card", crowded, load_for_a_small_card, rig_close);
}
