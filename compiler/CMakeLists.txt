foreach(part hub checkpoint tokenizer families formats pack nvrtc answers writer cli)
  add_subdirectory(${part})
endforeach()
