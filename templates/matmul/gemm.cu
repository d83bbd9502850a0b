/* A matrix times many tokens: a dense layer, or each expert times the tokens routed to it.
 *
 * Computes  y[t] = W x[t] + bias, then what epilogue.cuh makes of it.
 * Layout    W in strips [experts, STRIPS]; x bf16 [rows, TILES * 64].
 *           A warp takes WARP_STRIPS strips and WARP_GROUPS groups of 8 tokens. A block is
 *           ROW_WARPS x TOKEN_WARPS x K_WARPS warps, fed through a ring of STAGES stages of
 *           STAGE_TILES tiles. Quantised weights are dequantised in registers.
 *           The grid is (token tile, strips) when dense and (strips, expert tile) otherwise, so
 *           that blocks which read the same weights run at the same time.
 *           K is split in two ways. The K_WARPS warps of a block add their accumulators in shared
 *           memory. With SPLITS above 1 (split-K), block z takes one split of the columns and
 *           writes row t * SPLITS + z, for combine.cu to add up.
 * Bound by  DRAM while an expert or layer has few tokens, then by the tensor cores or by L2, which
 *           every block reads its operands from. */
#include "templates/matmul/epilogue.cuh"
#include "templates/matmul/expert_tile.cuh"
#include "templates/matmul/late_scales.cuh"
#include "templates/matmul/quantised_products.cuh"

CONSTANT(FORMAT, FORMAT_MXFP4);
CONSTANT(TILES, 45);
CONSTANT(STRIPS, 360);
CONSTANT(SOURCE, SOURCE_EXPERT_TOKENS);
CONSTANT(NORMED, 1);
CONSTANT(TOP_K, 4);
/* Set if a pair's routing weight multiplies its input. */
CONSTANT(WEIGHS_INPUT, 0);
CONSTANT(QUANTISED, 0); /* Set if x is as in quantised_layout.h. Nothing is then dequantised. */
CONSTANT(ROW_WARPS, 4);
CONSTANT(TOKEN_WARPS, 1);
CONSTANT(K_WARPS, 1);
CONSTANT(WARP_STRIPS, 4);
CONSTANT(WARP_GROUPS, 8);
CONSTANT(STAGE_TILES, 1);
CONSTANT(STAGES, 4);
CONSTANT(WARPGROUPS, 0); /* Set to use wgmma in place of mma.sync. */
CONSTANT(BLOCKS, 2);     /* This many blocks should fit on one multiprocessor. */
CONSTANT(READ_ONCE, 0);  /* Set if no other block is expected to read the same weights. */
CONSTANT(SPLITS, 1);
/* Set for experts in a step of at most FEW_EXPERT_ROWS, where most have one or two tokens. */
CONSTANT(HAS_FEW_ROWS, 0);
/* Each row of x and of y is so many parts, and block z takes part z by matrix z. */
CONSTANT(PARTS, 1);

constexpr bool GROUPED = SOURCE == SOURCE_EXPERT_TOKENS || SOURCE == SOURCE_EXPERT_PAIRS;
constexpr bool TOKEN_SCALED = NORMED || WEIGHS_INPUT;
constexpr int THREADS = ROW_WARPS * TOKEN_WARPS * K_WARPS * WARP;
constexpr int WARP_TOKENS = WARP_GROUPS * GROUP_TOKENS;
constexpr int BLOCK_TOKENS = TOKEN_WARPS * WARP_TOKENS;
constexpr int WARP_TILES = STAGE_TILES / K_WARPS;
constexpr int ROUNDS = TILES / STAGE_TILES;
constexpr int PASS_TOKENS = THREADS / ROW_LANES;
constexpr int PASSES = (BLOCK_TOKENS + PASS_TOKENS - 1) / PASS_TOKENS;
/* This many stages are being filled at any time. With wgmma it is one fewer, because the products
 * of the last round are still reading their stage when the next round begins. */
constexpr int AHEAD = STAGES - 1 - WARPGROUPS;
constexpr int NO_ROW = -1;
constexpr bool SCALES_LATE = HAS_FEW_ROWS && BLOCK_TOKENS == GROUP_TOKENS && WARP_STRIPS == 1 &&
                             !QUANTISED && !WARPGROUPS && can_scale_late(FORMAT, WARP_TILES);
