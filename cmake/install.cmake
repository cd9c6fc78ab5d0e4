# An installation holds every library but the C library, and finds them relative to itself.
set(PRIVATE_LIBRARIES lib/pharos/lib)
set_target_properties(pharos PROPERTIES INSTALL_RPATH "$ORIGIN/../${PRIVATE_LIBRARIES}")
set_target_properties(libpharos PROPERTIES INSTALL_RPATH "$ORIGIN/../${PRIVATE_LIBRARIES}")
set_target_properties(pharos libpharos PROPERTIES INSTALL_REMOVE_ENVIRONMENT_RPATH ON)
set(CMAKE_INSTALL_MESSAGE NEVER)

install(TARGETS pharos libpharos RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(FILES include/pharos.h DESTINATION include)
install(FILES LICENSE DESTINATION share/doc/pharos)
install(DIRECTORY docs/ DESTINATION share/doc/pharos)
install(FILES packaging/pharos.service DESTINATION lib/systemd/system)

get_filename_component(udunits_prefix ${udunits_INCLUDE} DIRECTORY)
find_path(UDUNITS_DATABASE udunits2.xml HINTS ${udunits_prefix}/share
          PATH_SUFFIXES udunits xml/udunits REQUIRED)
install(DIRECTORY ${UDUNITS_DATABASE}/ DESTINATION lib/pharos/share/udunits)

install(CODE "set(LAZY_LIBRARIES \"${LAZY_LIBRARIES}\")
              set(PRIVATE_LIBRARIES ${PRIVATE_LIBRARIES})
              set(ENVIRONMENT \"${CMAKE_SOURCE_DIR}/.deps/build\")
              set(PROGRAM \"$<TARGET_FILE:pharos>\")
              set(CMAKE_OBJDUMP \"${CMAKE_OBJDUMP}\")")
install(SCRIPT cmake/bundle.cmake)
