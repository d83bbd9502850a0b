/* Keeps each row's inputs, and makes the entry of each block that a row ends.
 *
 * Computes  An ir_entry of passes/ir/attributes.h.
 * Layout    See entries.cuh. A block takes a row, with a thread for each of an entry's columns. The
 *           history is bf16 [pages, PAGE_TOKENS, the width of x and that of the logits].
 * Bound by  Latency. */
#include "templates/attention/angle.cuh"
#include "templates/sparse/entries.cuh"

CONSTANT(SIZE, 512);
CONSTANT(STRIDE, 4);
CONSTANT(OVERLAPS, 1);
CONSTANT(PITCH, 2048);
CONSTANT(LOGIT_PITCH, 2048); /* With 0 there are no logits, and rows weigh alike. */
CONSTANT(FIRST_ROTATED, 448);
CONSTANT(ROTATED, 64);
CONSTANT(ADJACENT, 1);
CONSTANT(CACHE_KIND, 0);
CONSTANT(HISTORY_KIND, 1);

constexpr int WIDTH = (1 + OVERLAPS) * SIZE;
constexpr int SPAN = (1 + OVERLAPS) * STRIDE;
constexpr bool HAS_LOGITS = LOGIT_PITCH > 0;
constexpr int KEPT_WIDTH = (1 + HAS_LOGITS) * WIDTH;
constexpr int BATCH = SPAN < 8 ? SPAN : 8; /* The loads of so many rows are in flight together. */

struct Arguments {
    u64 *clock;
    const step_header *step;
    const int *page_tables;
    const float *x;
    const float *logits;
    const float *norm; /* May be null. */
    const float *position_bias;
    const float *frequencies;
    bf16 *cache;
    bf16 *history;
    float epsilon;
    float angle_factor;
};

struct Shared {
    float squares[SIZE / WARP];
    float normed[SIZE];
};

struct Element {
    float value;
    float logit;
};

struct Block {
    const Arguments &arguments;
    Shared &shared;
    int row = static_cast<int>(blockIdx.x);
    int position = rows_of(arguments.step)[row].position;
    int block_start = position + 1 - STRIDE;
    int first_in_step = first_position_in_step(arguments.step, row);
    const int *history_pages =
        pages_of_row(arguments.step, arguments.page_tables, HISTORY_KIND, row);

    /* It is rounded as the history is, so that it does not matter where a step ends. */
    DEVICE bf16_pair read_input(u64 source_row, int column) const
    {
        return pack_bf16(arguments.x[source_row * PITCH + column],
                         HAS_LOGITS ? arguments.logits[source_row * LOGIT_PITCH + column] : 0);
    }

    DEVICE void keep_inputs() const
    {
        u64 place = rows_of(arguments.step)[row].cache_place[HISTORY_KIND];
        bf16 *kept = arguments.history + place * KEPT_WIDTH;
#pragma unroll
        for (int column = thread_index(); column < WIDTH; column += SIZE) {
            bf16_pair both = read_input(row, column);
            kept[column] = static_cast<bf16>(both);
            if (HAS_LOGITS)
                kept[WIDTH + column] = static_cast<bf16>(both >> 16);
        }
    }

    DEVICE Element element_at(int earlier) const
    {
        if (earlier < 0 || earlier > position)
            return {0, negative_infinity()};
        int column = thread_index() + (OVERLAPS && earlier >= block_start ? SIZE : 0);
        bf16_pair both = 0;
        if (earlier >= first_in_step) {
            both = read_input(row - (position - earlier), column);
        } else {
            const bf16 *kept =
                arguments.history + column +
                static_cast<u64>(entry_place<1>(history_pages, earlier)) * KEPT_WIDTH;
            both = kept[0] | (HAS_LOGITS ? static_cast<u32>(kept[WIDTH]) << 16 : 0);
        }
        float bias = HAS_LOGITS ? arguments.position_bias[earlier % STRIDE * WIDTH + column] : 0;
        return {float_from_bits(both << 16), float_from_bits(both & 0xffff0000U) + bias};
    }

    /* It goes back from the row's own position, so the highest logit is finite from the start. */
    DEVICE float pool() const
    {
        float highest = negative_infinity();
        float sum = 0;
        float total = 0;
        for (int done = 0; done < SPAN; done += BATCH) {
            Element elements[BATCH];
#pragma unroll
            for (int i = 0; i < BATCH; i++)
                elements[i] = element_at(done + i < SPAN ? position - done - i : -1);
#pragma unroll
            for (Element element : elements) {
                float top = fmaxf(highest, element.logit);
                float decay = fast_exp2((highest - top) * LOG2_E);
                float weight = fast_exp2((element.logit - top) * LOG2_E);
                sum = sum * decay + weight * element.value;
                total = total * decay + weight;
                highest = top;
            }
        }
        return sum / total;
    }

    DEVICE float inverse_rms(float own) const
    {
        shared.squares[warp_index()] = sum_lanes<1, WARP>(own * own);
        sync_block();
        float total = 0;
        for (float part : shared.squares)
            total += part;
        return rsqrtf(total / SIZE + arguments.epsilon);
    }

    DEVICE float turn(float own) const
    {
        constexpr int DISTANCE = ADJACENT || ROTATED == 0 ? 1 : ROTATED / 2;
        shared.normed[thread_index()] = own;
        sync_block();
        int within = thread_index() - FIRST_ROTATED;
        if (within < 0 || within >= ROTATED)
            return own;
        TwoFloats angle =
            angle_at(block_start, arguments.frequencies[ADJACENT ? within / 2 : within % DISTANCE],
                     arguments.angle_factor);
        float partner = within / DISTANCE % 2 == 1 ? shared.normed[thread_index() - DISTANCE]
                                                   : -shared.normed[thread_index() + DISTANCE];
        return own * angle.first + partner * angle.second;
    }
};

KERNEL(append_entry, SIZE, 64, sizeof(Shared))
{
    if (static_cast<int>(blockIdx.x) >= arguments.step->row_count) {
        wait_for_inputs(arguments.clock);
        return;
    }
    Block block = {arguments, shared_as<Shared>()};
    bool ends_block = (block.position + 1) % STRIDE == 0;
    const int *pages = pages_of_row(arguments.step, arguments.page_tables, CACHE_KIND, block.row);
    u64 place = ends_block ? entry_place<STRIDE>(pages, block.position / STRIDE) : 0;
    float weight = arguments.norm ? arguments.norm[thread_index()] : 1;
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if constexpr (SPAN > 1)
        block.keep_inputs();
    if (!ends_block)
        return;
    float own =
        SPAN > 1 ? block.pool() : arguments.x[static_cast<u64>(block.row) * PITCH + thread_index()];
    if (arguments.norm)
        own *= weight * block.inverse_rms(own);
    if constexpr (ROTATED > 0)
        own = block.turn(own);
    arguments.cache[place * SIZE + thread_index()] = round_to_bf16(own);
}
