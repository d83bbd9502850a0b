# A script: writes OUTPUT, a C file that holds FILES as strings, named by their paths from ROOT.

set(names "")
set(texts "")
foreach(path IN LISTS FILES)
  file(RELATIVE_PATH name "${ROOT}" "${path}")
  file(READ "${path}" content HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" content "${content}")
  string(APPEND names "    \"${name}\",\n")
  string(APPEND texts "    \"${content}\",\n")
endforeach()
list(LENGTH FILES count)

file(WRITE "${OUTPUT}" "#include \"compiler/nvrtc/embedded.h\"
const int embedded_count = ${count};
const char *const embedded_names[] = {
${names}};
const char *const embedded_texts[] = {
${texts}};
")