static_assert(TILES % STAGE_TILES == 0 && STAGE_TILES % K_WARPS == 0, "stages are whole");
static_assert(STRIPS % WARP_STRIPS == 0, "a warp's strips all exist, or none does");
static_assert(WARP_STRIPS % TOKEN_WARPS == 0, "warps that share strips share their copying");
static_assert(WARP_STRIPS <= 4, "one copy per lane brings the row terms");
static_assert(SPLITS == 1 ||
                  (KIND == EPILOGUE_FLOATS && !GROUPED && !QUANTISED && SPLITS <= ROUNDS),
              "splits can be added");
static_assert(PARTS == 1 ||
                  (KIND == EPILOGUE_FLOATS && SOURCE == SOURCE_STEP_ROWS && !NORMED && SPLITS == 1),
              "parts are plain products");
static_assert(AHEAD >= 1, "one stage fills while another is read");
static_assert(!QUANTISED || !(WARPGROUPS || NORMED), "it takes mma.sync, and a finished norm");
static_assert(!WARPGROUPS || ROW_WARPS % 4 == 0, "a warpgroup shares its tokens and columns");

using Weights = Strip<FORMAT, TILES>;
using Run = TileRun<FORMAT, WARP_TILES>;
using Quantised = QuantisedInput<FORMAT, TILES>;

struct Arguments {
    u64 *clock;
    const step_header *step;
    const u8 *weights;
    const u64 *expert_addresses;
    EARLY_IF(SOURCE == SOURCE_EXPERT_PAIRS) const ExpertTile *tiles;
    EARLY_IF(SOURCE == SOURCE_EXPERT_PAIRS) const int *pairs;
    MatrixInput input;
    EpilogueData output;
    const float *pair_weights;
    float given_scale; /* An NVFP4 input has this one scale for the whole tensor. */
};

struct Ring {
    InputGroup input[STAGES][STAGE_TILES][BLOCK_TOKENS / GROUP_TOKENS];
    Run runs[STAGES][ROW_WARPS][K_WARPS][WARP_STRIPS];
};

struct Shared {
    union {
        Ring ring;
        FourFloats sums[K_WARPS][TOKEN_WARPS][ROW_WARPS][WARP_GROUPS][WARP_STRIPS][WARP];
    };
    StripTerms terms[ROW_WARPS][WARP_STRIPS];
    int output_rows[BLOCK_TOKENS];
    float scales[BLOCK_TOKENS];
    ZeroInput zeros;
};

struct Block {
    const Arguments &arguments;
    Shared &shared;
    ExpertTile tile;
    int row_warp = warp_index() % ROW_WARPS;
    int token_warp = TOKEN_WARPS == 1 ? 0 : warp_index() / ROW_WARPS % TOKEN_WARPS;
    /* The shuffle tells the compiler that all lanes agree, as wgmma's descriptors must. */
    int k_warp =
        K_WARPS == 1 ? 0 : static_cast<int>(shuffle(warp_index() / (ROW_WARPS * TOKEN_WARPS), 0));
    int first_strip =
        (static_cast<int>(GROUPED ? blockIdx.x : blockIdx.y) * ROW_WARPS + row_warp) * WARP_STRIPS;
    bool has_strips = STRIPS % (ROW_WARPS * WARP_STRIPS) == 0 || first_strip < STRIPS;
    int split = SPLITS == 1 ? 0 : static_cast<int>(blockIdx.z);
    int first_round = split * ROUNDS / SPLITS;
    int rounds = (split + 1) * ROUNDS / SPLITS - first_round;
    const u8 *strips = Weights::of_expert<STRIPS>(arguments.weights,
                                                  GROUPED ? arguments.expert_addresses : nullptr,
                                                  tile.expert, first_strip);
    Run::Source weights =
        Run::source<Weights>(strips + token_warp * Weights::BYTES, first_round *K_WARPS + k_warp);
    int input_rows[PASSES] = {};
    /* Each points at this thread's piece of a row's first tile, or is null. */
    const bf16 *sources[PASSES] = {};

