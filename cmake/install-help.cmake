# The program prints its own man page and completions, so they are made when it is installed.
function(anyweights_install_help share)
  if(CMAKE_CROSSCOMPILING)
    return()
  endif()
  foreach(entry "manual;man/man1/anyweights.1"
                "completion bash;bash-completion/completions/anyweights"
                "completion zsh;zsh/site-functions/_anyweights")
    list(GET entry 0 command)
    list(GET entry 1 path)
    cmake_path(GET path FILENAME name)
    cmake_path(GET path PARENT_PATH folder)
    set(made ${PROJECT_BINARY_DIR}/help/${name})
    install(CODE "file(MAKE_DIRECTORY \"${PROJECT_BINARY_DIR}/help\")
                  execute_process(COMMAND \"$<TARGET_FILE:anyweights_cli>\" ${command}
                                  OUTPUT_FILE \"${made}\" COMMAND_ERROR_IS_FATAL ANY)")
    install(FILES ${made} DESTINATION ${share}/${folder})
  endforeach()
endfunction()
