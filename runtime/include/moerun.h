/* libmoerun: runs a plan that moec compiled.
 *
 * Open a plan, load it into an engine, submit requests, and step the engine. Each step takes every
 * running request a little further and hands what came of it to the request's callback.
 *
 * Threads
 *   A plan is read-only: any number of threads and engines may use it at once.
 *   On an engine, the functions marked "any thread" may be called at any time, also from a
 *   callback. The others must not overlap each other, and a callback must not call them.
 *   Callbacks run inside moerun_step, moerun_run and moerun_unload, on the caller's thread.
 *   Engines are independent of each other, also on one device.
 *   A callback must return: it may not throw or jump out.
 *   Give a calling thread 1 MiB of stack, since a deeply nested chat request takes most of that.
 *
 * CUDA
 *   An engine works in the device's primary context, on streams of its own, and leaves the calling
 *   thread's current context as it was. So it can run beside the program's own CUDA work.
 *
 * Structs that start with `size` may gain fields at their end. Set `size` to the struct's sizeof
 * and zero what you do not use: zero is always the default. Structs that the library hands out by
 * pointer may grow too, and enumerations may gain values.
 *
 * The library never prints, exits or aborts. Every `err` may be NULL. All text is UTF-8. */
#ifndef MOERUN_H
#define MOERUN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MOERUN_API __attribute__((visibility("default")))

typedef enum {
    MOERUN_OK = 0,
    MOERUN_BAD_ARGUMENT, /* Also text that is not UTF-8, and a malformed chat request. */
    MOERUN_BAD_INPUT,    /* Malformed data that is not an argument, as a mask callback may find. */
    MOERUN_BAD_PLAN,
    MOERUN_UNSUPPORTED, /* By this plan, device or version of the library. */
    MOERUN_NOT_FOUND,
    MOERUN_NO_MEMORY,
    MOERUN_TOO_LONG, /* The prompt does not fit the context. */
    MOERUN_IO,
    MOERUN_DEVICE,
    MOERUN_INTERRUPTED,
    MOERUN_INTERNAL
} moerun_status;

/* One line that names the cause. Written only on failure. */
typedef struct {
    char message[1024];
} moerun_error;

MOERUN_API const char *moerun_version(void);

/* ---- Plans and text. Nothing here touches a device or reads a weight. ---- */

typedef struct moerun_plan moerun_plan;

/* How a model writes a tool call, and so how its replies are read. */
typedef enum {
    MOERUN_CALLS_NONE,
    MOERUN_CALLS_HARMONY,
    MOERUN_CALLS_TAGGED, /* {"name": ..., "arguments": ...} between <tool_call> tags. */
    MOERUN_CALLS_BARE,   /* {"name": ..., "parameters": ...} at the start of the answer. */
    /* These are named for the first family that used them. */
    MOERUN_CALLS_GRANITE,
    MOERUN_CALLS_LLAMA4,
    MOERUN_CALLS_QWEN_XML,
    MOERUN_CALLS_GLM,
    MOERUN_CALLS_MINIMAX_M2,
    MOERUN_CALLS_MINIMAX_M3,
    MOERUN_CALLS_GEMMA4,
    MOERUN_CALLS_DEEPSEEK_V3,
    MOERUN_CALLS_DEEPSEEK_V3_1,
    MOERUN_CALLS_DEEPSEEK_V3_2,
    MOERUN_CALLS_DEEPSEEK_V4,
    MOERUN_CALLS_KIMI
} moerun_call_syntax;

typedef struct {
    const char *name;
    const char *target; /* "cpu", "sm_90", ... */
    uint32_t vocabulary;
    uint32_t max_context;
    uint32_t max_sequences; /* The largest decode bucket, times the replicas of --dp. */
    uint32_t moe_layers;
    uint32_t experts;
    uint32_t experts_per_token;
    uint64_t weight_bytes;
    bool has_tokenizer; /* Without one, the plan takes and gives ids only. */
    bool has_chat_template;
    bool random_weights;
    moerun_call_syntax call_syntax;
    const int32_t *stop_tokens; /* The checkpoint's. */
    uint32_t stop_token_count;
    uint64_t rank_weight_bytes; /* The most that one rank has of `weight_bytes`. */
    uint32_t ranks; /* The GPUs that it runs on, each with a process of its own; 1 for the CPU. */
    const char *draft; /* The name of its draft model, or NULL. */
} moerun_plan_info;

