foreach(part base plan text chat cpu cuda engine cli)
  add_subdirectory(${part})
endforeach()
