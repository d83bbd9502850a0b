/* Compiled after a kernel's source, with STANDIN_SYMBOL naming its entry point.
 *
 * Kernels are built with the instrumentation of g++'s sanitizers but without their libraries. The
 * calls that it plants land here, which is how the stand-in sees every load and store. */

#define HOOK extern "C" UNCHECKED __attribute__((used)) void

#define CHECK_ACCESS(address, size, kind)                                                          \
    if (static_cast<unsigned long>(static_cast<char *>(address) - machine->stacks) >=              \
        machine->stacks_bytes)                                                                     \
    machine->access(address, size, kind, CALL_SITE)

#define ACCESS_HOOKS(size)                                                                         \
    HOOK __tsan_read##size(void *address)                                                          \
    {                                                                                              \
        CHECK_ACCESS(address, size, STANDIN_READ);                                                 \
    }                                                                                              \
    HOOK __tsan_write##size(void *address)                                                         \
    {                                                                                              \
        CHECK_ACCESS(address, size, STANDIN_WRITE);                                                \
    }

ACCESS_HOOKS(1)
ACCESS_HOOKS(2)
ACCESS_HOOKS(4)
ACCESS_HOOKS(8)
ACCESS_HOOKS(16)

HOOK __tsan_read_range(void *address, long size)
{
    CHECK_ACCESS(address, size, STANDIN_READ);
}

HOOK __tsan_write_range(void *address, long size)
{
    CHECK_ACCESS(address, size, STANDIN_WRITE);
}

HOOK __tsan_init()
{
}

HOOK __ubsan_handle_type_mismatch_v1(void *, void *)
{
    machine->fault("misaligned access", CALL_SITE);
}

/* These two give other results on a GPU than on the host. */
HOOK __ubsan_handle_shift_out_of_bounds(void *, void *, void *)
{
    machine->fault("shift by a negative count, or by the type's width or more", CALL_SITE);
}

HOOK __ubsan_handle_divrem_overflow(void *, void *, void *)
{
    machine->fault("integer division by zero", CALL_SITE);
}

TWIN void standin_enter(const void *arguments)
{
    STANDIN_SYMBOL(*static_cast<const Arguments *>(arguments));
}

extern "C" const char __ehdr_start[], _end[];

extern "C" __attribute__((visibility("default"))) const standin_exports standin_kernel = {
    &machine, standin_enter, sizeof(Arguments), __ehdr_start, _end};
