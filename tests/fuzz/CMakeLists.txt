moec_part(fuzz_support SOURCES fuzz.c USES moec_tokenizer_tables)

# A seeded test, and in the build that tests/fuzz/run makes, a libFuzzer program instead.
function(moec_fuzz_harness name)
  if(MOEC_SANITIZE MATCHES "fuzzer")
    add_executable(fuzz_${name} ${name}.c libfuzzer.c)
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_executable(fuzz_${name} ${name}.c seeded.c)
    add_test(NAME fuzz_${name} COMMAND fuzz_${name})
  endif()
  target_link_libraries(fuzz_${name} PRIVATE fuzz_support ${ARGN})
endfunction()

moec_fuzz_harness(plan moec_sample_plan moec_sizing)
moec_fuzz_harness(safetensors moec_checkpoint)
moec_fuzz_harness(tokenizer)
moec_fuzz_harness(template moec_chat)
moec_fuzz_harness(reply moec_chat)
