# An outside project that gets libmoerun through FetchContent, from the repository at MOEC_URL.
cmake_minimum_required(VERSION 3.22)
project(appliance LANGUAGES C)

include(FetchContent)
FetchContent_Declare(moec GIT_REPOSITORY "${MOEC_URL}" GIT_TAG "${MOEC_REVISION}")
FetchContent_MakeAvailable(moec)

add_executable(generate "${moec_SOURCE_DIR}/examples/generate.c")
target_link_libraries(generate PRIVATE moerun::moerun)

if(CMAKE_BUILD_TYPE OR TARGET moec OR TARGET moerun)
  message(FATAL_ERROR "moec chose this project's build type, or brought more than its library")
endif()