/* The file stays open until moerun_close, since each load reads the weights from it. */
MOERUN_API moerun_status moerun_open(const char *path, moerun_plan **out_plan, moerun_error *err);
/* For a plan that starts at `offset` of a file or block device; other data may follow it. The
 * descriptor must be readable, without O_DIRECT. It stays the caller's, keeps its position, and may
 * be closed at once. */
MOERUN_API moerun_status moerun_open_descriptor(int descriptor, uint64_t offset,
                                                moerun_plan **out_plan, moerun_error *err);
/* After its engines are unloaded. Accepts NULL. */
MOERUN_API void moerun_close(moerun_plan *plan);
/* Valid until the plan is closed. */
MOERUN_API const moerun_plan_info *moerun_describe_plan(const moerun_plan *plan);

typedef struct {
    size_t size;
    const char *chat_template;    /* Jinja source, in place of the plan's own. */
    const char *variables;        /* A JSON object, of defaults for `chat_template_kwargs`. */
    const char *reasoning_effort; /* For requests that name none. */
    /* Renders gpt-oss's template as it stands, though that is not how the model was trained. */
    bool literal_template;
} moerun_chat_options;

/* Sets how the plan renders chats, in place of any earlier options. Call it before the plan is
 * loaded or shared between threads. It copies what it needs, and a failure changes nothing. */
MOERUN_API moerun_status moerun_set_chat_options(moerun_plan *plan,
                                                 const moerun_chat_options *options,
                                                 moerun_error *err);

enum {
    MOERUN_ADD_FRAMING = 1, /* Add what the tokenizer puts around a text, such as BOS. */
    MOERUN_PLAIN_TEXT = 2   /* Encode the spelling of a special token as ordinary characters. */
};

/* The results of these three are released with moerun_free. */
MOERUN_API moerun_status moerun_tokenize(const moerun_plan *plan, const char *text, size_t size,
                                         unsigned flags, int32_t **out_ids, size_t *out_count,
                                         moerun_error *err);
/* `request` is an OpenAI chat request in JSON, of which `messages`, `tools`, `tool_choice`,
 * `response_format`, `reasoning_effort`, `verbosity`, `add_generation_prompt`,
 * `continue_final_message` and `chat_template_kwargs` are read. Special tokens spelled inside it
 * stay text. */
MOERUN_API moerun_status moerun_tokenize_chat(const moerun_plan *plan, const char *request,
                                              size_t size, int32_t **out_ids, size_t *out_count,
                                              moerun_error *err);
/* The text is followed by a NUL. Special tokens give their spelling. */
MOERUN_API moerun_status moerun_detokenize(const moerun_plan *plan, const int32_t *ids,
                                           size_t count, char **out_text, size_t *out_size,
                                           moerun_error *err);
MOERUN_API void moerun_free(void *result);

/* What one token decodes to, valid until the plan is closed. No NUL follows, and it may start or
 * end inside a character. Empty for an id without text. */
MOERUN_API const char *moerun_token_bytes(const moerun_plan *plan, int32_t id, size_t *out_size);
/* Whether it is one that a chat reply leaves out of its text. */
MOERUN_API bool moerun_token_is_special(const moerun_plan *plan, int32_t id);
/* The id of the added token that is spelled so, such as "<think>", or -1. */
MOERUN_API int32_t moerun_find_token(const moerun_plan *plan, const char *spelling);

/* ---- Engines: a plan on its device. ---- */

typedef struct moerun_engine moerun_engine;

enum {
    MOERUN_PAGE_TOKENS = 64 /* The KV cache is given out, and prefixes are reused, in such pages. */
};

