# Copies the project's files to cpack's staging directory for the source archive.
cmake_minimum_required(VERSION 4.4)
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)

function(list_git_files result)
    execute_process(COMMAND git -c core.quotePath=false ls-files ${ARGN}
        WORKING_DIRECTORY "${root}" OUTPUT_VARIABLE lines
        OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    string(REPLACE "\n" ";" lines "${lines}")
    set(${result} "${lines}" PARENT_SCOPE)
endfunction()

# An archive lists its own files, so that it can be rebuilt without git.
set(manifest .source-files)
if(EXISTS "${root}/.git")
    list_git_files(files --cached)
    list_git_files(deleted --deleted)
    list(REMOVE_ITEM files ${deleted} ${manifest})
    list_git_files(untracked --others --exclude-standard --directory --no-empty-directory)
    if(untracked)
        list(JOIN untracked " " untracked)
        message(NOTICE "The source archive omits these untracked files: ${untracked}")
    endif()
elseif(EXISTS "${root}/${manifest}")
    file(STRINGS "${root}/${manifest}" files ENCODING UTF-8)
else()
    message(FATAL_ERROR
        "${root} has no .git or ${manifest}; expected a checkout or a source archive")
endif()

foreach(file IN LISTS files)
    cmake_path(GET file PARENT_PATH directory)
    file(COPY "${root}/${file}" DESTINATION "${CMAKE_CURRENT_BINARY_DIR}/${directory}")
endforeach()
list(JOIN files "\n" lines)
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/${manifest}" "${lines}\n")
