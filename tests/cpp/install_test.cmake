set(work ${BUILD}/install-test)
file(REMOVE_RECURSE ${work})

function(run)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  set(output "${output}" PARENT_SCOPE)
endfunction()

run(${CMAKE_COMMAND} --install ${BUILD} --prefix ${work}/prefix)
run(${CMAKE_COMMAND} -E cat ${work}/prefix/share/man/man1/anyweights.1
    ${work}/prefix/share/bash-completion/completions/anyweights
    ${work}/prefix/share/zsh/site-functions/_anyweights)
if(NOT output MATCHES "^.TH ANYWEIGHTS.*complete -F.*#compdef")
  message(FATAL_ERROR "The man page or a completion is wrong:\n${output}")
endif()
run(${CMAKE_COMMAND} -S ${SOURCE}/examples/cpp -B ${work}/build -DCMAKE_PREFIX_PATH=${work}/prefix)
run(${CMAKE_COMMAND} --build ${work}/build)
run(${work}/build/to_bf16 ${SOURCE}/examples/checkpoint.pt ${work}/out.safetensors)
run(${work}/prefix/bin/anyweights inspect ${work}/out.safetensors)
if(NOT output MATCHES "also holds [^\n]*epoch.*model.embed.weight +BF16 +\\[32, 8\\]")
  message(FATAL_ERROR "The example wrote something else:\n${output}")
endif()