enum {
    MOERUN_MAX_DRAFT_TOKENS = 7
};

/* Where guesses of a sequence's next tokens come from. A step checks several of them at once, and
 * keeps those that the model would have drawn anyway. So they change only the speed. */
typedef enum {
    MOERUN_DRAFT_AUTO,   /* The plan's draft model, if it has one and there is room for it. */
    MOERUN_DRAFT_LOOKUP, /* What followed the same tokens earlier in the sequence. */
    MOERUN_DRAFT_OFF
} moerun_draft;

typedef struct {
    size_t size;
    /* Tokens in one sequence, prompt and output together. 0: the model's maximum, reduced to what
     * fits. Any other value fits or the load fails, saying what would fit. */
    uint32_t context;
    /* Sequences that run at once; more requests wait. 0: as many as the plan has and as fit. */
    uint32_t max_sequences;
    uint32_t max_step_tokens; /* Leaves out larger prefill buckets, for evener latency. */
    int32_t device;           /* The GPU's number. A CPU plan ignores it. */
    int32_t threads; /* That run a CPU plan, and that read any plan. 0: one per processor. */
    /* Bytes on the device, loading included and the driver's context not. 0: all that is free.
     * What does not fit gives MOERUN_NO_MEMORY before any weight is read. */
    uint64_t memory;
    uint64_t cache_tokens; /* At most this many tokens of KV cache, over all sequences. */
    /* Called on the loading thread while the weights are read; returning false gives
     * MOERUN_INTERRUPTED. */
    bool (*progress)(void *context, uint64_t done_bytes, uint64_t total_bytes);
    void *progress_context;
    bool for_scoring; /* Keeps room for many rows of logits, so that prompts are scored faster. */
    bool no_prefix_cache;     /* Each prompt is computed whole, whatever came before it. */
    bool no_dependent_launch; /* Each kernel starts only when the one before it has ended. */

    /* For a plan with several ranks: a connected stream socket for each of ranks 1, 2 and so on,
     * whose other end a process gives to moerun_follow. They stay the caller's, may be closed after
     * the call, and serve one load. `memory` is then each rank's, and `cache_tokens` and
     * `max_step_tokens` each replica's, here and in moerun_engine_info. */
    const int *rank_sockets;
    size_t rank_socket_count;
    /* Called once if a rank fails after the load, also while the engine is idle. It runs on a
     * thread of the library, and must not call it. The next step gives the same error. */
    void (*on_rank_failure)(void *context, const char *message);
    void *rank_failure_context;

    /* Takes at most this much of the memory that is free, as `memory` does in bytes. 0 is all. */
    double memory_fraction;
    /* Leaves out the 8-bit sketch of the head, which serves only requests with `no_logprobs`. */
    bool no_sketch;

    moerun_draft draft; /* An engine that is `for_scoring` never drafts. */
    /* The guesses for each sequence in a step. 0: as many as are likely to pay, or none. */
    uint32_t draft_tokens;

    /* If the weights do not fit the GPU, experts may lie in this much of the host's memory, for
     * each rank. The GPU then caches those in use. 0: none. UINT64_MAX: all that can be spared. */
    uint64_t host_memory;
    /* With `host_memory`: the most experts in that cache, even if all would fit. 0: no limit. */
    uint32_t expert_slots;
} moerun_load_options;

typedef struct {
    const char *device;
    uint32_t context;
    uint32_t max_sequences;
    uint32_t max_step_tokens;
    /* Tokens that all sequences together can hold. Beyond it the newest sequence is paused. When
     * there is room, it goes on from what is still cached. */
    uint64_t cache_tokens;
    uint64_t memory_bytes; /* At most; the engine takes no more device memory after load. */
    uint64_t cache_bytes;
    uint64_t scratch_bytes;
    uint64_t sketch_bytes;   /* 0 if the plan has no sketch of its head, or it was left out. */
    const char *draft;       /* The draft model's name, "lookup", or NULL if it does not draft. */
    uint64_t host_bytes;     /* 0 if all weights are on the device. */
    uint32_t expert_slots;   /* The experts that it caches of those on the host. */
    double link_bytes_per_s; /* From the host, as timed by the load; 0 if it was not. */
} moerun_engine_info;

