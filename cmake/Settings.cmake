# Language level, warnings and output folders for every target.

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  if(PROJECT_IS_TOP_LEVEL)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  else()
    add_compile_options(-O3) # The build type is the enclosing project's to choose.
  endif()
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

add_compile_definitions(_GNU_SOURCE _FILE_OFFSET_BITS=64 MOEC_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wno-missing-field-initializers
                    $<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes>)
if(MOEC_WERROR)
  add_compile_options(-Werror)
endif()
if(MOEC_SANITIZE)
  add_compile_options(-fsanitize=${MOEC_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer -g)
  add_link_options(-fsanitize=${MOEC_SANITIZE})
endif()

# Where an archive carries the libraries that the system may lack; see Packages.cmake.
file(RELATIVE_PATH libraries_from_programs
  "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set(MOEC_LIBRARY_RPATH ${CMAKE_INSTALL_RPATH} "$ORIGIN/moerun")
list(APPEND CMAKE_INSTALL_RPATH "$ORIGIN/${libraries_from_programs}/moerun")

# The source folder as the start of a pattern for file(GLOB), since its name may hold wildcards.
string(REGEX REPLACE "([][*?])" "[\\1]" MOEC_SOURCE_PATTERN "${PROJECT_SOURCE_DIR}")

# A part of the project: a static library whose headers are included from the source root,
# as in "runtime/base/error.h".
function(moec_part name)
  cmake_parse_arguments(PART "" "" "SOURCES;USES" ${ARGN})
  add_library(${name} STATIC ${PART_SOURCES})
  target_include_directories(${name} PUBLIC "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${name} PUBLIC ${PART_USES})
endfunction()

# Sets `variable` to what stands between the quotes of a C string with the file's bytes.
function(moec_string_literal file variable)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${file}")
  file(READ "${file}" bytes HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
  set(${variable} "${bytes}" PARENT_SCOPE)
endfunction()
