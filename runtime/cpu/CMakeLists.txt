moec_part(moec_cpu
  SOURCES executor.c kernels/pool.c
          kernels/attention.c kernels/chains.c kernels/drafts.c kernels/entries.c kernels/indexer.c
          kernels/latents.c kernels/linear.c kernels/ngrams.c kernels/probe.c kernels/recurrence.c
          kernels/routing.c kernels/rows.c kernels/row_operations.c kernels/sample.c
          kernels/sparse_attention.c kernels/streams.c kernels/table.c
          vector/choose.c vector/plain.c
  USES moec_plan moec_base)

# A compiler that fuses multiplies and adds where it likes would make a row's bits depend on its
# tile. The loops that matter fuse them by hand.
target_compile_options(moec_cpu PRIVATE -ffp-contract=off)

# Only these two files may use newer instructions; the program picks one when it starts.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(moec_cpu PRIVATE vector/avx2.c vector/avx512.c)
  set_source_files_properties(vector/avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
  set_source_files_properties(vector/avx512.c PROPERTIES COMPILE_OPTIONS -mavx512f)
endif()
