/* The passes, on graphs whose matrices have shapes and no contents. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "passes/backends/table.h"
#include "passes/ir/build.h"
#include "passes/passes.h"
#include "passes/pipeline.h"
#include "runtime/base/numbers.h"

enum {
    HIDDEN = 2880,
    EXPERTS = 128,
};

static const ir_matrix TABLE = {"table", WEIGHT_BF16, 1, 1001, HIDDEN};
static const ir_matrix QUERY = {"q", WEIGHT_BF16, 1, 4096, HIDDEN, true};
static const ir_matrix KEY = {"k", WEIGHT_BF16, 1, 512, HIDDEN, true};
static const ir_matrix OUT = {"o", WEIGHT_BF16, 1, HIDDEN, 4096, true};
static const ir_matrix ROUTER = {"router", WEIGHT_BF16, 1, EXPERTS, HIDDEN, true};
static const ir_matrix EXPERT = {"expert", WEIGHT_MXFP4, EXPERTS, HIDDEN, HIDDEN, true};
static const ir_vector NORM = {"norm", HIDDEN};
static const ir_vector FREQUENCIES = {"frequencies", 32};

/* Two layers of gpt-oss's shape, with a tied embedding. */
static moec_module make_module(const char *target)
{
    moec_module module = {.options = {target_named(target), .max_context = 4096}};
    ir_graph *graph = &module.graph;
    graph->layer = IR_NO_LAYER;
    ir_id x = ir_embed(graph, &TABLE, 1);
    ir_id angles = ir_position(graph, &FREQUENCIES, 1);
    for (graph->layer = 0; graph->layer < 2; graph->layer++) {
        ir_attention attention = {64, 0.125F, graph->layer == 0 ? 128 : 0};
        ir_id h = ir_norm(graph, x, &NORM, 1e-5F);
        ir_id q = ir_rotate(graph, ir_linear(graph, h, &QUERY), angles);
        ir_id k = ir_rotate(graph, ir_linear(graph, h, &KEY), angles);
        ir_id mixed = ir_attend(graph, q, k, ir_linear(graph, h, &KEY), attention);
        x = ir_add(graph, x, ir_linear(graph, mixed, &OUT));
        h = ir_norm(graph, x, &NORM, 1e-5F);
        ir_mixture mixture = {&EXPERT, &EXPERT, &EXPERT, {1.702F, 7, 1}, ir_softmax_of_chosen(4)};
        x = ir_add(graph, x, ir_experts(graph, h, ir_linear(graph, h, &ROUTER), mixture));
    }
    graph->layer = IR_NO_LAYER;
    ir_sample(graph, ir_linear(graph, ir_select(graph, ir_norm(graph, x, &NORM, 1e-5F)), &TABLE));
    return module;
}

static void compile(moec_module *module)
{
    moec_error err;
    if (module_compile(module, &err) != MOEC_OK)
        fail_msg("%s", err.message);
}

static void check_refused(moec_module *module, moec_status status, const char *words)
{
    moec_error err;
    assert_int_equal(module_compile(module, &err), status);
    if (!strstr(err.message, words))
        fail_msg("'%s' does not say '%s'", err.message, words);
    module_free(module);
}

static void skip_without_cuda(void)
{
    if (!module_can_target_cuda())
        skip();
}

static void buckets_are_sorted_and_each_decode_body_has_a_head(void **state)
{
    (void)state;
    static const int expected[][2] = {
        {PLAN_PROGRAM_DECODE, 1},       {PLAN_PROGRAM_DECODE, 6}, {PLAN_PROGRAM_PREFILL, 70},
        {PLAN_PROGRAM_HEAD, 1},         {PLAN_PROGRAM_HEAD, 6},   {PLAN_PROGRAM_PROBE, 1},
        {PLAN_PROGRAM_PLACE_CHAINS, 1}, {PLAN_PROGRAM_ACCEPT, 1}, {PLAN_PROGRAM_ACCEPT, 6}};
    moec_module module = make_module("cpu");
    module.options.decode_buckets = (bucket_list){{6, 1, 6}, 3};
    module.options.prefill_buckets = (bucket_list){{70}, 1};
    compile(&module);
    assert_int_equal(module.programs.count, MOEC_COUNT(expected));
    for (size_t i = 0; i < MOEC_COUNT(expected); i++) {
        assert_int_equal(module.programs.items[i].kind, expected[i][0]);
        assert_int_equal(module.programs.items[i].rows, expected[i][1]);
    }
    module_free(&module);
}

