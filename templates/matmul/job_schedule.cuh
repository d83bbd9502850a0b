/* Which jobs a block of gemm_persistent.cu does, and when they may start.
 *
 * Of a dense layer, block b does jobs b, b + blocks and so on. Experts' jobs differ in width, so a
 * block draws its next from a counter. One warp describes each job in shared memory, ahead of the
 * warps that work on it.
 *
 * Neither that warp nor the one that copies weights needs the input, so both start before the PDL
 * wait, unless the previous launch routes the tokens. A down product that FOLLOWS_TILES goes
 * further: a job starts once the previous launch has finished its ExpertTile, so a multiprocessor
 * that has run out of gate and up does not idle. That wait always ends, since no block of a launch
 * starts before all blocks of the previous one have started. */
#pragma once

#include "templates/matmul/jobs.cuh"

struct JobPlace {
    ExpertTile tile;
    int strip_block;
    int split;
    JobColumns columns;
};

/* An expert's jobs run at the same time, and share its weights and tokens through L2. */
DEVICE JobPlace place_expert_job(const JobData &data, int index)
{
    int tile = index / STRIP_BLOCKS;
    /* Adding the tile spreads the jobs with fewer strips over all blocks. */
    return {tile < data.tile_count ? data.tiles[tile] : ExpertTile{},
            (index + tile) % STRIP_BLOCKS};
}

DEVICE JobPlace place_whole_job(int rows, int index)
{
    int band_start = index / (BAND * STRIP_BLOCKS) * BAND;
    int band = min(BAND, (rows + JOB_TOKENS - 1) / JOB_TOKENS - band_start);
    int within = index % (BAND * STRIP_BLOCKS);
    if (within >= band * STRIP_BLOCKS)
        return {};
    int first = (band_start + within % band) * JOB_TOKENS;
    return {{0, first, min(JOB_TOKENS, rows - first)}, within / band};
}

DEVICE JobPlace place_split(int rows, int number)
{
    JobPlace place = place_whole_job(rows, number / SPLITS);
    place.split = number % SPLITS;
    place.columns = {place.split * ROUNDS / SPLITS, (place.split + 1) * ROUNDS / SPLITS};
    return place;
}

/* Each block takes an equal run of the last jobs' rounds. That run is at least one job long, so no
 * job is cut twice. With 5 jobs of 6 rounds for 4 blocks, block 1 takes rounds 7 to 14: all of job
 * 1 but its first round, and then the first half of job 2. */
DEVICE JobPlace place_cut_job(int rows, int number)
{
    auto blocks = static_cast<int>(gridDim.x);
    int jobs = (rows + JOB_TOKENS - 1) / JOB_TOKENS * STRIP_BLOCKS;
    int whole_jobs = (jobs / blocks - 1) * blocks;
    if (jobs < blocks || number < whole_jobs)
        return place_whole_job(rows, number);
    int rounds = (jobs - whole_jobs) * ROUNDS;
    int first = rounds * (number % blocks) / blocks;
    int end = rounds * (number % blocks + 1) / blocks;
    int job = first / ROUNDS + (number - whole_jobs) / blocks;
    if (job * ROUNDS >= end)
        return {};
    JobPlace place = place_whole_job(rows, whole_jobs + job);
    place.columns = {max(first - job * ROUNDS, 0), min(end - job * ROUNDS, ROUNDS)};
    return place;
}

DEVICE JobPlace place_job(const JobData &data, int number)
{
    if (GROUPED)
        return place_expert_job(data, number);
    int rows = live_rows<SOURCE>(data.step);
    return CUTS_JOBS ? place_cut_job(rows, number) : place_split(rows, number);
}

/* Keeps DRAM busy while the first job is described and waits for its input. */
DEVICE void prefetch_first_job(const JobData &data)
{
    JobPlace place = place_expert_job(data, static_cast<int>(blockIdx.x));
    int strip = place.strip_block * JOB_STRIPS + thread_index();
    if (place.tile.count > 0 && thread_index() < JOB_STRIPS && strip < STRIPS)
        prefetch_bulk(data.strip(place.tile.expert, strip),
                      min(EARLY_BLOCKS * BLOCK_TILES, TILES) * TILE_CODE_BYTES(FORMAT));
}

/* Only the first split adds the bias. */
DEVICE void describe_terms(const u8 *first_strip, const JobPlace &place, Job &job)
{
    constexpr int PIECES = sizeof(StripTerms) / sizeof(FourFloats);
    int strips = STRIPS - place.strip_block * JOB_STRIPS;
#pragma unroll 4
    for (int i = lane_index(); i < JOB_STRIPS * PIECES; i += WARP) {
        const u8 *strip = first_strip + min(i / PIECES, strips - 1) * Weights::BYTES;
        FourFloats two_rows = four_at(Weights::terms(strip).rows + i % PIECES * 2);
        if (SPLITS > 1 && place.split != 0)
            two_rows.value[1] = two_rows.value[3] = 0;
        reinterpret_cast<FourFloats *>(job.terms)[i] = two_rows;
    }
}

