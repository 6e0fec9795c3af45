# Stops with the line that installs the given Debian packages, if there are any.
function(require)
  if(ARGN)
    list(JOIN ARGN " " packages)
    message(FATAL_ERROR "Libraries are missing. On Debian or Ubuntu, install them with:\n"
                        "  sudo apt-get install ${packages}\n")
  endif()
endfunction()
