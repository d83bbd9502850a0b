/* Whatever the card, matrix, bucket and variant, the chosen tiles make a kernel that can launch.
 * Compiling them all would take hours, so the templates' conditions are restated here. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "passes/cuda/tiling/tiles.h"
#include "runtime/base/numbers.h"
#include "templates/common/modes.h"

enum {
    DRAWS = 100000,
    MOST_WARPS = 32,
    REGISTERS_PER_LANE = 2048, /* Of a multiprocessor. */
};

#define REQUIRE(shape, condition) require(shape, condition, #condition)

static void require(const matrix_shape *shape, bool holds, const char *condition)
{
    if (!holds)
        fail_msg("%s with %d multiprocessors, format %d, %d tiles, %d strips, %d tokens, "
                 "variant %d: not %s",
                 shape->target->name, shape->target->multiprocessors, shape->format, shape->tiles,
                 shape->strips, shape->tokens, shape->variant, condition);
}

/* From 1 to `most`, with small numbers as likely as large ones. */
static int draw_size(uint64_t *random, int most)
{
    int halvings = (int)(mix_bits((*random)++) % 12);
    int limit = MOEC_MAX(most >> halvings, 1);
    return 1 + (int)(mix_bits((*random)++) % (uint64_t)limit);
}

static matrix_shape draw_shape(uint64_t *random, int most_tokens)
{
    const moec_target *target = NULL;
    while (!target || target_is_cpu(target))
        target = &moec_targets[mix_bits((*random)++) % moec_target_count];
    static moec_target card;
    card = target_for_card(target, 7 + draw_size(random, 200), target->gigabytes_per_second);
    matrix_shape shape = {.target = mix_bits((*random)++) % 2 ? target : &card};
    shape.variant = (int)(mix_bits((*random)++) % (TILE_VARIANTS + 1));
    shape.format = (int)(mix_bits((*random)++) % FORMAT_COUNT);
    shape.tiles = draw_size(random, 1024);
    shape.strips = draw_size(random, 16384);
    shape.tokens = draw_size(random, most_tokens);
    return shape;
}

static int gemm_shared_bytes(const gemm_constants *gemm)
{
    int tokens = gemm_block_tokens(gemm);
    int strips = gemm->row_warps * gemm->warp_strips;
    int runs = strips * gemm->k_warps * run_bytes(gemm->format, gemm->stage_tiles / gemm->k_warps);
    int ring = gemm->stages * (gemm->stage_tiles * tokens * TILE_COLUMNS * 2 + runs);
    int sums = gemm->k_warps * strips * STRIP_ROWS * tokens * 4;
    int rest = strips * STRIP_ROW_BYTES + tokens * 8;
    return (parts_of(MOEC_MAX(ring, sums), KIB) + parts_of(rest, KIB)) * KIB;
}

static void check_gemm(const matrix_shape *shape, gemm_constants gemm)
{
    REQUIRE(shape, gemm.tiles % gemm.stage_tiles == 0 && gemm.stage_tiles % gemm.k_warps == 0);
    REQUIRE(shape, gemm.strips % gemm.warp_strips == 0 && gemm.warp_strips <= 4);
    REQUIRE(shape, gemm.warp_strips % gemm.token_warps == 0);
    REQUIRE(shape, gemm.splits >= 1 && gemm.splits <= gemm.tiles / gemm.stage_tiles);
    REQUIRE(shape, gemm.stages >= 2 + gemm.warpgroups);
    REQUIRE(shape, gemm.row_warps * gemm.token_warps * gemm.k_warps <= MOST_WARPS);
    REQUIRE(shape, gemm_shared_bytes(&gemm) <= (int)shape->target->shared_bytes);
    if (!gemm.warpgroups)
        return;
    REQUIRE(shape, shape->target->warpgroups && gemm.row_warps % 4 == 0);
    REQUIRE(shape, gemm.warp_groups >= 2 && gemm.warp_groups <= 16);
}