/* `options` may be NULL. The plan must outlive the engine. */
MOERUN_API moerun_status moerun_load(const moerun_plan *plan, const moerun_load_options *options,
                                     moerun_engine **out_engine, moerun_error *err);
/* Unfinished requests end as cancelled. No other thread may still use the engine. Accepts NULL. */
MOERUN_API void moerun_unload(moerun_engine *engine);
/* Any thread. Valid until the engine is unloaded. */
MOERUN_API const moerun_engine_info *moerun_describe_engine(const moerun_engine *engine);

/* Makes this process a rank of the engine, or the verification, at the socket's other end. It must
 * have the same plan and version. Of `options`, which may be NULL, only `device`, `threads` and
 * `memory` are read. Returns MOERUN_OK when the engine is unloaded, MOERUN_IO if its process is
 * lost, and otherwise the failure of whichever rank failed first.
 * After a failure, here or in rank 0, a thread may be left inside NCCL with the rank's memory, so
 * the process should end. */
MOERUN_API moerun_status moerun_follow(const moerun_plan *plan, int socket,
                                       const moerun_load_options *options, moerun_error *err);

/* ---- Requests. ---- */

enum {
    MOERUN_MAX_BIASES = 1023,
    MOERUN_MAX_TOP_LOGPROBS = 20,
    MOERUN_MAX_STOPS = 64, /* Texts, and as many tokens. */
    MOERUN_MAX_STOP_BYTES = 256,
    MOERUN_MAX_SALT_BYTES = 256
};

typedef struct {
    int32_t token;
    float bias;
} moerun_bias;

/* Applied after any mask, in this order: bias, penalties, temperature, top-k, top-p, min-p.
 * All zeros is greedy. */
typedef struct {
    size_t size;
    float temperature;
    int32_t top_k; /* 0 is off. */
    float top_p;   /* 0 and 1 are off. */
    float min_p;
    float repetition_penalty; /* For tokens of the prompt or the output. 0 and 1 are off. */
    float frequency_penalty;  /* These two count the output only. */
    float presence_penalty;
    bool seeded; /* Otherwise each request draws a seed of its own. */
    uint64_t seed;
    const moerun_bias *biases;
    size_t bias_count;
} moerun_sampling;

/* Fills in the checkpoint's own settings. Set out_sampling->size first. */
MOERUN_API void moerun_default_sampling(const moerun_plan *plan, moerun_sampling *out_sampling);

typedef enum {
    MOERUN_EVENT_TOKEN, /* Each generated token, a final stop token too. Its text follows it. */
    MOERUN_EVENT_CONTENT,
    MOERUN_EVENT_REASONING,
    MOERUN_EVENT_TOOL_NAME, /* The whole name; it opens a call. */
    MOERUN_EVENT_TOOL_ARGUMENTS,
    MOERUN_EVENT_SCORE, /* A position of a scored prompt. */
    MOERUN_EVENT_DONE   /* The last event. Every accepted request gets exactly one. */
} moerun_event_kind;

typedef enum {
    MOERUN_FINISH_STOP,
    MOERUN_FINISH_LENGTH, /* `max_tokens` or the end of the context. */
    MOERUN_FINISH_CANCELLED,
    MOERUN_FINISH_ERROR
} moerun_finish;

/* Never 0, and never used twice by one engine. */
typedef uint64_t moerun_request_id;

