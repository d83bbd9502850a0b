/* Each MoE backend, forced, with each weight format. The routing must equal the reference's. */
#include <stdlib.h>
#include <string.h>

#include "passes/backends/table.h"
#include "tests/kernels/steps.h"

static const char *backend;
static weight_format format;

/* Every token takes the last expert and none takes the first. Experts 1 and 2 always tie, so
 * either both are chosen, 1 first, or the tie lies at the cut and only 1 is. */
static const ir_matrix *rigged_router(ir_graph *graph, int experts)
{
    const ir_matrix *router =
        random_matrix(graph, (matrix_wish){WEIGHT_BF16, 0, experts, shape.hidden, 0.25F});
    float *values = router->source->values;
    float *bias = router->source->bias;
    size_t columns = shape.hidden;
    bias[0] = -100;
    bias[experts - 1] = 2;
    bias[2] = bias[1];
    memcpy(values + 2 * columns, values + columns, columns * sizeof(float));
    return router;
}

/* More than the backend's widest tile of tokens. */
static int most_rows(void)
{
    return strcmp(backend, "persistent") == 0 ? 161 : 136;
}

static test_rig *build(void)
{
    test_rig *rig = rig_start(shape.vocabulary);
    ir_graph *graph = &rig->module.graph;
    int experts = rig_experts(format);
    matrix_wish up = {format, experts, shape.intermediate, shape.hidden, 1};
    matrix_wish down = {format, experts, shape.hidden, shape.intermediate, 2};
    const ir_matrix *gates = random_matrix(graph, up);
    const ir_matrix *ups = random_matrix(graph, up);
    const ir_matrix *downs = random_matrix(graph, down);
    ir_id logits = ir_linear(graph, rig->normed, rigged_router(graph, experts));
    ir_glu glu = {1.702F, 1.25F, 1}; /* A limit that many values reach. */
    ir_mixture mixture = {gates, ups, downs, glu, ir_softmax_of_chosen(shape.top_k)};
    rig_add_branch(rig, ir_experts(graph, rig->normed, logits, mixture));
    rig_add_head(rig);
    return rig;
}

static int load(void **state)
{
    test_rig *rig = *state = build();
    if (strcmp(backend, "persistent") == 0)
        rig->target.multiprocessors = RIG_FEW_MULTIPROCESSORS;
    rig_load(rig, (bucket_list){{1, 32}, 2}, (bucket_list){{most_rows()}, 1}, backend);
    rig->expected.rounds_expert_results = strcmp(backend, "persistent") == 0;
    return 0;
}

static int load_few_rows(void **state)
{
    rig_load(*state = build(), (bucket_list){{4}, 1}, (bucket_list){{8}, 1}, "grouped");
    return 0;
}

static void a_few_rows_match_the_reference(void **state)
{
    check_decode(*state, 3, PRODUCT_TOLERANCE);
    check_prefill(*state, 8, PRODUCT_TOLERANCE);
}

static float *first_logits_among(test_rig *rig, int sequences)
{
    rig->positions[0] = 0;
    check_decode(rig, sequences, PRODUCT_TOLERANCE);
    return rig_read(rig, PLAN_BUFFER_LOGITS, 0, shape.vocabulary * sizeof(float));
}

/* The last expert has every token, so the kernel takes both of its paths. */
static void a_row_has_the_same_bits_beside_any_others(void **state)
{
    float *alone = first_logits_among(*state, 1);
    for (int sequences = 2; sequences <= 4; sequences++) {
        float *among_others = first_logits_among(*state, sequences);
        assert_memory_equal(among_others, alone, shape.vocabulary * sizeof(float));
        free(among_others);
    }
    free(alone);
}

/* Strips of 4-bit codes get long stages if their tiles come in nines. */
static int test_long_stages(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_few_rows_match_the_reference),
        cmocka_unit_test(a_row_has_the_same_bits_beside_any_others),
    };
    model_shape given = shape;
    if (shape.hidden % (9 * 64) != 0) {
        shape.hidden = 9 * 64;
        shape.intermediate = 18 * 64;
    }
    format = WEIGHT_MXFP4;
    int failures = cmocka_run_group_tests_name("long stages", tests, load_few_rows, rig_close);
    shape = given;
    return failures;
}

static void one_token_matches_the_reference(void **state)
{
    for (int i = 0; i < 4; i++)
        check_decode(*state, 1, PRODUCT_TOLERANCE);
    check_prefill(*state, 1, PRODUCT_TOLERANCE);
}

static void full_and_padded_decode_buckets_match_the_reference(void **state)
{
    check_decode(*state, 9, PRODUCT_TOLERANCE);
    check_decode(*state, 32, PRODUCT_TOLERANCE);
}

static void an_expert_with_every_token_matches_on_both_sides_of_a_tile(void **state)
{
    const int rows[] = {17, 64, 65, most_rows()};
    /* A streaming backend has no tiles of tokens, and is slow to simulate. */
    size_t count = strcmp(backend, "stream") == 0 ? 1 : MOEC_COUNT(rows);
    for (size_t i = 0; i < count; i++)
        check_prefill(*state, rows[i], PRODUCT_TOLERANCE);
}

static void a_row_of_nan_router_logits_harms_no_other(void **state)
{
    check_step(*state,
               (test_step){PLAN_PROGRAM_DECODE, {1, 1, 1}, PRODUCT_TOLERANCE, .nan_row = 1});
}

static void cache_only_rows_are_skipped_and_harm_no_other(void **state)
{
    bool skips = strcmp(backend, "stream") != 0;
    check_step(*state, (test_step){PLAN_PROGRAM_PREFILL,
                                   {9, 2, 4},
                                   PRODUCT_TOLERANCE,
                                   .cache_only_rows = {skips ? 8 : 0, 2, 1}});
}

int test_experts(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(one_token_matches_the_reference),
        cmocka_unit_test(full_and_padded_decode_buckets_match_the_reference),
        cmocka_unit_test(an_expert_with_every_token_matches_on_both_sides_of_a_tile),
        cmocka_unit_test(a_row_of_nan_router_logits_harms_no_other),
        cmocka_unit_test(cache_only_rows_are_skipped_and_harm_no_other),
    };
    int failures = shape.is_far || shape.experts > 8 ? 0 : test_long_stages();
    for (size_t i = 0; i < moe_backend_count; i++) {
        backend = moe_backends[i]->name;
        moe_problem smallest = {
            device.target, 1, 1, {1}, 64, 64, .keeps_16_bits = "see test_quantised.c"};
        if (moe_backends[i]->why_not(&smallest))
            continue;
        weight_format last = chosen_format == WEIGHT_BF16 ? WEIGHT_MXFP4 : chosen_format;
        for (format = chosen_format; format <= last; format++) {
            print_message("Backend %s, %s\n", backend, weight_format_name(format));
            failures += cmocka_run_group_tests_name("experts", tests, load, rig_close);
        }
    }
    return failures;
}