static void a_decode_bucket_past_the_limit_is_refused(void **state)
{
    (void)state;
    moec_module module = make_module("cpu");
    module.options.decode_buckets = (bucket_list){{257}, 1};
    check_refused(&module, MOEC_BAD_ARGUMENT, "decode bucket 257: the range is 1 to 256");
}

static void one_token_streams_and_many_are_grouped_with_a_reason_for_each_loser(void **state)
{
    (void)state;
    skip_without_cuda();
    moec_module module = make_module("sm_90");
    compile(&module);
    assert_int_equal(module.choices.count, 2 * (9 + 7));
    for (size_t i = 0; i < module.choices.count; i++) {
        const moe_choice *choice = &module.choices.items[i];
        const char *chosen = choice->backend->name;
        if (choice->tokens == 1)
            assert_string_equal(chosen, "stream");
        if (choice->tokens == 32)
            assert_string_equal(chosen, "grouped");
        if (choice->tokens == 4096)
            assert_string_equal(chosen, "persistent");
        for (size_t k = 0; k < moe_backend_count; k++)
            assert_int_equal(choice->rejected[k] == NULL, moe_backends[k] == choice->backend);
    }
    module_free(&module);
}

static void a_forced_backend_that_cannot_run_fails_with_its_reason(void **state)
{
    (void)state;
    skip_without_cuda();
    moec_module module = make_module("sm_80");
    module.options.moe_backend = "cpu";
    check_refused(&module, MOEC_UNSUPPORTED, "cpu: it runs only on the cpu target");
}

static void a_tied_embedding_is_stored_once_on_every_target(void **state)
{
    (void)state;
    for (size_t i = 0; i < (module_can_target_cuda() ? moec_target_count : 1); i++) {
        moec_module module = make_module(moec_targets[i].name);
        compile(&module);
        int copies = 0;
        for (size_t k = 0; k < module.weights.count; k++)
            copies += module.weights.items[k]->matrices[0] == &TABLE;
        assert_int_equal(copies, 1);
        module_free(&module);
    }
}

static void an_override_names_its_mistake(void **state)
{
    (void)state;
    skip_without_cuda();
    moec_module module = make_module("sm_90");
    module.options.overrides = "matvec_qkv.STAGES=3,matvec_qvk.STAGES=3";
    check_refused(&module, MOEC_BAD_ARGUMENT, "matvec_qvk.STAGES=3");
}

enum {
    LAUNCHES = 30
};

/* Launch i writes temporary i and reads a drawn earlier one. */
static void draw_program(module_program *program, uint64_t seed, int *out_last_use)
{
    for (uint32_t i = 0; i < LAUNCHES; i++) {
        module_temporary *temporary = LIST_ADD(program->temporaries);
        module_launch *launch = LIST_ADD(program->launches);
        temporary->bytes = 1 + mix_bits(seed++) % 5000;
        launch_bind(launch, 0, (operand){OPERAND_TEMPORARY, i, 0}, ACCESS_WRITES);
        out_last_use[i] = (int)i;
        if (i == 0)
            continue;
        uint32_t source = i - 1 - (uint32_t)(mix_bits(seed++) % MOEC_MIN(i, 5));
        launch_bind(launch, 8, (operand){OPERAND_TEMPORARY, source, 0}, ACCESS_READS);
        out_last_use[source] = (int)i;
    }
}

static void check_apart(const module_program *program, int first, int second)
{
    uint64_t a = program->launches.items[first].bindings[0].place.offset;
    uint64_t b = program->launches.items[second].bindings[0].place.offset;
    assert_true(a + program->temporaries.items[first].bytes <= b ||
                b + program->temporaries.items[second].bytes <= a);
}

static void live_temporaries_never_overlap_and_dead_ones_are_reused(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 200; seed++) {
        moec_module module = {0};
        module_program *program = LIST_ADD(module.programs);
        int last_use[LAUNCHES];
        uint64_t total = 0;
        moec_error err;
        draw_program(program, seed * 1000, last_use);
        assert_int_equal(pass_assign_memory(&module, &err), MOEC_OK);
        for (int i = 0; i < LAUNCHES; i++) {
            uint64_t start = program->launches.items[i].bindings[0].place.offset;
            assert_int_equal(start % PLAN_BUFFER_ALIGNMENT, 0);
            assert_true(start + program->temporaries.items[i].bytes <= program->scratch_bytes);
            total += program->temporaries.items[i].bytes;
            for (int later = i + 1; later <= last_use[i]; later++)
                check_apart(program, i, later);
        }
        assert_true(program->scratch_bytes < total / 2);
        module_free(&module);
    }
}

