/* What Linux says about this machine. `root` is where /proc and /sys are: "" but in tests. */
#ifndef MOEC_BASE_HOST_H
#define MOEC_BASE_HOST_H

#include <stddef.h>
#include <stdint.h>

/* The memory that this process can take without swapping or passing a control group's limit. */
uint64_t host_available_bytes(const char *root);

/* It is the same for all processes that share this machine's memory, in any container. */
typedef struct {
    char text[40];
} host_identity;

host_identity host_identify(const char *root);

void host_processor_name(const char *root, char *out_name, size_t capacity);

#endif