    static DEVICE u32 pass_token(int pass)
    {
        return pass * PASS_TOKENS + threadIdx.x / ROW_LANES;
    }

    DEVICE void find_rows()
    {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            auto token = static_cast<int>(pass_token(pass));
            input_rows[pass] = NO_ROW;
            if (token >= tile.count)
                continue;
            int row = GROUPED ? arguments.pairs[tile.first + token] : tile.first + token;
            if (PARTS > 1)
                row = row * PARTS + tile.expert;
            if (thread_index() % ROW_LANES == 0)
                shared.output_rows[token] = row * SPLITS + split;
            row = source_row<SOURCE>(arguments.step, row);
            input_rows[pass] = SOURCE == SOURCE_EXPERT_TOKENS ? row / max(TOP_K, 1) : row;
            sources[pass] =
                arguments.input.rows + static_cast<u64>(input_rows[pass]) * Weights::WIDTH +
                first_round * STAGE_TILES * TILE_COLUMNS + threadIdx.x % ROW_LANES * COPY_ELEMENTS;
            if (QUANTISED)
                sources[pass] = Quantised::source(arguments.input.rows, input_rows[pass]);
            settle(sources[pass]);
        }
    }

    DEVICE float pair_weight(u32 token) const
    {
        return WEIGHS_INPUT ? arguments.pair_weights[shared.output_rows[token]] : 1;
    }

    DEVICE void find_scales() const
    {
#pragma unroll
        for (int pass = 0; TOKEN_SCALED && pass < PASSES; pass++) {
            InverseRms<Weights::WIDTH, ROW_LANES> norm;
            norm.fetch(arguments.input, input_rows[pass], NORMED && input_rows[pass] != NO_ROW);
            float scale = NORMED ? norm.finish(arguments.input) : 1;
            if (input_rows[pass] != NO_ROW && thread_index() % ROW_LANES == 0)
                shared.scales[pass_token(pass)] = scale * pair_weight(pass_token(pass));
        }
    }

    DEVICE void request_terms() const
    {
        constexpr int COPIES = sizeof(StripTerms) / COPY_BYTES;
        int strip = lane_index() / COPIES;
        int row = lane_index() % COPIES * 2;
        if (has_strips && warp_index() < ROW_WARPS && strip < WARP_STRIPS)
            copy_async(shared.terms[row_warp][strip].rows + row,
                       Weights::terms(strips + strip * Weights::BYTES).rows + row);
    }

    DEVICE void request_weights(int stage, int round) const
    {
        if (round >= rounds || !has_strips)
            return;
#pragma unroll
        for (int i = 0; i < WARP_STRIPS / TOKEN_WARPS; i++) {
            int strip = i * TOKEN_WARPS + token_warp;
            Run::Source source = weights.after(i * TOKEN_WARPS * Weights::BYTES, round * K_WARPS);
            Run &slot = shared.ring.runs[stage][row_warp][k_warp][strip];
            if (READ_ONCE)
                slot.request(source, read_once_policy());
            else
                slot.request(source);
        }
    }

    /* The places of absent tokens keep whatever was there, and their accumulators are dropped. */
    DEVICE void request_input(int stage, int round) const
    {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            u32 token = pass_token(pass);
#pragma unroll
            for (int index = 0; index < STAGE_TILES; index++) {
                InputGroup &group = shared.ring.input[stage][index][token / GROUP_TOKENS];
                if (QUANTISED && round < rounds && sources[pass])
                    Quantised::request(group.piece(token % GROUP_TOKENS, threadIdx.x % ROW_LANES),
                                       sources[pass], round * STAGE_TILES + index);
                else if (round < rounds && sources[pass])
                    copy_async(group.piece(token % GROUP_TOKENS, threadIdx.x % ROW_LANES),
                               sources[pass] + (round * STAGE_TILES + index) * TILE_COLUMNS);
            }
        }
    }

    /* A warp without strips multiplies whatever is there, which keeps its warpgroup whole. */
    template <int GROUPS>
    DEVICE void multiply(int stage, float (&sums)[WARP_STRIPS][GROUPS][4]) const
    {
#pragma unroll
        for (int index = 0; index < WARP_TILES; index++) {
            Tile<FORMAT> tiles[WARP_STRIPS];
#pragma unroll
            for (int strip = 0; strip < WARP_STRIPS; strip++)
                tiles[strip].load(shared.ring.runs[stage][row_warp][k_warp][strip], index);
            InputGroup *input =
                shared.ring.input[stage][k_warp * WARP_TILES + index] + token_warp * WARP_GROUPS;
            if constexpr (QUANTISED)
                Quantised::multiply<GROUPS>(shared.ring.runs[stage][row_warp][k_warp], index, input,
                                            sums);
            else if constexpr (WARPGROUPS)
                multiply_in_warpgroup<GROUPS>(tiles, input, sums);
            else
                multiply_in_warp<GROUPS>(tiles, input, sums);
        }
    }

    /* Calls use(stage) for each round, once that stage is filled. */
    template <class Use>
    DEVICE void for_each_stage(Use use) const
    {
#pragma unroll 1
        for (int round = 0, stage = 0, vacant = AHEAD; round < rounds; round++) {
            /* Experts come in many waves, whose last leaves room for the next kernel's weights. */
            if (round == (GROUPED ? 0 : max(0, rounds - STAGES)))
                let_next_launch_start();
            wait_for_copies<AHEAD - 1>();
            if (WARPGROUPS)
                publish_to_warpgroups();
            sync_block();
            request_weights(vacant, round + AHEAD);
            request_input(vacant, round + AHEAD);
            commit_copies();
            use(stage);
            stage = stage + 1 == STAGES ? 0 : stage + 1;
            vacant = vacant + 1 == STAGES ? 0 : vacant + 1;
        }
    }

    /* The loop exists for two tokens and for four. The swizzle keeps their halves in order. */
    template <int TOKENS>
    DEVICE void run_with_late_scales() const
    {
        if constexpr (TOKENS > PAIR_TOKENS) {
            if (tile.count <= TOKENS / 2) {
                run_with_late_scales<TOKENS / 2>();
                return;
            }
        }
        LateScaledSums<FORMAT, WARP_TILES, TOKENS> late;
        int index = k_warp * WARP_TILES + min(late.lane_tile(), WARP_TILES - 1);
        shared.zeros.clear();
        for_each_stage([&](int stage) {
            InputGroup &input = shared.ring.input[stage][index][0];
            late.add(shared.ring.runs[stage][row_warp][k_warp][0], shared.zeros,
                     [&](int token) { return input.piece(token, lane_index() / 8); });
        });
        FourFloats all = late.total();
        float sums[WARP_STRIPS][1][4] = {
            {{all.value[0], all.value[1], all.value[2], all.value[3]}}};
        store_accumulators(sums);
    }

    /* An expert's last tile is rarely full, so the loop exists for up to four widths. */
    template <int GROUPS>
    DEVICE void run_pipeline() const
    {
        constexpr int GRAIN = WARP_GROUPS > 8 ? 4 : WARPGROUPS || WARP_GROUPS > 4 ? 2 : 1;
        if constexpr (GROUPED && GROUPS > GRAIN) {
            if (tile.count <= (GROUPS - GRAIN) * GROUP_TOKENS) {
                run_pipeline<GROUPS - GRAIN>();
                return;
            }
        }
        float sums[WARP_STRIPS][GROUPS][4] = {};
#pragma unroll
        for (int i = 0; WARPGROUPS && i < WARP_STRIPS * GROUPS * 4; i++)
            settle(sums[i / 4 / GROUPS][i / 4 % GROUPS][i % 4]);
        for_each_stage([&](int stage) { multiply(stage, sums); });
        if (WARPGROUPS)
            warpgroup_wait<0>();
        store_accumulators(sums);
    }

    template <bool IS_LATE>
    DEVICE void run() const
    {
        if constexpr (IS_LATE)
            run_with_late_scales<FEW_EXPERT_ROWS>();
        else
            run_pipeline<WARP_GROUPS>();
    }

    /* The accumulators go through shared memory, so that every K warp takes part in the epilogue,
     * whose code is then a short loop. Unrolled over registers, that code would run only once, at
     * the speed of instruction-cache misses. */
    template <int GROUPS>
    DEVICE void store_accumulators(const float (&sums)[WARP_STRIPS][GROUPS][4]) const
    {
        sync_block();
#pragma unroll
        for (int i = 0; i < WARP_STRIPS * GROUPS; i++) {
            const float(&mine)[4] = sums[i % WARP_STRIPS][i / WARP_STRIPS];
            shared.sums[k_warp][token_warp][row_warp][i / WARP_STRIPS][i % WARP_STRIPS]
                       [lane_index()] = {{mine[0], mine[1], mine[2], mine[3]}};
        }
        sync_block();
    }

    DEVICE FourFloats total(int group, int strip) const
    {
        FourFloats sum = {};
#pragma unroll
        for (int warp = 0; warp < K_WARPS; warp++)
            sum += shared.sums[warp][token_warp][row_warp][group][strip][lane_index()];
        return sum;
    }

    DEVICE void write_group(int group, const RowTerms (&terms)[WARP_STRIPS]) const
    {
        Epilogue epilogues[2][WARP_STRIPS];
        float scales[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            int token = token_warp * WARP_TOKENS + group * GROUP_TOKENS + lane_index() % 4 * 2 + i;
            bool live = token < tile.count;
            int row = live ? shared.output_rows[token] : 0;
            scales[i] = TOKEN_SCALED && live ? shared.scales[token] : 1;
            if (QUANTISED && Quantised::IS_NVFP4)
                scales[i] = arguments.given_scale / STRIP_NVFP4_GAIN;
#pragma unroll
            for (int strip = 0; strip < WARP_STRIPS; strip++)
                epilogues[i][strip].fetch(arguments.output, arguments.step, first_strip + strip,
                                          row, live);
        }
#pragma unroll
        for (int strip = 0; strip < WARP_STRIPS; strip++) {
            FourFloats sums = total(group, strip);
#pragma unroll
            for (int i = 0; i < 2; i++)
                epilogues[i][strip].finish(
                    arguments.output,
                    terms[strip].scaled({sums.value[i], sums.value[2 + i]}, scales[i]));
        }
    }

    DEVICE void write() const
    {
        RowTerms terms[WARP_STRIPS];
#pragma unroll
        for (int strip = 0; strip < WARP_STRIPS; strip++) {
            terms[strip] = shared.terms[row_warp][strip].of_lane();
            if (split != 0) /* Only the first split adds the bias. */
                terms[strip].upper.second = terms[strip].lower.second = 0;
        }
        int live_tokens = min(WARP_TOKENS, tile.count - token_warp * WARP_TOKENS);
#pragma unroll 1
        for (int group = k_warp; group * GROUP_TOKENS < live_tokens; group += K_WARPS)
            write_group(group, terms);
    }
};