DEVICE void describe_tokens(const JobData &data, const ExpertTile &tile, int split, Job &job)
{
#pragma unroll 4
    for (int token = lane_index(); token < JOB_TOKENS; token += WARP) {
        int place = tile.first + min(token, tile.count - 1);
        int row = GROUPED ? data.pairs[place] : place;
        Words &sources = job.sources[token % GROUP_TOKENS][token / GRAIN_TOKENS];
        sources.word[token / GROUP_TOKENS % GRAIN] =
            source_row<SOURCE>(data.step, input_row_of(row)) * INPUT_PITCH;
        job.outputs[token] = OutputPlace::of(data.step, row * SPLITS + split);
    }
}

DEVICE int next_job(const JobData &data, int last)
{
    if (!GROUPED)
        return last + static_cast<int>(gridDim.x);
    u32 drawn = lane_index() == 0 ? atomic_add(data.counters, 1) : 0;
    return static_cast<int>(gridDim.x + shuffle(drawn, 0));
}

/* The last block to run out of jobs leaves the counters at zero. */
DEVICE void stop_drawing(const JobData &data)
{
    if (GROUPED && lane_index() == 0 && count_arrival(data.counters + 1) == gridDim.x - 1)
        data.counters[0] = data.counters[1] = 0;
}

/* All 32 lanes must call it. */
DEVICE bool is_skipped(const JobData &data, const ExpertTile &tile)
{
    if (GROUPED || !data.skips_cache_only || tile.count <= 0)
        return false;
    u32 is_wanted = 0;
#pragma unroll 1
    for (int token = lane_index(); token < tile.count; token += WARP)
        is_wanted |= !is_cache_only(data.step, tile.first + token);
    return warp_max_unsigned(is_wanted) == 0;
}

DEVICE void describe_job(const JobData &data, const JobPlace &place, Job &job)
{
    int first_strip = place.strip_block * JOB_STRIPS;
    const u8 *weights = data.strip(place.tile.expert, first_strip);
    if (lane_index() == 0) {
        job.weights_offset = weights - data.weights;
        job.first_strip = first_strip;
        job.count = place.tile.count;
        job.columns = place.columns;
    }
    describe_terms(weights, place, job);
    describe_tokens(data, place.tile, place.split, job);
}

/* Moves on to the next place in the ring, and waits until the job that it held is finished. */
DEVICE void retire_job(const JobData &data, Cursor<Jobs> &jobs)
{
    jobs.advance();
    const Job &job = jobs.wait_until_empty();
    if (REPORTS_TILES && lane_index() == 0 && job.tile != NO_TILE)
        count_for_next_launch(data.finished_jobs + job.tile);
}

/* Leaves the cursor at a free place. */
DEVICE void describe_jobs(const JobData &data, Cursor<Jobs> &jobs)
{
    for (auto number = static_cast<int>(blockIdx.x);; number = next_job(data, number)) {
        JobPlace place = place_job(data, number);
        if (place.tile.count == 0)
            return;
        if (is_skipped(data, place.tile))
            continue;
        Job &job = jobs.ring.items[jobs.stage];
        describe_job(data, place, job);
        if (REPORTS_TILES && lane_index() == 0)
            job.tile = number / STRIP_BLOCKS;
        if (FOLLOWS_TILES && lane_index() == 0)
            wait_for_count(data.finished_jobs + number / STRIP_BLOCKS, AWAITED_JOBS);
        arrive(jobs.filled());
        /* The previous launch may still be using the counter that jobs are drawn from. */
        if (GROUPED && !FOLLOWS_TILES)
            wait_for_previous_launch();
        retire_job(data, jobs);
    }
}

DEVICE void schedule_jobs(const JobData &data, Jobs &ring)
{
    Cursor<Jobs> jobs = {ring};
    for (u32 i = 0; REPORTS_TILES && lane_index() == 0 && i < Jobs::STAGES; i++)
        ring.items[i].tile = NO_TILE;
    if (GROUPED && !HAS_EARLY_TILES)
        wait_for_previous_launch();
    describe_jobs(data, jobs);
    wait_for_previous_launch();
    let_next_launch_start();
    if (lane_index() == 0)
        ring.items[jobs.stage].count = 0;
    arrive(jobs.filled());
    stop_drawing(data);
    for (u32 i = 1; REPORTS_TILES && i < Jobs::STAGES; i++)
        retire_job(data, jobs);
}
