/* Runs kernels/wrappers.cu on the GPU and in the stand-in, and compares the results. Without a GPU,
 * it skips once the stand-in has found no fault in the kernel. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/base/numbers.h"
#include "tests/standin/device.h"

typedef struct {
    const char *claim;
    int64_t last_places; /* How far floats may differ, by the manual's bounds. 0 for bits. */
} wrapper_result;

static const wrapper_result results[] = {
    {"pack_bf16_matches_the_hardware"},
    {"multiply_pairs_matches_the_hardware"},
    {"add_pairs_mask_and_set_and_select_bits_match_the_hardware"},
    {"permute_bytes_matches_the_hardware"},
    {"extend_bytes_matches_the_hardware"},
    {"fast_exp2_matches_the_hardware", 2},
    {"fast_reciprocal_matches_the_hardware", 1},
    {"copy_async_matches_the_hardware"},
    {"copies_with_a_policy_match_the_hardware"},
    {"copy_async_or_zero_and_load_shared_four_match_the_hardware"},
    {"copy_word_async_and_the_cache_hints_match_the_hardware"},
    {"load_matrices_matches_the_hardware"},
    {"load_matrices_transposed_matches_the_hardware"},
    {"multiply_add_matches_the_hardware"},
    {"warpgroup_multiply_add_matches_the_hardware"}, /* These six on Hopper only. */
    {"warpgroup_multiply_matches_the_hardware"},
    {"warpgroup_multiply_add_rows_matches_the_hardware"},
    {"warpgroup_multiply_add_of_f16_matches_the_hardware"},
    {"warpgroup_multiply_of_f16_matches_the_hardware"},
    {"warpgroup_multiply_add_rows_of_f16_matches_the_hardware"},
    {"pack_e4m3_matches_the_hardware"}, /* These three from sm_89 on. */
    {"unpack_e4m3_and_pack_f16_match_the_hardware"},
    {"multiply_add_e4m3_matches_the_hardware"},
    {"warpgroup_products_of_e4m3_match_the_hardware"},       /* On Hopper only. */
    {"pack_e2m1_and_multiply_add_nvfp4_match_the_hardware"}, /* On sm_120 and sm_121 only. */
    {"barriers_and_bulk_copies_match_the_hardware"},         /* From sm_90 on. */
    {"shuffles_and_warp_max_match_the_hardware"},
    {"atomics_and_counts_match_the_hardware"},
    {"sincospif_and_rsqrtf_match_the_hardware", 3}, /* 2, and the twin's own two roundings. */
};

enum {
    BLOCKS = 64,
    ROW_WORDS = 128 * 4,
    BLOCK_WORDS = (1 + MOEC_COUNT(results)) * ROW_WORDS,
    WORD_COUNT = BLOCKS * BLOCK_WORDS,
};

static struct {
    uint32_t capability;
    uint32_t hardware[WORD_COUNT];
    uint32_t twins[WORD_COUNT];
} * outcome;

static int run_wrappers(uint32_t *words)
{
    test_device device;
    if (!test_device_open(&device))
        return EXIT_SKIPPED;
    outcome->capability = device.target->capability;
    for (uint32_t i = 0; i < WORD_COUNT; i++)
        words[i] = (uint32_t)mix_bits(i);
    module_kernel kernel = compile_test_kernel(&device, "wrappers", "wrappers_kernel");
    moec_error err;
    require(run_test_kernel(&kernel, &(test_run){0, 1, BLOCKS, words, WORD_COUNT}, &err), &err);
    bytes_free(&kernel.cubin);
    test_device_close(&device);
    return EXIT_SUCCESS;
}

/* A process can have only one libcuda.so.1. */
static int run_on_hardware(void)
{
    pid_t child = fork();
    if (child == 0)
        exit(run_wrappers(outcome->hardware));
    int status = 0;
    bool exited = child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status);
    return exited ? WEXITSTATUS(status) : EXIT_FAILURE;
}

static bool is_nan(uint32_t bits)
{
    return (bits & 0x7fffffffU) > 0x7f800000U;
}

static void results_agree(void **state)
{
    const wrapper_result *result = *state;
    size_t row = (size_t)(result - results) + 1;
    for (size_t i = 0; i < (size_t)BLOCKS * ROW_WORDS; i++) {
        size_t at = i / ROW_WORDS * BLOCK_WORDS + row * ROW_WORDS + i % ROW_WORDS;
        uint32_t hardware = outcome->hardware[at];
        uint32_t twin = outcome->twins[at];
        assert_int_not_equal(twin, (uint32_t)mix_bits(at)); /* It was written. */
        bool both_nan = result->last_places > 0 && is_nan(hardware) && is_nan(twin);
        if (!both_nan && llabs((int64_t)hardware - twin) > result->last_places)
            fail_msg("word %zu of thread %zu: the hardware gives %08x and the twin %08x", i % 4,
                     i / 4, hardware, twin);
    }
}

/* With the argument "standin", only the twins run, under the stand-in's checks for faults. */
int main(int argc, char **argv)
{
    outcome =
        mmap(NULL, sizeof *outcome, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (outcome == MAP_FAILED)
        return EXIT_FAILURE;
    bool uses_gpu = argc < 2 || strcmp(argv[1], "standin") != 0;
    int status = uses_gpu ? run_on_hardware() : EXIT_SUCCESS;
    if (status != EXIT_SUCCESS)
        return status;
    char capability[16];
    snprintf(capability, sizeof capability, "%u", uses_gpu ? outcome->capability : 90);
    setenv("MOEC_STANDIN_CAPABILITY", capability, 1);
    use_standin();
    status = run_wrappers(outcome->twins);
    if (status != EXIT_SUCCESS || !uses_gpu)
        return status;

    struct CMUnitTest tests[MOEC_COUNT(results)];
    for (size_t i = 0; i < MOEC_COUNT(results); i++)
        tests[i] = (struct CMUnitTest){results[i].claim, results_agree,
                                       .initial_state = (void *)&results[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