/* It and all that it points to are valid only during the callback. */
typedef struct {
    moerun_event_kind kind;
    moerun_request_id request;
    uint32_t prompt_tokens;
    uint32_t output_tokens; /* So far. */

    /* The four text events: whole characters, never empty, not followed by a NUL. */
    const char *text;
    size_t text_size;

    /* TOKEN and SCORE: `token` follows `position`. It is -1 after the last position of a prompt
     * that is only scored. Log-probabilities are the model's own, before any sampling setting. */
    uint32_t position;
    int32_t token;
    float logprob;
    uint32_t top_count;
    const int32_t *top_tokens; /* Most likely first. */
    const float *top_logprobs;
    const float *logits;    /* With want_logits: [vocabulary]. */
    const int32_t *experts; /* With want_experts: [moe_layers, experts_per_token] at `position`. */

    /* DONE. `message` is set with MOERUN_FINISH_ERROR. */
    moerun_finish finish;
    moerun_status status;
    const char *message;

    /* Of `prompt_tokens`, those that the prefix cache supplied. Always 0 for a scored prompt. */
    uint32_t cached_tokens;

    /* By the host's clock. Each is 0 until it is known. */
    double queue_seconds;   /* From moerun_submit until the request first ran. */
    double prefill_seconds; /* From then to its first token. */
    double decode_seconds;  /* From its first token to its latest. */
    double gap_seconds;     /* Between its two latest tokens. */

    uint32_t stop_text; /* DONE: which of `stop_texts` ended the content, from 1, or else 0. */

    /* So far: the request's steps that had drafts, those drafts, and the ones that became tokens.
     */
    uint32_t verify_steps;
    uint32_t drafted_tokens;
    uint32_t accepted_tokens;
} moerun_event;

/* Which tokens may come next. It and all that it points to are valid only during the callback. */
typedef struct {
    moerun_request_id request;
    const int32_t *tokens; /* The prompt, then all the output so far. */
    size_t token_count;
    size_t prompt_count;
    uint32_t *allowed; /* Comes zeroed. Bit id % 32 of word id / 32 allows a token. */
    size_t word_count;
    size_t draft_count; /* With `mask_takes_drafts`: so many of the last `tokens` are guesses. */
} moerun_mask;

typedef struct {
    size_t size;
    /* The prompt is exactly one of `chat`, `text` and `tokens`. */
    const char *chat; /* As for moerun_tokenize_chat, ended by a NUL. */
    const char *text; /* Continued as it stands, with framing added; ended by a NUL. */
    const int32_t *tokens;
    size_t token_count;

    void (*on_event)(void *context, const moerun_event *event);
    void *context;

    const moerun_sampling *sampling; /* NULL: the checkpoint's settings. */
    uint32_t max_tokens;             /* Reasoning included. 0, or too many: up to the context. */
    uint32_t top_logprobs;
    /* This many of the prompt's last tokens go in one step each, as generated ones do. */
    uint32_t stepwise_tokens;
    bool tokens_are_chat; /* From moerun_tokenize_chat: split the reply into its parts. */
    bool ignore_stop_tokens;
    bool score_prompt; /* A SCORE event for each position that a prompt token follows. */
    bool score_only;   /* A SCORE event for every position, and nothing is generated. */
    bool want_logits;
    bool want_experts;

    /* The content ends before the first of these texts; reasoning and tool calls are not searched.
     * Content that may be the start of one is held back until that is clear. */
    const char *const *stop_texts;
    size_t stop_text_count;
    const int32_t *stop_tokens; /* Beside the checkpoint's; ignore_stop_tokens leaves these on. */
    size_t stop_token_count;
    uint32_t min_tokens; /* Until there are this many, nothing but the limit ends the output. */
    bool offers_tools;   /* With tokens_are_chat: the request had tools, so look for calls. */
    bool skip_special_tokens; /* Leaves their spelling out of a continued text. */
    /* Only requests with the same salt share cached prefixes. NULL is the empty one. */
    const char *cache_salt;

    /* Called before each token is drawn, after the events of the one before. On a GPU the layers
     * run meanwhile, so it costs nothing if it is quicker than they are. If it fails, or allows no
     * token, the request ends with that error. Allow a stop token where the output may end. */
    moerun_status (*mask)(void *context, const moerun_mask *mask, moerun_error *err);
    void *mask_context;

    /* With offers_tools: the JSON of the request's `tools`, ended by a NUL. Many models write 12
     * and "12" alike, so without the schemas a value that reads as JSON is taken to be JSON. */
    const char *tools;
    /* The `logprob` of TOKEN events is not wanted, and is 0. The same tokens can then often be
     * drawn without reading all of the head. It does not go with `top_logprobs`. */
    bool no_logprobs;
    /* Without this, a request with a mask is never drafted for. With it, the call for the next
     * token may be followed by calls with a `draft_count` of 1, 2 and so on, each for a guess that
     * the mask before allowed. The next call with a count of 0 has the true tokens again, which may
     * be others and more. */
    bool mask_takes_drafts;
} moerun_request;

