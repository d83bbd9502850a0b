#include "tests/standin/driver/fiber.h"

#ifdef __x86_64__

/* swapcontext makes a system call for each switch, and a tensor-core instruction takes 32. */
__asm__(".pushsection .text\n"
        ".globl fiber_switch\n"
        ".hidden fiber_switch\n"
        "fiber_switch:\n"
        "    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rdi)\n"
        "    mov (%rsi), %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "    ret\n"
        ".popsection\n");

void fiber_prepare(fiber *self, char *stack, size_t stack_bytes, void (*body)(void))
{
    /* From the top: the body's own return address, where the switch returns to, six registers. */
    void (**top)(void) = (void (**)(void))(stack + stack_bytes);
    top[-1] = NULL;
    top[-2] = body;
    self->stack_pointer = top - 8;
}

#else

void fiber_prepare(fiber *self, char *stack, size_t stack_bytes, void (*body)(void))
{
    getcontext(self);
    self->uc_stack = (stack_t){.ss_sp = stack, .ss_size = stack_bytes};
    self->uc_link = NULL;
    makecontext(self, body, 0);
}

void fiber_switch(fiber *from, fiber *to)
{
    swapcontext(from, to);
}

#endif
