# cpack reads this once for each kind of package.

if(CPACK_GENERATOR STREQUAL "DEB")
  list(REMOVE_ITEM CPACK_COMPONENTS_ALL runtime_libraries compiler_libraries)
endif()
