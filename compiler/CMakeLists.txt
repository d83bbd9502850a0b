foreach(part hub checkpoint tokenizer families formats pack nvrtc writer cli)
  add_subdirectory(${part})
endforeach()