DEVICE ExpertTile find_tile(const Arguments &arguments)
{
    if (GROUPED)
        return arguments.tiles[blockIdx.y];
    int rows = live_rows<SOURCE>(arguments.step);
    int first = static_cast<int>(blockIdx.x) * BLOCK_TOKENS;
    return {PARTS == 1 ? 0 : static_cast<int>(blockIdx.z), first, min(BLOCK_TOKENS, rows - first)};
}

KERNEL(gemm, THREADS, (REGISTER_SHARE<THREADS, BLOCKS>), sizeof(Shared))
{
    /* For the experts' first matrix, the previous launch writes the tiles, so the PDL wait must
     * come before they are read. */
    if (SOURCE == SOURCE_EXPERT_TOKENS)
        wait_for_previous_launch();
    Block block = {arguments, shared_as<Shared>(), find_tile(arguments)};
    if (block.tile.count <= 0) {
        wait_for_inputs(arguments.clock);
        return;
    }
#pragma unroll
    for (int round = 0; round < AHEAD; round++)
        block.request_weights(round, round);
    block.request_terms();
    block.find_rows();

    wait_for_inputs(arguments.clock);
#pragma unroll
    for (int round = 0; round < AHEAD; round++) {
        block.request_input(round, round);
        commit_copies();
    }
    block.find_scales();
    block.run<SCALES_LATE>();
    if (block.has_strips)
        block.write();
}