static void check_persistent(const matrix_shape *shape, gemm_persistent_constants gemm)
{
    int stages = persistent_stages(shape->target, &gemm);
    int tokens = persistent_job_tokens(&gemm);
    int strips = persistent_job_strips(&gemm);
    int tiles = gemm.jobs.stage_tiles;
    int stage = parts_of(
        tokens * tiles * TILE_COLUMNS * 2 + strips * run_bytes(gemm.jobs.format, tiles), KIB);
    int job = strips * STRIP_ROW_BYTES + parts_of(gemm.jobs.job_groups, 4) * 128 + tokens * 12 + 32;
    int rest = DESCRIBED_JOBS(shape->tiles) * job + 64 + strips / 2 * 1152;
    REQUIRE(shape, gemm.jobs.job_groups >= 2 && gemm.jobs.job_groups <= 22 && stages >= 3);
    REQUIRE(shape, shape->tiles % tiles == 0 && gemm.jobs.splits <= shape->tiles / tiles);
    REQUIRE(shape, gemm.jobs.splits == 1 || !gemm.jobs.cuts_jobs);
    REQUIRE(shape,
            (stages * stage + 1 + parts_of(rest, KIB)) * KIB <= (int)shape->target->shared_bytes);
}

static void check_stream(const matrix_shape *shape, weight_stream_constants stream,
                         int block_strips, int input_rows)
{
    int warps = block_strips * stream.k_warps;
    int rings = warps * stream.stages * run_bytes(stream.format, stream.run_tiles);
    int input = input_rows * (stream.tiles * TILE_COLUMNS + 8) * 2;
    REQUIRE(shape, stream.tiles % stream.run_tiles == 0 && stream.stages >= 1 && stream.pace >= 1);
    REQUIRE(shape, warps >= 1 && warps <= MOST_WARPS);
    REQUIRE(shape, parts_of(warps, 4) * 4 * stream.registers <= REGISTERS_PER_LANE);
    REQUIRE(shape, rings + input + 128 <= (int)shape->target->shared_bytes);
}

static void every_dense_matrix_gets_tiles_that_can_launch(void **state)
{
    (void)state;
    uint64_t random = 1ULL << 32;
    for (int i = 0; i < DRAWS; i++) {
        matrix_shape shape = draw_shape(&random, MODULE_MAX_PREFILL_ROWS);
        check_gemm(&shape, tile_dense_gemm(&shape, i % 2));
        if (suits_persistent(&shape))
            check_persistent(&shape, tile_dense_persistent(&shape, false, i % 2));
        if (shape.tokens > 4 || !stream_input_fits(shape.target, shape.tokens, shape.tiles))
            continue;
        stream_tiling tiling = tile_matvec(&shape);
        check_stream(&shape, tiling.stream, tiling.row_warps, shape.tokens);
    }
}

static void grouped_experts_get_tiles_that_can_launch_and_take_as_many_tokens(void **state)
{
    (void)state;
    uint64_t random = 2ULL << 32;
    for (int i = 0; i < DRAWS; i++) {
        matrix_shape up = draw_shape(&random, 1024);
        matrix_shape down = up;
        down.tiles = draw_size(&random, 1024);
        down.strips = draw_size(&random, 1024);
        bool warpgroups = up.target->warpgroups && i % 2;
        gemm_constants up_tiles = tile_expert_gemm(&up, warpgroups, up.tokens <= 8);
        gemm_constants down_tiles = tile_expert_gemm(&down, warpgroups, up.tokens <= 8);
        expert_jobs jobs = i % 4 == 1 && has_nibbles(up.format) ? JOBS_OF_NIBBLES : JOBS_USUAL;
        if (warpgroups)
            check_persistent(&up, tile_expert_persistent(&up, jobs));
        check_gemm(&up, up_tiles);
        check_gemm(&down, down_tiles);
        REQUIRE(&up, gemm_block_tokens(&up_tiles) == gemm_block_tokens(&down_tiles));
    }
}

static void streamed_experts_get_tiles_that_can_launch(void **state)
{
    (void)state;
    uint64_t random = 3ULL << 32;
    for (int i = 0; i < DRAWS; i++) {
        matrix_shape shape = draw_shape(&random, 256);
        int top_k = 1 + i % 12;
        stream_tiling up = tile_experts_up(&shape, top_k);
        if (stream_input_fits(shape.target, 1, shape.tiles))
            check_stream(&shape, up.stream, up.row_warps, 1);
        if (stream_input_fits(shape.target, top_k, shape.tiles))
            check_stream(&shape, tile_experts_down(&shape, top_k).stream, top_k, top_k);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_dense_matrix_gets_tiles_that_can_launch),
        cmocka_unit_test(grouped_experts_get_tiles_that_can_launch_and_take_as_many_tokens),
        cmocka_unit_test(streamed_experts_get_tiles_that_can_launch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
