# cmake -DFOLDER=... -DOUTPUT=... -P embed.cmake
# Writes the C++ function that gives the text of each file in FOLDER.
file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/*)
set(cases "")
foreach(name IN LISTS names)
  file(READ ${FOLDER}/${name} text)
  string(APPEND cases "  if (name == \"${name}\") return R\"embedded(${text})embedded\";\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"report/page.h\"

std::string_view anyweights::report::embedded(std::string_view name) {
${cases}  return {};
}
")
