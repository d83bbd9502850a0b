/* Stacks that take turns on one host thread. */
#ifndef MOEC_STANDIN_FIBER_H
#define MOEC_STANDIN_FIBER_H

#include <stddef.h>

#ifdef __x86_64__
typedef struct {
    void *stack_pointer;
} fiber;
#else
#include <ucontext.h>
typedef ucontext_t fiber;
#endif

/* `body` must never return. The stack's end is aligned to 16 bytes. */
void fiber_prepare(fiber *self, char *stack, size_t stack_bytes, void (*body)(void));
void fiber_switch(fiber *from, fiber *to);

#endif
