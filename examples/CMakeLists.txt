# Builds with the tests, or alone against an installed libmoerun:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
if(NOT TARGET moerun::moerun)
  project(moerun_examples LANGUAGES C)
  find_package(moerun REQUIRED)
endif()

add_executable(generate generate.c)
target_link_libraries(generate PRIVATE moerun::moerun)

add_executable(choose choose.c)
target_link_libraries(choose PRIVATE moerun::moerun)
