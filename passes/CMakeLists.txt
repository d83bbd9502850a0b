moec_part(moec_passes
  SOURCES
    ir/build.c ir/opcodes.c ir/print.c ir/verify.c
    module.c print.c target.c
    fuse.c bucket.c choose_backends.c lay_out_weights.c declare_buffers.c assign_memory.c
    lower/launch.c lower/lower.c lower/operands.c
    backends/table.c backends/cpu.c
  USES moec_base moec_passes_cpu)
target_compile_definitions(moec_passes PRIVATE MOEC_HAS_CUDA=0)
add_subdirectory(cpu)
