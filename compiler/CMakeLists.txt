foreach(part hub checkpoint tokenizer families formats nvrtc writer cli)
  add_subdirectory(${part})
endforeach()
