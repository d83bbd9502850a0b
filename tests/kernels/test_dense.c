/* embed.cu, and matvec.cu and gemm.cu on dense matrices. */
#include "tests/kernels/steps.h"

static int load(void **state)
{
    test_rig *rig = *state = rig_start(shape.vocabulary);
    ir_graph *graph = &rig->module.graph;
    matrix_wish up = {WEIGHT_BF16, 0, shape.intermediate, shape.hidden, 1};
    matrix_wish down = {WEIGHT_BF16, 0, shape.hidden, shape.intermediate, 2};
    ir_id gates = ir_linear(graph, rig->normed, random_matrix(graph, up));
    ir_id ups = ir_linear(graph, rig->normed, random_matrix(graph, up));
    ir_id activations = ir_activate(graph, gates, ups, (ir_glu){GLU_SILU});
    rig_add_branch(rig, ir_linear(graph, activations, random_matrix(graph, down)));
    rig_add_head(rig);
    rig_load(rig, (bucket_list){{1, 4, 32}, 3}, (bucket_list){{136}, 1}, NULL);
    return 0;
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

int test_dense(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_token_matches_the_reference),
        cmocka_unit_test(full_and_padded_decode_buckets_match_the_reference),
        cmocka_unit_test(prefill_matches_the_reference_on_both_sides_of_a_tile),
    };
    return cmocka_run_group_tests_name("dense", tests, load, rig_close);
}