/* Any thread. Copies what it needs. A refused request gets no event. `out_id` may be NULL. */
MOERUN_API moerun_status moerun_submit(moerun_engine *engine, const moerun_request *request,
                                       moerun_request_id *out_id, moerun_error *err);
/* Any thread. The request ends in the next step. One that has ended already is ignored. */
MOERUN_API void moerun_cancel(moerun_engine *engine, moerun_request_id id);

/* Starts one step and delivers its events; on a GPU it delivers those of the step before, so that
 * the device stays busy meanwhile. Returns at once when there is nothing to do.
 * A failure is the device's and is final: every request has ended with it, and none is accepted. */
MOERUN_API moerun_status moerun_step(moerun_engine *engine, moerun_error *err);
/* Steps until every request has ended. */
MOERUN_API moerun_status moerun_run(moerun_engine *engine, moerun_error *err);
/* Any thread. Whether a request has yet to end, or a rank's failure to be reported by a step. If
 * not, it first sleeps until that changes, moerun_wake is called or `timeout_ms` pass; a negative
 * timeout never passes. */
MOERUN_API bool moerun_has_work(moerun_engine *engine, int timeout_ms);
/* Any thread. Ends the current sleep in moerun_has_work, or else the next one. */
MOERUN_API void moerun_wake(moerun_engine *engine);

/* ---- Statistics and measurement. ---- */

/* Totals since load. Prefill steps are those that hold a part of a prompt. */
typedef struct {
    size_t size;
    uint32_t running;
    uint32_t waiting;
    uint64_t used_pages; /* Of the KV cache, over all kinds of layer. */
    uint64_t total_pages;
    uint64_t pauses;
    uint64_t output_tokens;
    uint64_t prefill_steps;
    uint64_t prefill_tokens;
    double prefill_seconds;
    uint64_t decode_steps;
    uint64_t decode_tokens;
    double decode_seconds;
    uint64_t cached_tokens; /* Prompt tokens that the prefix cache supplied. */
    uint64_t idle_pages;    /* Not among the used ones: they hold a prefix until they are needed. */
    /* The sums of what moerun_event has under these names. */
    uint64_t verify_steps;
    uint64_t drafted_tokens;
    uint64_t accepted_tokens;
} moerun_statistics;

/* Any thread. As of the end of the last step. Set out_statistics->size first. */
MOERUN_API void moerun_read_statistics(moerun_engine *engine, moerun_statistics *out_statistics);

/* Forgets earlier samples, and from now on samples one decode step in `period`; 0 stops.
 * With `time_kernels` it also times each launch of those steps and of every prefill step. */
MOERUN_API moerun_status moerun_sample_steps(moerun_engine *engine, uint32_t period,
                                             bool time_kernels, moerun_error *err);

typedef enum {
    MOERUN_PHASE_DECODE,
    MOERUN_PHASE_PREFILL
} moerun_phase;

/* Means over the sampled steps. Bytes are those that must be read: dense weights, the distinct
 * experts that were chosen, and the keys and values in sight. */
typedef struct {
    size_t size;
    uint64_t steps;
    double tokens_per_step;
    double bytes_per_step;
    double experts_per_layer;
    double uniform_experts_per_layer; /* What uniform routing would choose in the same steps. */
} moerun_step_profile;

