/* What bench.c measures and bench_report.c prints. */
#ifndef MOEC_COMMANDS_BENCH_H
#define MOEC_COMMANDS_BENCH_H

#include "runtime/cli/commands/program.h"

typedef struct {
    uint32_t input;
    uint32_t output;
    uint32_t concurrency;
    uint32_t requests;
    uint32_t turns; /* Of each request, which is then a conversation. */
} workload;

typedef enum {
    LATENCY_FIRST_TOKEN,
    LATENCY_PER_TOKEN, /* A request's mean, after its first token. */
    LATENCY_BETWEEN_TOKENS,
    LATENCY_END_TO_END,
    LATENCY_NEXT_TURN, /* To the first token of a later turn. */
    LATENCY_KINDS,
} latency_kind;

typedef struct {
    workload work;
    double load_seconds;
    double seconds;
    uint64_t prompt_tokens;
    double read_bytes_per_s; /* 0 when the plan has no probe. */
    moerun_statistics before;
    moerun_statistics after;
    moerun_expert_traffic experts_before;
    moerun_expert_traffic experts_after;
    moec_bytes latencies[LATENCY_KINDS]; /* Seconds, as doubles. */
} bench_results;

/* Sorts the latencies. */
MOEC_MUST_USE moec_status bench_report(const program *self, bench_results *results,
                                       moec_error *err);

#endif
