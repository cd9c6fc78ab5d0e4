# Run on install: copies the linked and the lazily loaded libraries, and all that they need.
if(POLICY CMP0207)
    cmake_policy(SET CMP0207 NEW)
endif()
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${PROGRAM} MODULES ${LAZY_LIBRARIES} ${PLUGINS}
     RESOLVED_DEPENDENCIES_VAR needed CONFLICTING_DEPENDENCIES_PREFIX twice
     PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|mvec|dl|rt|pthread|resolv|util)\\.so")
# One file may be reached by several spellings of its folder.
foreach(name ${twice_FILENAMES})
    list(GET twice_${name} 0 first)
    list(APPEND needed ${first})
endforeach()

# Each goes under its SONAME alone, since a wheel can hold no links.
set(prefix "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
set(folder "${prefix}/${PRIVATE_LIBRARIES}")
file(REMOVE_RECURSE "${folder}")
file(COPY ${PLUGINS} DESTINATION "${folder}/plugin")
foreach(library ${needed} ${LAZY_LIBRARIES})
    execute_process(COMMAND ${CMAKE_OBJDUMP} -p "${library}" OUTPUT_VARIABLE dump)
    get_filename_component(name "${library}" NAME)
    if(dump MATCHES "SONAME +([^\n]+)")
        set(name ${CMAKE_MATCH_1})
    endif()
    file(COPY_FILE "${library}" "${folder}/${name}")
endforeach()

# conda writes its folder into libraries, which look there for settings and plug-ins. Whoever made
# that folder later could supply those, so it gives way to as long a path that nobody can make.
string(LENGTH "${ENVIRONMENT}" length)
string(REPEAT / ${length} slashes)
string(SUBSTRING "/dev/null${slashes}" 0 ${length} nowhere)
string(REGEX REPLACE "[][.*^$|\\]" "\\\\\\0" pattern "${ENVIRONMENT}")
file(GLOB_RECURSE copies "${folder}/*")
list(APPEND copies "${prefix}/bin/pharos" "${prefix}/lib/libpharos.so")
execute_process(COMMAND env LC_ALL=C sed -i "s|${pattern}|${nowhere}|g" ${copies}
                COMMAND_ERROR_IS_FATAL ANY)
