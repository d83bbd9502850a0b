/* The queries that one block of a prefill attention kernel takes: WARPS x TILES tiles of 16, of one
 * sequence and one part of a KV head. */
#pragma once

#include "templates/attention/attention.cuh"
#include "templates/attention/block_numbering.cuh"

template <int WARPS, int TILES>
struct QueryBlock {
    static constexpr int WARP_QUERIES = TILES * QUERY_TILE;
    static constexpr int QUERIES = WARPS * WARP_QUERIES;
    using Numbering = BlockNumbering<GROUP, QUERIES>;

    const AttentionData &data;
    int index;
    int head_part; /* It numbers the parts of all KV heads. */
    int kv_head = head_part / VALUE_PARTS;
    int first_value = head_part % VALUE_PARTS * VALUE_SIZE;
    int sequence_index = Numbering::sequence_of(data.step, index);
    const step_sequence &sequence = data.step->sequences[sequence_index];
    int block_query = (index - Numbering::first_block_of(data.step, sequence_index)) * QUERIES;
    int query_count = sequence.row_count * GROUP;
    int warp_query = block_query + warp_index() * WARP_QUERIES;
    int first_position = sequence.first_position;
    int end_key = position_of(block_query + QUERIES - 1) + 1;
    const int *pages = data.page_tables + sequence.page_table[CACHE_KIND];

    DEVICE bool is_empty() const
    {
        if (block_query >= query_count)
            return true;
        int last_row = sequence.first_row + end_key - 1 - first_position;
        return SKIPS_CACHE_ONLY && is_cache_only(data.step, last_row);
    }

    DEVICE int position_of(int query) const
    {
        return first_position + min(query, query_count - 1) / GROUP;
    }

    /* The start of the first page that any of the queries sees. */
    DEVICE int first_key() const
    {
        return first_visible_key(position_of(block_query)) / PAGE_TOKENS * PAGE_TOKENS;
    }

    /* For side `half % 2` of tile `half / 2`. */
    DEVICE int lane_query(int half) const
    {
        return warp_query + half * QUERY_TILE / 2 + lane_index() / 4;
    }

    DEVICE u64 start_of(int query) const
    {
        return head_start(sequence.first_row + query / GROUP, kv_head * GROUP + query % GROUP);
    }

    DEVICE void start(Softmax<TILES> &softmax, int (&out_positions)[TILES][2]) const
    {
#pragma unroll
        for (int i = 0; i < 2 * TILES; i++) {
            int query = lane_query(i);
            softmax.start(i / 2, i % 2,
                          query < query_count ? data.queries + start_of(query) : nullptr);
            out_positions[i / 2][i % 2] = position_of(query);
        }
    }

    DEVICE void write(const Softmax<TILES> &softmax) const
    {
#pragma unroll
        for (int i = 0; i < 2 * TILES; i++) {
            int query = lane_query(i);
            if (query >= query_count)
                continue;
            int head = kv_head * GROUP + query % GROUP;
            float factor = normaliser(data, softmax.highest[i / 2][i % 2],
                                      softmax.totals[i / 2][i % 2], sink_score(data, head));
            auto *pairs =
                reinterpret_cast<bf16_pair *>(data.output + start_of(query) + first_value);
            /* All gates are read first, since no read may move past a write. */
            TwoFloats gates[VALUE_SIZE / 8];
#pragma unroll
            for (int part = 0; part < VALUE_SIZE / 8; part++)
                gates[part] = gate_factors(data, sequence.first_row + query / GROUP, head,
                                           first_value + part * 8 + lane_index() % 4 * 2);
#pragma unroll
            for (int part = 0; part < VALUE_SIZE / 8; part++) {
                const float(&sums)[4] = softmax.sums[i / 2][part];
                pairs[part * 4 + lane_index() % 4] =
                    pack_bf16(sums[i % 2 * 2] * factor * gates[part].first,
                              sums[i % 2 * 2 + 1] * factor * gates[part].second);
            }
        }
    }
};
