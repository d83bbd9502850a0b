/* The part of prefill with a decay for each channel in which rows do not depend on each other.
 *
 * Computes  The convolution, the lengths of queries and keys, and the gates.
 * Layout    See channel_tokens.cuh. The grid is (row, four heads), and a warp takes a head.
 * Bound by  DRAM: about as much is written as is read. */
#include "templates/attention/block_numbering.cuh"
#include "templates/recurrent/channel_tokens.cuh"

struct Arguments {
    u64 *clock;
    RecurrenceData data;
    ChannelToken *tokens;
};

struct Token {
    const RecurrenceData &data;
    int row = static_cast<int>(blockIdx.x);
    int sequence = sequence_of_row(data.step, row);
    int position = rows_of(data.step)[row].position;
    int earlier_rows = row - data.step->sequences[sequence].first_row;
    int own_column = lane_index() * THREAD_COLUMNS;

    /* The lane's columns of a vector of SIZE that starts at `first`, or else zeros. */
    template <int SIZE>
    DEVICE FourFloats convolve(int first) const
    {
        if (own_column >= SIZE)
            return {};
        int column = first + own_column;
        FourFloats sums = four_at(data.convolution + TAPS * COLUMNS + column);
#pragma unroll
        for (int back = 0; back < TAPS; back++) {
            if (back > position)
                continue;
            const float *input =
                back <= earlier_rows
                    ? data.input + static_cast<u64>(row - back) * INPUT_PITCH
                    : recent_input(data, data.places[sequence].start, position - back);
            FourFloats x = four_at(input + column);
            FourFloats weights = four_at(data.convolution + (TAPS - 1 - back) * COLUMNS + column);
#pragma unroll
            for (int i = 0; i < THREAD_COLUMNS; i++)
                sums.value[i] += weights.value[i] * x.value[i];
        }
#pragma unroll
        for (float &sum : sums.value)
            sum = silu(sum);
        return sums;
    }

    DEVICE FourFloats with_length(int first, bool is_query) const
    {
        FourFloats x = convolve<KEY_SIZE>(first);
        float squares = 0;
#pragma unroll
        for (float value : x.value)
            squares += value * value;
        float scale = length_scale(sum_lanes<1, WARP>(squares), is_query);
#pragma unroll
        for (float &value : x.value)
            value *= scale;
        return x;
    }

    template <int SIZE>
    DEVICE void store(float (&out_vector)[SIZE], const FourFloats &own) const
    {
        if (own_column < SIZE)
            *reinterpret_cast<FourFloats *>(out_vector + own_column) = own;
    }
};

KERNEL(channel_prepare, ROW_THREADS, 128, 0)
{
    const RecurrenceData &data = arguments.data;
    int head = static_cast<int>(blockIdx.y) * (ROW_THREADS / WARP) + warp_index();
    wait_for_inputs(arguments.clock);
    let_next_launch_start();
    if (static_cast<int>(blockIdx.x) >= data.step->row_count || head >= VALUE_HEADS)
        return;
    Token token = {data};
    HeadColumns first = HeadColumns::of(head / GROUP);
    HeadTerms terms = HeadTerms::of(data, head);
    FourFloats query = token.with_length(first.query, true);
    FourFloats key = token.with_length(first.key, false);
    FourFloats value = token.convolve<VALUE_SIZE>(first.values + head % GROUP * VALUE_SIZE);
    FourFloats decays;
#pragma unroll
    for (int i = 0; i < THREAD_COLUMNS; i++)
        decays.value[i] =
            terms.channel_decay(data, token.row, head, min(token.own_column + i, KEY_SIZE - 1));
    float strength = terms.gates(data, token.row, head).strength;
    ChannelToken &out = arguments.tokens[static_cast<u64>(token.row) * VALUE_HEADS + head];
    token.store(out.query, query);
    token.store(out.key, key);
    token.store(out.decays, decays);
    token.store(out.value, value);
    if (lane_index() == 0)
        out.strength = strength;
}