/* The first of `count` launches writes what the last reads early. Bit i of `early_handovers` is set
 * if launch i hands over early. */
static plan_dependency dependency_of_early_reader(uint32_t count, uint32_t early_handovers)
{
    const operand place = {OPERAND_TEMPORARY, 0, 0};
    moec_module module = {0};
    module_program *program = LIST_ADD(module.programs);
    module_temporary *temporary = LIST_ADD(program->temporaries);
    temporary->bytes = 4;
    for (uint32_t i = 0; i < count; i++) {
        module_launch *launch = LIST_ADD(program->launches);
        launch->dependency = PLAN_OVERLAPS_PREVIOUS;
        launch->hands_over_early = early_handovers >> i & 1;
    }
    launch_bind(&program->launches.items[0], 0, place, ACCESS_WRITES);
    launch_bind(&program->launches.items[count - 1], 0, place, ACCESS_READS_EARLY);
    moec_error err;
    assert_int_equal(pass_assign_memory(&module, &err), MOEC_OK);
    plan_dependency dependency = program->launches.items[count - 1].dependency;
    module_free(&module);
    return dependency;
}

static void an_early_reader_overlaps_only_once_the_writer_must_have_ended(void **state)
{
    (void)state;
    assert_int_equal(dependency_of_early_reader(2, 0), PLAN_AFTER_PREVIOUS);
    assert_int_equal(dependency_of_early_reader(3, 0), PLAN_OVERLAPS_PREVIOUS);
    assert_int_equal(dependency_of_early_reader(3, 1 << 1), PLAN_AFTER_PREVIOUS);
    assert_int_equal(dependency_of_early_reader(4, 1 << 1), PLAN_OVERLAPS_PREVIOUS);
    assert_int_equal(dependency_of_early_reader(4, 1 << 2), PLAN_OVERLAPS_PREVIOUS);
    assert_int_equal(dependency_of_early_reader(4, 1 << 1 | 1 << 2), PLAN_AFTER_PREVIOUS);
}

/* Says whether a launch writes its result over what only the launch before it reads. */
static bool reuses_the_previous_input(bool runs_beside_previous)
{
    moec_module module = {0};
    module_program *program = LIST_ADD(module.programs);
    for (int i = 0; i < 3; i++) {
        module_temporary *temporary = LIST_ADD(program->temporaries);
        temporary->bytes = 4;
        module_launch *launch = LIST_ADD(program->launches);
        launch->runs_beside_previous = i == 2 && runs_beside_previous;
        launch_bind(launch, 0, (operand){OPERAND_TEMPORARY, (uint32_t)i, 0}, ACCESS_WRITES);
        if (i > 0)
            launch_bind(launch, 8, (operand){OPERAND_TEMPORARY, (uint32_t)i - 1, 0}, ACCESS_READS);
    }
    moec_error err;
    assert_int_equal(pass_assign_memory(&module, &err), MOEC_OK);
    bool reuses = program->temporaries.items[0].offset == program->temporaries.items[2].offset;
    module_free(&module);
    return reuses;
}

static void a_launch_beside_the_previous_one_leaves_its_input_alone(void **state)
{
    (void)state;
    assert_true(reuses_the_previous_input(false));
    assert_false(reuses_the_previous_input(true));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(buckets_are_sorted_and_each_decode_body_has_a_head),
        cmocka_unit_test(a_decode_bucket_past_the_limit_is_refused),
        cmocka_unit_test(one_token_streams_and_many_are_grouped_with_a_reason_for_each_loser),
        cmocka_unit_test(a_forced_backend_that_cannot_run_fails_with_its_reason),
        cmocka_unit_test(a_tied_embedding_is_stored_once_on_every_target),
        cmocka_unit_test(an_override_names_its_mistake),
        cmocka_unit_test(an_early_reader_overlaps_only_once_the_writer_must_have_ended),
        cmocka_unit_test(a_launch_beside_the_previous_one_leaves_its_input_alone),
        cmocka_unit_test(live_temporaries_never_overlap_and_dead_ones_are_reused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
