/* A status to branch on and a message to act on. */
#ifndef MOEC_BASE_ERROR_H
#define MOEC_BASE_ERROR_H

#define MOEC_MUST_USE __attribute__((warn_unused_result))
#define MOEC_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define MOEC_COUNT(array) (sizeof(array) / sizeof((array)[0]))

typedef enum {
    MOEC_OK = 0,
    MOEC_BAD_ARGUMENT, /* The caller's request is wrong. */
    MOEC_BAD_INPUT,    /* A checkpoint, config, tokenizer or template is malformed. */
    MOEC_BAD_PLAN,
    MOEC_UNSUPPORTED,
    MOEC_NOT_FOUND,
    MOEC_NO_MEMORY,
    MOEC_TOO_LONG, /* A prompt does not fit the context. */
    MOEC_IO,
    MOEC_DEVICE,
    MOEC_INTERRUPTED,
    MOEC_INTERNAL,
} moec_status;

/* One line that names the item, its value and the limit. */
typedef struct {
    char message[1024];
} moec_error;

void moec_error_set(moec_error *err, const char *format, ...) MOEC_PRINTF(2);

/* Puts "context: " before the message that is already there. */
void moec_error_prefix(moec_error *err, const char *format, ...) MOEC_PRINTF(2);

/* Sets the message and yields the status. A macro, so that analysers see which status it is. */
#define moec_fail(err, status, ...) (moec_error_set((err), __VA_ARGS__), (moec_status)(status))

#define moec_out_of_memory(err) moec_fail((err), MOEC_NO_MEMORY, "out of host memory")

/* Returns a failure to the caller. Only for functions that have nothing to release. */
#define MOEC_TRY(call)                                                                             \
    do {                                                                                           \
        moec_status tried = (call);                                                                \
        if (tried != MOEC_OK)                                                                      \
            return tried;                                                                          \
    } while (0)

#endif