typedef struct {
    size_t size;
    const char *name;
    double launches_per_step;
    double seconds_per_launch; /* From its inputs being ready to the next launch's. 0: untimed. */
    double bytes_per_launch;
} moerun_kernel_profile;

MOERUN_API void moerun_read_step_profile(const moerun_engine *engine, moerun_phase phase,
                                         moerun_step_profile *out_profile);
/* Kernels that ran, by name, for index 0, 1, ... until it returns false. */
MOERUN_API bool moerun_read_kernel_profile(const moerun_engine *engine, moerun_phase phase,
                                           size_t index, moerun_kernel_profile *out_profile);

/* One timed launch. It and its name are valid only during the callback. */
typedef struct {
    const char *name;
    moerun_phase phase;
    uint32_t tokens; /* In its step. */
    uint64_t step;   /* Counts the sampled steps. */
    /* On the device's clock: when its inputs were ready, and when the next launch's were. */
    uint64_t start_ns;
    uint64_t end_ns;
    double bytes;
} moerun_launch;

/* Until the next moerun_sample_steps, hands each launch that it times to `on_launch`, in order. */
MOERUN_API void moerun_watch_launches(moerun_engine *engine,
                                      void (*on_launch)(void *context, const moerun_launch *launch),
                                      void *context);

/* Times a kernel that only reads the weights. MOERUN_UNSUPPORTED when the plan has none.
 * The engine must have no unfinished request. */
MOERUN_API moerun_status moerun_measure_bandwidth(moerun_engine *engine, double *out_bytes_per_s,
                                                  moerun_error *err);

/* Since the load, over the layers of all decode steps. With several ranks it is one rank's. */
typedef struct {
    size_t size;
    uint64_t chosen_experts; /* One that several sequences choose in a step counts once. */
    uint64_t missed_experts; /* Those that had to come from the host. */
    uint64_t missed_bytes;
} moerun_expert_traffic;

/* The engine must be idle. It gives zeros if no expert lies on the host. Set out_traffic->size. */
MOERUN_API moerun_status moerun_read_expert_traffic(moerun_engine *engine,
                                                    moerun_expert_traffic *out_traffic,
                                                    moerun_error *err);

/* Random weights show neither how often drafts stand nor how real text shares experts. A benchmark
 * can force both while every kernel still runs. The answers then mean nothing. */
typedef struct {
    size_t size;
    bool forces_acceptance;
    double acceptance; /* The chance that a draft stands, if those before it did. */
    bool text_routing; /* A sequence's tokens share experts as they do in real text. */
} moerun_forcing;

/* The engine must have no prefix cache and no unfinished request. */
MOERUN_API moerun_status moerun_force(moerun_engine *engine, const moerun_forcing *forcing,
                                      moerun_error *err);

/* ---- Verification. ---- */

/* One bucket, against the answers that the compiler worked out on the CPU for the first layers.
 * It and all that it points to are valid only during the callback. */
typedef struct {
    const char *device;
    uint32_t layers;
    moerun_phase phase;
    uint32_t bucket;      /* Its number of rows. */
    const char *backends; /* The MoE backends that ran, with commas between; empty if none did. */
    uint32_t rows;        /* Those whose logits were read. */
    /* Those of them that chose the answer's experts. Rounding may tip a near tie the other way. */
    uint32_t compared_rows;
    float median_error; /* Of |logits - answer| / |answer|, over the compared rows. */
    float worst_error;
    const char *failure; /* NULL when the bucket is right. */
} moerun_check;

/* Loads the plan, which tests every checksum, runs its known answers through each bucket that
 * moerun_load would use with these options, and unloads it. Damage is MOERUN_BAD_PLAN, and a wrong
 * answer MOERUN_DEVICE. A plan without known answers makes no call. Both `options` and `on_check`
 * may be NULL. */
MOERUN_API moerun_status moerun_verify(const moerun_plan *plan, const moerun_load_options *options,
                                       void (*on_check)(void *context, const moerun_check *check),
                                       void *context, moerun_error *err);

#ifdef __cplusplus
}
#endif

#endif
